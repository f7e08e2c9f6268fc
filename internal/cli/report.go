package cli

import (
	"errors"
	"io/fs"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/agent/display"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	benchview "github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/profile/view"
	"github.com/gpufeed/gpufeed/internal/qualify"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

const asPerfetto format = "perfetto"

func reportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report [DIR...]",
		Short: "Show the diagnosis of a recording, even while the job runs",
		Long: `Show the diagnosis of a recording, even while the job runs.

Several folders are taken as the nodes of one job. With none, the newest
recording in ./` + profile.Runs + ` is shown. What bench or qualify saved as JSON is
shown too.`,
		Example: `  gpufeed report
  gpufeed report runs/llama --since 2h --format html > report.html
  gpufeed report node1 node2 --fail-above 5%`,
	}
	format := formatFlag(cmd, asHTML, asPerfetto)
	var since time.Duration
	var limit float64
	durationFlag(cmd, &since, "since", "only the last part of the recording, such as 2h")
	ratioFlag(cmd, &limit, "fail-above", "exit 3 if more time than this is lost, such as 5%")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		if len(paths) == 0 {
			latest, err := profile.Latest()
			if err != nil {
				return err
			}
			paths = []string{latest}
		}
		if saved, document, err := loadSaved(paths[0]); !notBench(err) {
			if err != nil {
				return err
			}
			if len(paths) > 1 || since > 0 || *format == asPerfetto || cmd.Flags().Changed("fail-above") {
				return usageError("%s is a saved result, which is shown alone and whole, as text, json or html", paths[0])
			}
			return format.write(cmd.OutOrStdout(), saved, document)
		}
		rec, err := recording.OpenLast(since.Seconds(), paths...)
		if err != nil {
			return err
		}
		diagnosis := diagnose.Diagnose(rec)
		if *format == asPerfetto {
			err = view.WriteTrace(cmd.OutOrStdout(), rec)
		} else {
			err = format.write(cmd.OutOrStdout(), diagnosis, display.Job(diagnosis, rec))
		}
		switch {
		case err != nil || !cmd.Flags().Changed("fail-above"):
			return err
		case diagnosis.LostRatio == nil:
			return checkFailed("nothing was measured, so the limit of %s is not shown to hold", units.Percent(limit))
		case *diagnosis.LostRatio > limit:
			return checkFailed("%.1f%% of the time is lost, above the limit of %s", *diagnosis.LostRatio*100, units.Percent(limit))
		}
		return nil
	}
	return cmd
}

// loadSaved reads the JSON of bench or of qualify.
func loadSaved(path string) (any, report.Document, error) {
	measured, err := result.Load(path)
	if err == nil {
		return measured, benchview.Document(measured), nil
	} else if !errors.Is(err, result.ErrNotResult) {
		return nil, report.Document{}, err
	}
	judged, err := qualify.Load(path)
	if err != nil {
		return nil, report.Document{}, err
	}
	return judged, judged.Document(), nil
}

// notBench reports whether loading a bench result failed only because the path holds something else.
func notBench(err error) bool {
	return errors.Is(err, result.ErrNotResult) || errors.Is(err, fs.ErrNotExist)
}
