package cli

import "github.com/spf13/cobra"

func watchCommands() []*cobra.Command {
	return []*cobra.Command{attachCommand(), agentCommand(), topCommand()}
}
