package cli

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/agent/display"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

func attachCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "attach PID",
		Short: "Estimate why a running job's GPUs wait, without restarting it",
		Long: `Estimate why a running job's GPUs wait, without restarting it.

PID is the job's launcher, or one of its ranks. gpufeed finds the ranks and
loader workers under it, and samples their threads and GPUs from outside. The
job is never stopped and nothing is injected. Ctrl-C ends the watch early.`,
		Example: `  gpufeed attach 41235
  sudo gpufeed attach "$(pgrep -of torchrun)" --for 2m --format html > job.html`,
		Args: arguments(1, 1, "the job's process ID"),
	}
	length := 30 * time.Second
	durationFlag(cmd, &length, "for", "how long to watch")
	output := cmd.Flags().StringP("output", "o", "", "also save the recording in this `folder`, for report and compare")
	format := formatFlag(cmd, asHTML)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		pid, err := strconv.Atoi(args[0])
		if err != nil || pid <= 0 {
			return usageError("%q is not a process ID: find the job's with 'nvidia-smi' or 'pgrep -af python'", args[0])
		}
		if length < time.Second {
			return usageError("--for must be 1s or more, and should span many training steps")
		}
		ctx, stop := untilSignal(cmd)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, length)
		defer cancel()

		status, began := newProgress(cmd), time.Now()
		part, err := profile.Attach(ctx, pid, func(job family.Job) {
			status.show("Watching "+job.Command, time.Since(began).Seconds()/length.Seconds(), units.Plural(len(job.Ranks), "rank"))
		})
		if status.clear(); err != nil {
			return err
		}
		rec := recording.Recording{Parts: []recording.Part{part}}
		result := diagnose.Diagnose(rec)
		if err := format.write(cmd.OutOrStdout(), result, display.Job(result, rec)); err != nil || *output == "" {
			return err
		}
		if err := recording.Save(*output, part); err != nil {
			return fmt.Errorf("the recording was not saved: %w; choose another folder with -o", err)
		}
		return nil
	}
	return cmd
}
