package cli

import "github.com/spf13/cobra"

func gdsCommands() []*cobra.Command { return nil }
