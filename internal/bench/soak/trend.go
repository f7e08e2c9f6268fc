package soak

import (
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Drift is judged on medians of this many rounds, so that one bad round is not a trend.
const window = 5

// trend follows a role's first rounds and its latest.
type trend struct {
	role          string
	first, latest []point
	drifting      bool
}

type point struct{ iops, p99 float64 }

// add takes a round, and returns an event if the role has begun to drift or has come back.
func (t *trend) add(r result.Role) (result.EventKind, string) {
	p := point{r.IOPS, r.Latency.P99}
	if len(t.first) < window {
		t.first = append(t.first, p)
		return "", ""
	}
	t.latest = append(t.latest[max(len(t.latest)+1-window, 0):], p)
	d, known := t.drift()
	noticeable := median(t.latest).p99 > median(t.first).p99+0.001
	// The limits differ on the way back, so that a role on the edge does not fill the log.
	switch {
	case known && !t.drifting && (d.ThroughputRatio < 0.8 || d.P99Ratio > 2 && noticeable):
		t.drifting = true
		return result.EventDrift, fmt.Sprintf("%s has %s of its first throughput, and %sx its first p99 latency", t.role, units.Percent(d.ThroughputRatio), units.Digits(d.P99Ratio))
	case t.drifting && d.ThroughputRatio > 0.9 && (d.P99Ratio < 1.5 || !noticeable):
		t.drifting = false
		return result.EventRecovery, t.role + " is back to its first speed"
	}
	return "", ""
}

func (t *trend) drift() (result.Drift, bool) {
	if len(t.latest) < window {
		return result.Drift{}, false
	}
	then, now := median(t.first), median(t.latest)
	return result.Drift{Role: t.role, ThroughputRatio: now.iops / then.iops, P99Ratio: now.p99 / max(then.p99, 1e-9)}, true
}

func median(points []point) point {
	var iops, p99 []float64
	for _, p := range points {
		iops, p99 = append(iops, p.iops), append(p99, p.p99)
	}
	slices.Sort(iops)
	slices.Sort(p99)
	return point{iops[len(iops)/2], p99[len(p99)/2]}
}
