package load

import (
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// A timeline has about this many intervals at most.
const intervals = 240

// recorder empties the workers' meters into totals and timelines.
type recorder struct {
	*run
	books []book // by role

	measuring bool
	from      time.Duration // the end of the warm-up
	edges     []time.Duration
	lastTick  time.Duration
	bytes     int64
	// stagger shifts this rank's ticks, so that a host's ranks do not all read /proc at once, just as a burst starts.
	stagger time.Duration
}

// book is the record of one role.
type book struct {
	totals   [operations][2]result.Tally
	interval result.Tally
	timeline result.Timeline
	pauses   []rankSpan
	longest  time.Duration
	missed   int64
}

type rankSpan struct {
	span
	rank int
}

func newRecorder(r *run) *recorder {
	rec := &recorder{run: r, books: make([]book, len(r.roles)), lastTick: r.origin}
	if g := r.Group; len(g.Members) > 1 {
		rec.stagger = tick * time.Duration(2+g.Rank%12) / 16
	}
	rec.collect() // discards the setting up
	if r.Phase.WarmUp == 0 {
		rec.begin(r.origin)
	}
	return rec
}

func (r *recorder) begin(now time.Duration) {
	r.measuring, r.from = true, now
	clear(r.books)
	r.mark(now)
}

func (r *recorder) mark(now time.Duration) {
	r.edges = append(r.edges, now)
	if r.Sample != nil {
		r.Sample()
	}
}

// tick collects, and returns how long to wait before the next.
func (r *recorder) tick() time.Duration {
	r.watch()
	status := r.collect()
	now := r.now()
	if seconds := (now - r.lastTick).Seconds(); r.Progress != nil && seconds > 0.01 {
		status.Elapsed = now - r.origin
		status.IOPS, status.BytesPerSecond = status.IOPS/seconds, status.BytesPerSecond/seconds
		r.Progress(status)
	}
	r.lastTick = now
	if !r.measuring {
		if left := r.origin + r.Phase.WarmUp - now; left > 0 {
			return min(left, tick)
		}
		r.begin(now)
	}
	length := max(max(r.Phase.For, now-r.from)/intervals, tick) - tick/10
	nearEnd := (r.from + r.Phase.For - now).Abs() < tick/2 // which would leave a sliver
	if now-r.edges[len(r.edges)-1] >= length && !nearEnd {
		r.closeInterval(now)
	}
	wait := tick - r.stagger
	r.stagger = 0
	return wait
}

// counts reports whether an operation is the role's work, not a means to it.
func (r *role) counts(op operation) bool {
	if r.Kind == scenario.Metadata {
		return op != opDelete
	}
	return op == opRead || op == opWrite
}

// collect empties the meters. The rates in its status are still counts.
func (r *recorder) collect() (status Status) {
	status.Stalled = r.stalled()
	for i, role := range r.roles {
		b := &r.books[i]
		for _, w := range role.workers {
			ops, bytes := b.take(w)
			status.IOPS += float64(ops)
			status.BytesPerSecond += float64(bytes)
			r.bytes += bytes
		}
	}
	status.Bytes = r.bytes
	return status
}

func (b *book) take(w *worker) (ops, bytes int64) {
	m := &w.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	for op := range operations {
		for side := range m.tallies[op] {
			t := (*result.Tally)(&m.tallies[op][side])
			if t.Bytes == 0 && t.Histogram.Count() == 0 {
				continue
			}
			b.totals[op][side].Merge(t)
			if w.counts(op) {
				b.interval.Merge(t)
				ops, bytes = ops+t.Ops, bytes+t.Bytes
			}
			reset(t)
		}
	}
	for _, p := range m.pauses {
		b.pauses = append(b.pauses, rankSpan{p, w.index})
	}
	b.missed, b.longest = b.missed+m.missed, max(b.longest, m.longest)
	m.pauses, m.missed, m.longest = m.pauses[:0], 0, 0
	return ops, bytes
}

func reset(t *result.Tally) {
	t.Ops, t.Bytes = 0, 0
	t.Histogram.Reset()
}

func (r *recorder) closeInterval(now time.Duration) {
	for i := range r.books {
		t, line := &r.books[i].interval, &r.books[i].timeline
		line.Ops, line.Bytes = append(line.Ops, t.Ops), append(line.Bytes, t.Bytes)
		line.P99 = append(line.P99, t.Histogram.Quantile(0.99).Seconds())
		line.Max = append(line.Max, t.Histogram.Max().Seconds())
		reset(t)
	}
	r.mark(now)
}

// finish returns the phase. Workers may still be stuck in calls.
func (r *recorder) finish() result.Phase {
	r.collect()
	now := r.now()
	if !r.measuring {
		return result.Phase{Name: r.Phase.Name}
	}
	r.closeInterval(now)
	phase := result.Phase{Name: r.Phase.Name, Started: r.epoch.Add(r.from).UTC(), Seconds: r.offset(now), Steps: r.steps.Load()}
	for _, edge := range r.edges {
		phase.Edges = append(phase.Edges, r.offset(edge))
	}
	bursts := r.allBursts(now)
	for i, role := range r.roles {
		phase.Roles = append(phase.Roles, r.summarise(role, &r.books[i], bursts, now))
	}
	return phase
}

// offset places a moment on the phase's timeline.
func (r *recorder) offset(t time.Duration) float64 { return max(t-r.from, 0).Seconds() }
