package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
)

// WaitOptions says which saves to wait for, and how.
type WaitOptions struct {
	Filter Filter
	// Hurry lifts the rate limit.
	Hurry bool
	// To sends failed saves to this directory instead of their own.
	To string
	// LocalOnly does not wait for other ranks' parts.
	LocalOnly bool
	Progress  func(Report)
}

// Wait returns when each save that is pending now has finished or has failed once more,
// or when ctx ends. It starts a drainer for any job that has lost its own.
func (n Node) Wait(ctx context.Context, opts WaitOptions) (Report, error) {
	before, err := n.Status(ctx, opts.Filter)
	if err != nil {
		return before, err
	}
	watched := map[string]Save{}
	for _, s := range before.Saves {
		if !s.State.Final() {
			watched[s.ID] = s
		}
	}
	if opts.To != "" {
		if err := redirect(watched, Resolve(opts.To)); err != nil {
			return before, err
		}
	}
	signal := spool.Retry
	if opts.Hurry {
		signal = spool.Hurry
	}
	initial := maps.Clone(watched)
	for round := 0; ; round++ {
		working := map[spool.Spool]bool{}
		for id, s := range watched {
			if err := s.refresh(); err != nil {
				return before, err
			}
			watched[id] = s
			// The first new failure may be of a try that began before the cause was mended.
			failedAgain := s.Failed && (s.Failures > initial[id].Failures+1 || s.Path == "")
			if !s.State.Final() && !failedAgain && (!opts.LocalOnly || s.State != commit.Waiting || round < waitingRounds) {
				working[s.spool] = true
			}
		}
		report := newReport(slices.Collect(maps.Values(watched)), nil)
		report.Problems = before.Problems
		if len(working) == 0 || ctx.Err() != nil {
			return report, nil
		}
		for sp := range working {
			if round == 0 && sp.Ring(signal) || round > 0 && sp.Ring(spool.Look) {
				continue
			}
			if err := n.Start(sp.Dir); err != nil {
				return report, err
			}
			sp.Ring(signal)
		}
		if opts.Progress != nil {
			opts.Progress(report)
		}
		time.Sleep(pollInterval)
	}
}

const (
	pollInterval = 25 * time.Millisecond
	// waitingRounds gives a part that waits for other ranks the time for one more look.
	waitingRounds = 40
)

// refresh rereads a save's status.
func (s *Save) refresh() error {
	if s.State.Final() {
		return nil
	}
	entry, err := s.spool.Load(s.ID)
	if err == nil {
		s.Status, s.DrainerAlive = entry.Status, s.spool.Ring(spool.Look)
		return nil
	}
	if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	status, err := s.spool.Outcome(s.ID)
	if err != nil {
		return fmt.Errorf("the save to %s has vanished from %s; something removed the arena", s.Path, s.spool.Dir)
	}
	s.Status, s.DrainerAlive = status, false
	return nil
}

func redirect(saves map[string]Save, dir string) error {
	if info, err := os.Stat(dir); !store.IsS3(dir) && (err != nil || !info.IsDir()) {
		return fmt.Errorf("%s is not a directory; create it first", dir)
	}
	orders := map[string]spool.Order{}
	source := map[string]string{}
	for id, s := range saves {
		if !s.Failed || !s.file {
			continue
		}
		_, name := store.Split(s.Path)
		if other, taken := source[name]; taken && other != s.Path {
			return fmt.Errorf("%s and %s would both become %s; name one of them at a time", other, s.Path, name)
		}
		source[name], orders[id] = s.Path, spool.Order{To: store.Join(dir, name)}
	}
	for id, order := range orders {
		if err := saves[id].spool.Give(id, order); err != nil {
			return err
		}
	}
	return nil
}

// Discard drops the pending saves that the filter names and frees their memory.
func (n Node) Discard(ctx context.Context, filter Filter) (Report, error) {
	before, err := n.Status(ctx, filter)
	if err != nil {
		return before, err
	}
	if before.Pending == 0 {
		return before, errors.New("no pending save matches; `gpufeed checkpoint status` lists them")
	}
	var saves []Save
	for _, s := range before.Saves {
		if s.State.Final() {
			continue
		}
		if err := s.spool.Give(s.ID, spool.Order{Discard: true}); err != nil {
			return before, err
		}
		for ; !s.State.Final() && ctx.Err() == nil; time.Sleep(pollInterval) {
			if err := errors.Join(n.Start(s.spool.Dir), s.refresh()); err != nil {
				return before, err
			}
		}
		saves = append(saves, s)
	}
	return newReport(saves, nil), nil
}
