package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/agent/display"
	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/units"
)

// withHistory makes report explain the agent's flight recorder, when it is given --since and no folder.
func withHistory(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	cmd.Long += "\n\nWith --since and no folder, on a node that has an agent, the agent's history is\nexplained: which job stalled, when and why."
	cmd.Example += "\n  gpufeed report --since 12h --job slurm-4711"
	job := flags.String("job", "", "in the agent's history, only this `workload`, Slurm job ID or pod")
	stateDir := flags.String("state-dir", "", "read the history in an agent's `folder`, instead of asking the agent")
	var until time.Duration
	durationFlag(cmd, &until, "until", "in the agent's history, stop this long ago")
	recorded := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		insists, as := *job != "" || *stateDir != "" || until > 0, format(flags.Lookup("format").Value.String())
		if len(paths) > 0 || !flags.Changed("since") || flags.Changed("fail-above") || as == asPerfetto {
			if insists {
				return usageError("--job, --until and --state-dir need --since, and take no folder, --fail-above or --format perfetto")
			}
			return recorded(cmd, paths)
		}
		since, _ := units.ParseDuration(flags.Lookup("since").Value.String())
		if since <= until {
			return usageError("--since must be longer ago than --until: for last night, try --since 14h --until 6h")
		}
		now := time.Now()
		from, to := now.Add(-since), now.Add(-until)
		jobs, err := agent.Recall(cmd.Context(), *stateDir, from)
		switch {
		case errors.Is(err, uplink.ErrNoAgent) && insists:
			return fmt.Errorf("%w: start one, or name its --state-dir", err)
		case errors.Is(err, uplink.ErrNoAgent):
			return recorded(cmd, paths)
		case err != nil:
			return err
		}
		report := history.Explain(jobs, from, to, *job)
		return as.write(cmd.OutOrStdout(), report, display.History(report))
	}
	return cmd
}
