package profile

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// keptApart is how many windows stay whole at each end of a digest.
const keptApart = 16

// digest holds a run of any length in a few windows. A diagnosis leaves out the counters of
// start-up, warm-up and whatever follows the last batch, so those must not merge with the training.
type digest []recording.Window

func (d *digest) add(w *recording.Window) {
	windows := *d
	// A stretch with no training in it is one window, however long.
	if n := len(windows); n == 0 || w.Last != 0 || windows[n-1].Last != 0 {
		windows = append(windows, recording.Window{})
	}
	windows[len(windows)-1].Merge(w)
	if len(windows) > 2*keptApart+1 {
		windows[keptApart].Merge(&windows[keptApart+1])
		windows = slices.Delete(windows, keptApart+1, keptApart+2)
	}
	*d = windows
}
