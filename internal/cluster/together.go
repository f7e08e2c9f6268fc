package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// RankError is one rank's failure, as every rank reports it.
type RankError struct {
	Rank    int
	Host    string
	Message string
	cause   error // only where it happened
}

func (e *RankError) Error() string {
	return fmt.Sprintf("rank %d on %s: %s", e.Rank, e.Host, e.Message)
}
func (e *RankError) Unwrap() error { return e.cause }

// ErrHung is part of the error of a rank that left its work behind, in a call that did not return.
var ErrHung = errors.New("a call has not returned")

// grace is how long work may take to end, without progress, once it is told to.
const grace = 8 * time.Second

// halt says that a round of Together has failed.
type halt struct {
	Round int
	Why   *RankError
}

// verdict is how a round of Together ended.
type verdict struct {
	Failure *RankError
	Lost    Losses
}

// Progress tells Together that this rank's work is moving. It is cheap.
func (g *Group) Progress() { g.progress.Store(int64(g.clock.age())) }

// Busy stands for Progress until done is called, during work that may rightly take any time.
func (g *Group) Busy() (done func()) {
	g.busy.Add(1)
	return func() {
		g.Progress()
		g.busy.Add(-1)
	}
}

func (g *Group) idle() time.Duration {
	if g.busy.Load() > 0 {
		return 0
	}
	return g.clock.age() - time.Duration(g.progress.Load())
}

// Together runs work on every rank, and returns on all when all have finished.
//
// If any rank fails, is lost, or does not call Progress for the group's patience,
// the work's context ends everywhere, and every rank returns that first failure:
// a *RankError or Losses. A group of one gets the work's own error. The ranks
// that remain may go on to other work.
func (g *Group) Together(ctx context.Context, work func(context.Context) error) error {
	var round int
	g.update(func() { g.round++; round = g.round })
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		var why error
		_ = g.await(ctx, func() bool {
			why = g.trouble(round)
			return why != nil
		})
		stop(why)
	}()

	var own error
	fail := func(err error) {
		if own = cmp.Or(own, err); own != nil && len(g.Members) > 1 {
			g.raise(halt{round, &RankError{Rank: g.Rank, Host: g.Host(g.Rank), Message: own.Error()}})
		}
		stop(own)
	}
	hung := g.supervise(ctx, work, fail)
	if len(g.Members) > 1 {
		own = g.settle(round, own)
	}
	if hung && !errors.Is(own, ErrHung) {
		return errors.Join(own, ErrHung)
	}
	return own
}

// supervise runs work and passes its outcome to fail, unless it hangs.
func (g *Group) supervise(ctx context.Context, work func(context.Context) error, fail func(error)) (hung bool) {
	done := make(chan error, 1)
	g.Progress()
	go func() { done <- work(ctx) }()
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for ending := ctx.Done(); ; {
		select {
		case err := <-done:
			if err != nil {
				fail(err)
			}
			return false
		case <-ending:
			ending = nil
			g.Progress()
		case <-ticker.C:
			if ending == nil && g.idle() > grace {
				fail(ErrHung)
				return true
			} else if ending != nil && g.Patience > 0 && g.idle() > g.Patience {
				fail(fmt.Errorf("%w for %s", ErrHung, g.Patience))
			}
		}
	}
}

// trouble is why a round cannot succeed, if that is known yet. The lock is held.
func (g *Group) trouble(round int) error {
	if why := g.halts[round]; why != nil {
		return why
	}
	return slices.Clone(g.losses[min(g.blamed, len(g.losses)):]).Err()
}

// raise tells rank 0 of a failure. Rank 0 passes on the first that it hears of.
func (g *Group) raise(h halt) {
	if g.Leads() {
		g.noteHalt(h)
	} else {
		g.tell(notice(kindHalt, h))
	}
}

func (g *Group) noteHalt(h halt) {
	first := false
	g.update(func() {
		// After a loss, the ranks fail only because they were stopped.
		if first = g.trouble(h.Round) == nil; first {
			g.halts[h.Round] = h.Why
		}
	})
	if first && g.Leads() {
		g.tell(notice(kindHalt, h))
	}
}

// settle waits for all ranks, and has them agree on how the round ended.
func (g *Group) settle(round int, own error) error {
	v, err := Decide(g, true, func(int, bool) {}, func() verdict {
		g.mu.Lock()
		defer g.mu.Unlock()
		return verdict{g.halts[round], slices.Clone(g.losses[g.blamed:])}
	})
	g.update(func() {
		delete(g.halts, round)
		g.blamed += len(v.Lost)
	})
	if v.Failure == nil {
		return cmp.Or(err, v.Lost.Err())
	}
	if v.Failure.Rank == g.Rank {
		v.Failure = &RankError{v.Failure.Rank, v.Failure.Host, v.Failure.Message, own}
	}
	return errors.Join(v.Failure, v.Lost.Err())
}
