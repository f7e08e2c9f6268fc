package cli

import "github.com/spf13/cobra"

func checkpointCommands() []*cobra.Command { return nil }
