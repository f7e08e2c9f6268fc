package cli

import (
	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/profile/view"
	"github.com/gpufeed/gpufeed/internal/recording"
)

func compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compare BEFORE AFTER",
		Short:   "Show what a change gained, from two recordings",
		Example: "  gpufeed compare runs/loose runs/packed",
		Args:    arguments(2, 2, "two recordings"),
	}
	format := formatFlag(cmd, asHTML)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		var results [2]diagnose.Result
		for i, path := range paths {
			rec, err := recording.Open(path)
			if err != nil {
				return err
			}
			results[i] = diagnose.Diagnose(rec)
		}
		comparison := diagnose.Compare(results[0], results[1])
		return format.write(cmd.OutOrStdout(), comparison, view.Comparison(comparison))
	}
	return cmd
}
