package cli

import (
	"cmp"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gpufeed/gpufeed/internal/agent/display"
	"github.com/gpufeed/gpufeed/internal/agent/top"
)

func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Show this node's GPUs and jobs, live, with the time they lose and why",
		Long: `Show this node's GPUs and jobs, live, with the time they lose and why.

top shows what the node's agent sees. With no agent, or with --match, it watches
by itself, and then can look inside only your own jobs unless you are root.
When the output is not a terminal, it prints one frame.`,
		Example: `  gpufeed top
  gpufeed top --match train.py --once --format json`,
		Args: arguments(0, 0, "no arguments"),
	}
	config, check := watchFlags(cmd)
	once := cmd.Flags().Bool("once", false, "print one frame and exit")
	format := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := check(); err != nil {
			return err
		}
		ctx, stop := untilSignal(cmd)
		defer stop()
		source, out := top.Open(ctx, *config), cmd.OutOrStdout()
		width, live := terminal(out)
		if live && !*once && *format == asText && term.IsTerminal(int(os.Stdin.Fd())) {
			return top.Show(ctx, source, os.Stdin, out, os.Getenv("NO_COLOR") == "")
		}
		if source.Own {
			select {
			case <-ctx.Done():
			case <-time.After(5*config.Interval + config.Interval/2):
			}
		}
		snapshot, err := source.Snapshot()
		if err != nil {
			return err
		}
		return format.write(out, snapshot, display.Node(snapshot, 0, len(snapshot.Jobs), cmp.Or(width, 100)))
	}
	return cmd
}
