package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/launch"
	"github.com/gpufeed/gpufeed/internal/version"
)

// rankFlags belong to the commands that a launcher may start on many nodes at once.
type rankFlags struct {
	wait  time.Duration
	alone bool
}

func newRankFlags(cmd *cobra.Command) *rankFlags {
	f := &rankFlags{wait: time.Minute}
	durationFlag(cmd, &f.wait, "wait", "under a launcher: how long a rank may be absent, silent or stuck")
	cmd.Flags().BoolVar(&f.alone, "alone", false, "under a launcher: ignore the other ranks")
	return f
}

// place is where the launcher has put this process: rank 0 of 1 without one.
func (f *rankFlags) place() (cluster.Place, error) {
	if f.wait < time.Second {
		return cluster.Place{}, usageError("--wait must be 1s or more")
	}
	if f.alone {
		return cluster.Place{Size: 1}, nil
	}
	place, err := cluster.Find(os.Getenv)
	if err != nil {
		return place, usageError("%v, or use --alone", err)
	}
	return place, nil
}

// checkOutputs checks them on rank 0, which saves them.
func (f *rankFlags) checkOutputs(o outputs, input string) error {
	place, err := f.place()
	if err != nil || place.Rank != 0 {
		return err
	}
	return o.check(input)
}

// together meets the other ranks in dir, and runs work on each. The work prints
// only where the group Speaks. All ranks then exit with rank 0's code, and not
// before it has spoken, since launchers kill the rest when one rank fails.
func (f *rankFlags) together(ctx context.Context, cmd *cobra.Command, dir string, work func(*cluster.Group) error) error {
	place, err := f.place()
	if err != nil {
		return err
	}
	if place.Size == 1 {
		return work(cluster.Alone())
	}
	bar := newProgress(cmd)
	group, err := cluster.Meet(ctx, cluster.Config{
		Place: place, Dir: dir, Purpose: cmd.Name(), Build: version.String(), Address: os.Getenv("GPUFEED_ADDRESS"), Patience: f.wait,
		Waiting: func(arrived int) {
			bar.show("waiting for ranks", -1, fmt.Sprintf("%d of %d are here", arrived, place.Size))
		},
	})
	if bar.clear(); err != nil {
		return err
	}
	defer group.Close()

	err = work(group)
	if err != nil && err.Error() != "" && group.Speaks() {
		warn(cmd, "%v", err)
	}
	code, lost := cluster.Broadcast(group, exitCode(err))
	if lost != nil {
		code = max(exitCode(err), exitError)
	}
	return exitAs(launch.Exit{Code: code})
}

func exitCode(err error) int {
	if coded := new(*exitWith); errors.As(err, coded) {
		return (*coded).exit.Code
	} else if err != nil {
		return exitError
	}
	return 0
}
