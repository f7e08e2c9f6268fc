package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	benchview "github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/profile/view"
	"github.com/gpufeed/gpufeed/internal/recording"
)

func compareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "compare BEFORE AFTER",
		Short:   "Show what a change gained, from two recordings or bench results",
		Example: "  gpufeed compare runs/loose runs/packed",
		Args:    arguments(2, 2, "two recordings or two bench results"),
	}
	format := formatFlag(cmd, asHTML)
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if before, err := result.Load(paths[0]); !notBench(err) {
			after, afterErr := result.Load(paths[1])
			if err := errors.Join(err, afterErr); err != nil {
				return err
			}
			comparison, document, err := benchview.Compare(before, after)
			if err != nil {
				return err
			}
			return format.write(cmd.OutOrStdout(), comparison, document)
		}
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
