package agent

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// gpuSet is the node's GPUs, from NVML, from a dcgm-exporter, or from both.
type gpuSet struct {
	// latest outlives a hung driver, so that its jobs are still watched.
	latest   []profile.GPUReading
	at       time.Time
	nvmlAt   time.Time
	total    recording.Window
	exported []exportedGPU
	dcgmAt   time.Time
}

func (g *gpuSet) pids() (pids []int) {
	for _, r := range g.latest {
		pids = append(pids, r.PIDs...)
	}
	return pids
}

// nvmlCollector keeps trying for a driver, which at boot may come after the agent.
func (a *Agent) nvmlCollector() func() error {
	var read func() []profile.GPUReading
	var err error
	var tried time.Time
	return func() error {
		if tried.IsZero() || err != nil && time.Since(tried) > 30*time.Second {
			read, err = profile.GPUMeter()
			tried = time.Now()
		}
		if err != nil {
			return err
		}
		readings := read()
		a.mu.Lock()
		defer a.mu.Unlock()
		now := time.Now()
		if now.Sub(a.gpus.dcgmAt) < patience(2*a.Interval) {
			a.gpus.complete(readings, now.Sub(a.gpus.at).Seconds())
		}
		a.gpus.nvmlAt = now
		a.addGPUs(readings, now)
		return nil
	}
}

// complete adds the fields that NVML lacks, as it does SM activity before Hopper.
func (g *gpuSet) complete(readings []profile.GPUReading, seconds float64) {
	for i := range readings {
		r := &readings[i]
		for _, e := range g.exported {
			for metric, value := range e.values {
				if _, has := r.Get(metric); !has && e.UUID == r.UUID {
					r.Metrics.Add(metric, strconv.Itoa(r.Index), value, min(seconds, 10))
				}
			}
		}
	}
}

func (a *Agent) addGPUs(readings []profile.GPUReading, now time.Time) {
	a.gpus.latest, a.gpus.at = readings, now
	for _, r := range readings {
		a.gpus.total.Merge(&recording.Window{Metrics: r.Metrics})
	}
	for _, j := range a.jobs {
		if j.observer != nil {
			j.observer.AddGPUs(readings)
		}
	}
}

func (a *Agent) gpuViews(now time.Time) (views []GPU) {
	total := maps.Clone(a.gpus.total.Metrics)
	for _, r := range a.gpus.latest {
		g := GPU{Index: r.Index, UUID: label(r.UUID), Model: label(r.Name), BusID: label(r.BusID), total: total}
		if now.Sub(a.gpus.at) < patience(2*a.Interval) { // an old reading is no reading
			g.Util, g.SMActive = known(r.Get(recording.GPUUtil)), known(r.Get(recording.GPUSMActive))
			g.PCIeIn, g.PCIeOut = known(r.Get(recording.GPUPCIeIn)), known(r.Get(recording.GPUPCIeOut))
		}
		for labels, j := range a.jobs {
			if j.ended.IsZero() && slices.ContainsFunc(r.PIDs, func(pid int) bool { return slices.Contains(j.found.PIDs, pid) }) {
				g.jobs, g.Workloads = append(g.jobs, labels), append(g.Workloads, labels.Workload)
			}
		}
		slices.Sort(g.Workloads)
		views = append(views, g)
	}
	return views
}
