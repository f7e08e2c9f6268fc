package profile

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/profile/probe"
)

const (
	keptReadings = 64
	// readingPatience is how long a wait is held for the reading that covers it. A driver can hang.
	readingPatience = 2 * probe.Second
	// idleCarry is the unclaimed idle time that later waits may still claim. GPU_UTIL samples
	// only part of each interval, so it shows a short stall as too long, or misses it.
	idleCarry = probe.Second
)

// idleLog is what the counters have lately shown of the job's idlest GPU. A job whose GPU PyTorch
// does not drive has no CUDA events, so its waits lose only what idle time they can claim here.
type idleLog []reading

// reading is the idle time from the log's beginning up to a moment.
type reading struct{ at, idle probe.Nanos }

// add records the share of the time since the last reading that was idle.
func (l *idleLog) add(at probe.Nanos, share float64) {
	next := reading{at: at}
	if n := len(*l); n > 0 {
		last := (*l)[n-1]
		next.idle = last.idle + probe.Nanos(share*float64(at-last.at))
	}
	*l = append((*l)[max(len(*l)-keptReadings+1, 0):], next)
}

// awaits reports whether a reading that covers a span is still to come.
func (l idleLog) awaits(s probe.Span) bool {
	return len(l) > 0 && l[0].at <= s.Start && l[len(l)-1].at < s.End
}

// claim returns how much of a span can have been idle, or false if the log does not cover it.
func (l idleLog) claim(tr *trainer, s probe.Span) (probe.Nanos, bool) {
	first := slices.IndexFunc(l, func(r reading) bool { return r.at > s.Start })
	last := slices.IndexFunc(l, func(r reading) bool { return r.at >= s.End })
	if first < 1 || last < 0 {
		return 0, false
	}
	from := max(tr.claimed, l[first-1].idle-idleCarry)
	if tr.batches <= warmUpBatches { // start-up and compiling leave nothing over
		from = max(from, l[first-1].idle)
	}
	idle := max(min(s.End-s.Start, l[last].idle-from), 0)
	tr.claimed = from + idle
	return idle, true
}
