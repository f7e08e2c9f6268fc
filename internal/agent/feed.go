package agent

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
)

const (
	// feederPatience is how long a silent run is believed to be still there.
	feederPatience = 10 * time.Second
	feedersEach    = 256 // for one user
	longestFeed    = 256 << 10
	mostPending    = 64 // windows between two steps
)

// feeder is a gpufeed run that sends its exact figures. Which job they belong to is
// never taken from what it sends, only from which process the kernel says it is.
type feeder struct {
	uid          int
	first, heard time.Time
	command      string
	facts        recording.Facts
	timing       bool // it has timed a loader
	pending      *recording.Window
	merged       int
	// covered and lost are its totals, neither of which can outrun the clock.
	covered, lost float64
}

func (f *feeder) take() *recording.Window {
	window := f.pending
	f.pending, f.merged = nil, 0
	return window
}

var errTooMuch = errors.New("too many windows")

func (a *Agent) accept(id family.ID, uid int, part recording.Part, now time.Time) error {
	if len(part.Windows) != 1 || !plausible(&part.Windows[0]) {
		return errors.New("not one plausible window")
	}
	w := &part.Windows[0]
	a.mu.Lock()
	defer a.mu.Unlock()
	f := a.feeders[id]
	if f == nil {
		held := 0
		for _, other := range a.feeders {
			if other.uid == uid {
				held++
			}
		}
		if held >= feedersEach {
			return errTooMuch
		}
		f = &feeder{uid: uid, first: now.Add(-time.Duration(min(w.End-w.Start, 2) * float64(time.Second)))}
		a.feeders[id] = f
	}
	if f.heard = now; f.merged >= mostPending || f.pending != nil && !compact(f.pending) {
		f.take() // no job has claimed it, and a backlog would be a spike
	}
	shift(w, recording.Seconds(now)-w.End)
	f.clamp(w, now.Sub(f.first).Seconds())
	part.Facts.Estimated = false
	f.command, f.facts = label(part.Command), part.Facts
	f.timing = f.timing || w.Last > 0 && len(part.Facts.Loaders) > 0
	if f.merged++; f.pending == nil {
		f.pending = &recording.Window{}
	}
	f.pending.Merge(w)
	return nil
}

// clamp holds a window to the time for which the run has been heard. After the agent
// restarts, the end of a long wait would otherwise bring all of that wait with it.
func (f *feeder) clamp(w *recording.Window, heardFor float64) {
	if w.Last > 0 {
		w.First = max(w.First, w.Last-max(heardFor-f.covered, 0))
		f.covered += w.Last - w.First
	}
	var rises float64
	for _, seconds := range w.Lost {
		rises += max(seconds, 0)
	}
	if room := max(heardFor-f.lost, 0); rises > room {
		var scaled recording.Shares
		scaled.AddScaled(w.Lost, room/rises)
		w.Lost = scaled
	}
	f.lost += max(w.Lost.Total(), 0)
	w.HostWait = min(w.HostWait, heardFor)
}

// shift puts a window on the agent's clock: a run keeps to the time of day at which it began.
func shift(w *recording.Window, seconds float64) {
	w.Start, w.End = w.Start+seconds, w.End+seconds
	if w.Last > 0 {
		w.First, w.Last = w.First+seconds, w.Last+seconds
	}
	for _, stalls := range [][]recording.Stall{w.Stalls, w.Saves} {
		for i := range stalls {
			stalls[i].At += seconds
		}
	}
}

// compact bounds what a sender can make the agent keep.
func compact(w *recording.Window) bool {
	return len(w.Ranks) <= 128 && len(w.Loaders) <= 64 && len(w.Metrics) <= 512 && len(w.Lost)+len(w.Threads) <= 512
}

func plausible(w *recording.Window) bool {
	const day = 86400
	for blame, seconds := range w.Lost {
		if !slices.Contains(recording.Causes(), blame.Cause) || math.Abs(seconds) > day {
			return false
		}
	}
	ordered := w.Start > 0 && w.Start <= w.End && w.End-w.Start < day && w.End < 1e10 &&
		(w.First == 0 && w.Last == 0 || w.First > 0 && w.First <= w.Last && w.Last <= w.End+1)
	return ordered && compact(w) && math.Abs(w.HostWait) < day && w.SaveCount >= 0
}
