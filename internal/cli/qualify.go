package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/qualify"
	"github.com/gpufeed/gpufeed/internal/text"
)

type qualifyFlags struct {
	dir, policy string
	size        int64
	soak        time.Duration
	only        []string
	print       bool

	ranks   *rankFlags
	format  *format
	outputs outputs
}

func qualifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "qualify --dir DIR",
		Short: "Take storage through a readiness checklist, for one acceptance report",
		Long: `Judge the storage under DIR against a policy: baseline bandwidth, reads under
checkpoint bursts, GPU utilisation, a soak, failover, GPUDirect Storage and
monitoring. Each line is pass, fail or not tested, with its evidence.

Under srun, mpirun, torchrun or a Kubernetes Indexed Job, all ranks are tested
together and rank 0 reports. Without -o, the report is saved as JSON and HTML
in the working folder.

The exit code is 3 if a required line fails or was not tested.`,
		Example: `  gpufeed qualify --dir /mnt/data
  gpufeed qualify --print > policy.yaml
  srun --nodes 32 gpufeed qualify --dir /mnt/data --policy policy.yaml --soak 24h
  gpufeed qualify --dir /mnt/data --policy policy.yaml --only failover`,
		Args: arguments(0, 0, "no arguments (the folder goes after --dir)"),
	}
	f, flags := &qualifyFlags{}, cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.dir, "dir", "", "a `folder` on the storage to judge")
	flags.StringVar(&f.policy, "policy", "", "a `file` with the limits that differ from the defaults")
	sizeFlag(cmd, &f.size, "size", "each rank's working set, in place of the policy's")
	durationFlag(cmd, &f.soak, "soak", "the length of the soak, in place of the policy's")
	flags.StringSliceVar(&f.only, "only", nil, "test and require just these `lines`: "+strings.Join(qualify.Lines(), ", "))
	f.ranks, f.format = newRankFlags(cmd), formatFlag(cmd, asHTML)
	f.outputs.flag(cmd)
	flags.BoolVar(&f.print, "print", false, "print the default policy instead of running it")
	cmd.RunE = f.run
	return cmd
}

func (f *qualifyFlags) load() (qualify.Policy, error) {
	if f.dir == "" {
		return qualify.Policy{}, usageError("say which storage to judge: --dir FOLDER")
	}
	policy, err := qualify.LoadPolicy(f.policy)
	if err != nil {
		return policy, err
	}
	policy.Size, policy.Soak.For = cmp.Or(f.size, policy.Size), cmp.Or(f.soak, policy.Soak.For)
	if len(f.only) > 0 {
		if err := policy.Only(f.only); err != nil {
			return policy, usageError("--only: %v", err)
		}
	}
	return policy, nil
}

func (f *qualifyFlags) run(cmd *cobra.Command, _ []string) error {
	if f.print {
		_, err := io.WriteString(cmd.OutOrStdout(), qualify.DefaultPolicy)
		return err
	}
	policy, err := f.load()
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if info, err := os.Stat(f.dir); err != nil || !info.IsDir() {
		return fmt.Errorf("%s is not a folder; name one on the storage to judge", f.dir)
	}
	f.outputs.orDefault("qualify", ".json", ".html")
	if err := f.ranks.checkOutputs(f.outputs, f.policy); err != nil {
		return err
	}
	ctx, stop := untilCleanedUp(cmd)
	defer stop()
	return f.ranks.together(ctx, cmd, f.dir, func(group *cluster.Group) error {
		bar := newProgress(cmd)
		say := bar.interrupter(cmd)
		interim := newInterim(f.outputs, say)
		group.Patience = f.ranks.wait // even alone: storage that hangs must fail, not wait
		report := qualify.Run(ctx, policy, qualify.Options{
			Dir: f.dir, Group: group, Prover: []string{self, probeWorker}, Progress: bar.show, Ask: asker(cmd.InOrStdin(), say),
			Interim: func(r *qualify.Report) { interim.save(r, r.Document()) },
		})
		if bar.clear(); !group.Speaks() {
			return nil
		}
		document := report.Document()
		saved := interim.finish(report, document)
		if err := errors.Join(saved, f.format.write(cmd.OutOrStdout(), report, document)); err != nil {
			return err
		}
		if say("saved " + text.List("and", f.outputs...)); !report.Accepted {
			return checkFailed("")
		}
		return nil
	})
}

// asker puts requests to the operator, who answers each with Enter.
func asker(stdin io.Reader, say func(string)) func(context.Context, string) error {
	lines := bufio.NewReader(stdin)
	return func(ctx context.Context, request string) error {
		say(request + ", then press Enter.")
		answered := make(chan error, 1)
		go func() {
			_, err := lines.ReadString('\n')
			answered <- err
		}()
		select {
		case err := <-answered:
			if err != nil {
				return errors.New("standard input is closed")
			}
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
