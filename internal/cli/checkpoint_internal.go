package cli

import (
	"encoding/json"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/checkpoint"
)

// checkpointInternal holds the commands that the Python package runs. They are not for people.
func checkpointInternal() *cobra.Command {
	root := &cobra.Command{
		Use: "internal", Short: "Commands that gpufeed.save runs", Hidden: true,
		Example: "  gpufeed checkpoint internal settings",
	}
	add := func(use, short string, count int, run func(cmd *cobra.Command, args []string) (any, error)) {
		root.AddCommand(&cobra.Command{
			Use: use, Short: short, Example: "  gpufeed checkpoint internal " + use, Args: cobra.ExactArgs(count),
			RunE: func(cmd *cobra.Command, args []string) error {
				result, err := run(cmd, args)
				if err != nil {
					return err
				}
				return json.NewEncoder(cmd.OutOrStdout()).Encode(result)
			},
		})
	}
	add("settings", "Print the calling trainer's settings", 0, func(*cobra.Command, []string) (any, error) {
		return checkpoint.Configure(os.Getppid())
	})
	add("start SPOOL", "Make sure that a job has a drainer", 1, func(_ *cobra.Command, args []string) (any, error) {
		return nil, checkpoint.StartDrainer(args[0])
	})
	add("serve SPOOL", "Be a job's drainer", 1, func(cmd *cobra.Command, args []string) (any, error) {
		return nil, checkpoint.Serve(cmd.Context(), args[0])
	})
	add("copy IMAGE", "Commit the save on stdin from a copy of IMAGE", 1, func(cmd *cobra.Command, args []string) (any, error) {
		return checkpoint.CommitNow(cmd.Context(), cmd.InOrStdin(), args[0], false)
	})
	add("adopt IMAGE", "Commit the save on stdin by renaming IMAGE", 1, func(cmd *cobra.Command, args []string) (any, error) {
		return checkpoint.CommitNow(cmd.Context(), cmd.InOrStdin(), args[0], true)
	})
	add("fetch URL FILE", "Download a checkpoint", 2, func(cmd *cobra.Command, args []string) (any, error) {
		return nil, checkpoint.Fetch(cmd.Context(), args[0], args[1])
	})
	return root
}
