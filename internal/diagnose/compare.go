package diagnose

import (
	"fmt"

	"github.com/gpufeed/gpufeed/internal/units"
)

// Comparison is two runs of a job, before and after a change.
type Comparison struct {
	Schema int    `json:"schema"`
	Answer string `json:"answer"`
	// Speedup is in samples a second where both batch sizes are known, and otherwise in batches a second.
	Speedup float64 `json:"speedup,omitempty"`
	Before  Result  `json:"before"`
	After   Result  `json:"after"`
}

// Compare says what a change gained.
func Compare(before, after Result) Comparison {
	c := Comparison{Schema: 1, Before: before, After: after}
	if before.LostRatio == nil || after.LostRatio == nil || before.BatchRate() == 0 || after.BatchRate() == 0 {
		c.Answer = "The runs cannot be compared, because no batches were timed in one of them."
		return c
	}
	c.Speedup = after.BatchRate() / before.BatchRate()
	if a, b := before.batchSamples(), after.batchSamples(); a > 0 && b > 0 {
		c.Speedup *= b / a
	}
	change := "The speed is about the same"
	if c.Speedup >= 1.02 {
		change = Times(c.Speedup) + " as fast"
	} else if c.Speedup <= 1/1.02 {
		change = Times(1/c.Speedup) + " as slow"
	}
	c.Answer = fmt.Sprintf("%s: lost time went from %s to %s, and the verdict from %s to %s.",
		change, units.Percent(*before.LostRatio), units.Percent(*after.LostRatio), before.Verdict, after.Verdict)
	return c
}

// BatchRate is a rank's batches a second. The first batch opens the window, so it does not count.
func (r Result) BatchRate() float64 {
	if r.Steps < 2 || r.WallSeconds <= 0 {
		return 0
	}
	return float64(r.Steps-1) / r.WallSeconds
}

// batchSamples is the samples in one batch from every rank, or 0.
func (r Result) batchSamples() (samples float64) {
	for _, rank := range r.Ranks {
		if rank.Batches > 0 && len(r.Loaders) > 0 {
			samples += float64(r.Loaders[0].BatchSize)
		}
	}
	return samples
}
