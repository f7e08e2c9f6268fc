package profile

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// tab is time waited on the host, and the time lost by it.
type tab struct {
	wait float64
	lost recording.Shares
}

func (t *tab) add(o tab) {
	t.wait += o.wait
	t.lost.AddScaled(o.lost, 1)
}

// ledger applies the rule that an optimizer step loses what its slowest rank loses.
// It waits for no rank: each window gets the change since the one before.
type ledger struct {
	steps map[int64]*step
}

type step struct {
	ranks   map[*process]*tab
	booked  tab
	changed bool
	touched probe.Nanos
}

func (l *ledger) add(number int64, p *process, amount tab, at probe.Nanos) {
	if l.steps == nil {
		l.steps = map[int64]*step{}
	}
	s := l.steps[number]
	if s == nil {
		s = &step{ranks: map[*process]*tab{}}
		l.steps[number] = s
	}
	if s.ranks[p] == nil {
		s.ranks[p] = &tab{}
	}
	s.ranks[p].add(amount)
	s.changed, s.touched = true, max(s.touched, at)
}

func (l *ledger) close(w *recording.Window, processes []*process, now probe.Nanos) {
	trainers := slices.DeleteFunc(slices.Clone(processes), func(p *process) bool {
		return !p.trainer.started || p.died != 0 && len(p.trainer.waits) == 0
	})
	for number, s := range l.steps {
		if s.changed {
			s.book(w, number)
		}
		// A rank that never loads never moves on, so an idle step goes once no rank is in it.
		within := slices.ContainsFunc(trainers, func(p *process) bool { return p.trainer.step == number })
		awaited := slices.ContainsFunc(trainers, func(p *process) bool { return !after(p.trainer.step, number) })
		if !awaited || !within && now-s.touched > 10*probe.Second {
			delete(l.steps, number)
		}
	}
}

func (s *step) book(w *recording.Window, number int64) {
	var slowest tab
	for _, r := range s.ranks {
		if r.lost.Total() > slowest.lost.Total() {
			slowest.lost = r.lost
		}
		slowest.wait = max(slowest.wait, r.wait)
	}
	w.HostWait += slowest.wait - s.booked.wait
	w.Lost.AddScaled(slowest.lost, 1)
	w.Lost.AddScaled(s.booked.lost, -1)
	w.Steps = append(w.Steps, recording.Step{Number: number, Lost: float64(int64((slowest.lost.Total()-slowest.lost.Of(recording.Checkpoint))*1e6)) / 1e6})
	s.booked, s.changed = tab{}, false
	s.booked.add(slowest)
}

// after reports whether step a comes later than b. Batches count down from 0 until optimizer steps count up from 1.
func after(a, b int64) bool {
	if a <= 0 && b <= 0 {
		return a < b
	}
	return a > b
}
