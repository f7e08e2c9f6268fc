package load

import (
	"math"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/histogram"
)

const (
	// slice is the longest that a worker waits before looking whether to stop.
	slice = 50 * time.Millisecond
	// lateness lets an operation that was due just before the end still start.
	lateness = 50 * time.Millisecond
)

// pacer is a worker's schedule. It never slips: an operation that starts late is
// still timed from when it was due, so a stall delays, and shows in, every
// operation that came due during it.
type pacer struct {
	next, interval float64    // nanoseconds, with fractions so that the rate is exact
	poisson        *rand.Rand // nil for even spacing
}

// newPacer returns nil for a role that runs flat out.
func newPacer(w *worker) *pacer {
	if w.Rate == 0 {
		return nil
	}
	gap := float64(time.Second) / w.Rate
	p := &pacer{next: float64(w.run.now()) + gap*float64(w.index), interval: gap * float64(w.Workers)}
	if w.Poisson {
		p.poisson = w.rng
	}
	return p
}

func (p *pacer) due() time.Duration { return time.Duration(p.next) }

func (p *pacer) take() time.Duration {
	due, gap := p.due(), p.interval
	if p.poisson != nil {
		gap *= p.poisson.ExpFloat64()
	}
	p.next += gap
	return due
}

// backlog returns how long, by now, the operations have waited that were due
// before end and never started.
func (p *pacer) backlog(end, now time.Duration) (waits histogram.Histogram) {
	missed := int64(math.Ceil((float64(end) - p.next) / p.interval))
	// An impossible rate misses billions, so one in each stride stands for the rest.
	stride := max(missed, 0)>>16 + 1
	var sample histogram.Histogram
	for i := range missed / stride {
		sample.Record(now - time.Duration(p.next+float64(i*stride)*p.interval))
	}
	for times := stride; times > 0; times >>= 1 {
		if times&1 == 1 {
			waits.Merge(&sample)
		}
		var doubled histogram.Histogram
		doubled.Merge(&sample)
		sample.Merge(&doubled)
	}
	return waits
}

// awaitTurn sleeps until the next operation is due, and returns when that was.
// It returns false when the worker should stop instead.
func (w *worker) awaitTurn() (time.Duration, bool) {
	now := w.run.now()
	if !w.active(now) {
		return 0, false
	}
	if w.pace == nil {
		return now, true
	}
	if !w.run.sleepUntil(w.pace.due()) {
		return 0, false
	}
	return w.pace.take(), true
}

// endPace closes the schedule of a worker that ran out of time.
func (w *worker) endPace(op operation) {
	if w.pace == nil || w.active(w.run.now()) {
		return
	}
	w.run.sleepUntil(w.deadline)
	now := w.run.now()
	waits := w.pace.backlog(min(now, w.deadline), now)
	w.meter.mu.Lock()
	defer w.meter.mu.Unlock()
	w.meter.missed += int64(waits.Count())
	w.meter.tally(op, w.run.overlapsBurst(w.pace.due())).Histogram.Merge(&waits)
}

// sleepUntil blocks the thread until then, to within microseconds, which Go's
// timers do not. It returns false if the phase was stopped first.
func (r *run) sleepUntil(then time.Duration) bool {
	for !r.stopping.Load() {
		left := then - r.now()
		if left <= 0 {
			return true
		}
		pause := unix.NsecToTimespec(int64(min(left, slice)))
		_ = unix.Nanosleep(&pause, nil) // a signal only shortens it
	}
	return false
}

// rest is sleepUntil for waits that need no precision.
func (r *run) rest(until time.Duration) bool {
	select {
	case <-r.running.Done():
		return false
	case <-time.After(until - r.now()):
		return true
	}
}

// sharpenTimers stops the kernel from adding 50 µs to this thread's sleeps, which
// would count as latency.
func sharpenTimers() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0) }
