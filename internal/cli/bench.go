package cli

import "github.com/spf13/cobra"

func benchCommands() []*cobra.Command { return nil }
