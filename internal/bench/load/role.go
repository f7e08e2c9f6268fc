package load

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// role is a running scenario.Role.
type role struct {
	scenario.Role
	run     *run
	files   Files
	workers []*worker

	verified atomic.Int64

	mu         sync.Mutex
	ended      time.Duration // 0 while it runs
	busiestCPU float64
	bursts     []span
}

// span is a stretch of a run's time.
type span struct {
	from, to   time.Duration
	bytes      int64
	unfinished bool
}

func newRole(r *run, spec scenario.Role) *role {
	role := &role{Role: spec, run: r, files: r.Files[spec.Set()]}
	for i := range spec.Workers {
		role.workers = append(role.workers, newWorker(role, i))
	}
	return role
}

func (r *role) start() time.Duration { return r.run.origin + r.Delay }

// deadline is when the role stops starting operations.
func (r *role) deadline() time.Duration {
	p, deadline := r.run.Phase, never
	if p.For > 0 {
		deadline = r.run.origin + p.WarmUp + p.For
	}
	if p.Steps != nil {
		deadline += p.For // a starved trial may overrun to finish a cycle
	}
	if r.For > 0 {
		deadline = min(deadline, r.start()+p.WarmUp+r.For)
	}
	return deadline
}

// restamps reports whether the role reuses the bodies of its write buffers.
// Generating every byte costs more CPU than a large write itself, so it is
// spared when a repeat would be too far away for any storage to compress.
func (r *role) restamps() bool {
	const farApart = 16 << 20
	return r.Writes == 1 && !r.Refill && r.Rate == 0 && r.Think == 0 &&
		min(int64(r.Depth)*r.Block, r.FileSize) >= farApart && !r.Engine.OnGPU()
}

// play does the work of a role that no training loop drives.
func (r *role) play() {
	r.measure(func() {
		switch {
		case r.Kind == scenario.Checkpoint:
			r.checkpoints()
		case r.Kind == scenario.Metadata:
			r.run.each(r.workers, (*worker).metadata)
		case r.WholeFiles:
			r.run.each(r.workers, (*worker).wholeFiles)
		default:
			r.run.each(r.workers, (*worker).stream)
		}
	})
}

// measure runs the role's work, and notes its end and how busy its threads were.
func (r *role) measure(work func()) {
	r.run.rest(r.start())
	r.run.each(r.workers, func(w *worker) error {
		w.deadline, w.pace, w.cpu = r.deadline(), newPacer(w), threadCPU()
		return nil
	})
	work()
	ended := r.run.now()
	r.run.each(r.workers, func(w *worker) error {
		busy := float64(threadCPU()-w.cpu) / float64(max(ended-r.start(), 1))
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ended, r.busiestCPU = ended, max(r.busiestCPU, min(busy, 1))
		return nil
	})
}

func threadCPU() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // fails only for a bad clock
	return time.Duration(t.Nano())
}
