package profile

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// jobMeter reads the counters of a job that is watched from outside.
type jobMeter struct {
	*counters
	begun bool
	roots []family.ID
	io    map[recording.Metric]*highWater
}

func (o *Observer) addCounters(m *jobMeter, job family.Job) {
	if len(job.Ranks) == 0 {
		return
	}
	var limits recording.Facts
	m.begin()
	m.readLimits(job.Ranks[0].PID, &limits)
	m.readMounts(job.Ranks[0].PID, o.Mounts())
	m.readIO(job)
	m.begun = true

	o.mu.Lock()
	defer o.mu.Unlock()
	o.window.Merge(&recording.Window{Metrics: m.metrics})
	if limits.Cores > 0 {
		o.facts.Cores, o.facts.CPUQuota, o.facts.MemoryLimit = limits.Cores, limits.CPUQuota, limits.MemoryLimit
	}
}

// readIO sums over the whole tree. A parent takes in the totals of the children that it
// reaps, so the sum holds steady while workers come and go.
func (m *jobMeter) readIO(job family.Job) {
	if !slices.Equal(m.roots, job.Roots) { // a new root brings a past with it
		m.roots, m.io = job.Roots, map[recording.Metric]*highWater{}
	}
	fields := map[recording.Metric]string{
		recording.JobRead: "rchar", recording.JobWrite: "wchar", recording.JobDiskRead: "read_bytes", recording.JobDiskWrite: "write_bytes",
	}
	sums := map[recording.Metric]float64{}
	for _, pid := range job.PIDs {
		if pairs := m.root.Pairs(host.Proc(pid, "io")); len(pairs) > 0 {
			for metric, field := range fields {
				sums[metric] += pairs[field]
			}
		}
	}
	for metric, sum := range sums {
		if m.io[metric] == nil {
			m.io[metric] = &highWater{mark: sum}
		} else {
			m.gauge(metric, "", m.io[metric].rise(sum)/m.seconds)
		}
	}
}

// highWater follows a sum that dips while a child's totals pass to its parent, and falls for good when an orphan ends.
type highWater struct {
	mark   float64
	dipped bool
}

func (h *highWater) rise(sum float64) float64 {
	rise := max(sum-h.mark, 0)
	if h.dipped = sum < h.mark && !h.dipped; !h.dipped {
		h.mark = sum
	}
	return rise
}
