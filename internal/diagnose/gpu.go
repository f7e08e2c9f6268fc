package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

// gpuCount is the most GPUs that one attempt used. Ranks may share one, and a node's indices are its own.
func (j *job) gpuCount() (most int) {
	for _, nodes := range j.attempts {
		count := 0
		for _, n := range nodes {
			count += n.gpus
		}
		most = max(most, count)
	}
	return cmp.Or(most, len(j.total.Metrics.Subjects(recording.GPUUtil)), len(j.facts.GPUs))
}

// gpu summarises the GPUs' counters. lost is nil if the loss to data is not known.
func (j *job) gpu(lost *float64) *GPU {
	metrics := j.total.Metrics
	if _, read := j.training.Mean(recording.GPUUtil); !read { // too short a run to tell training from the rest
		lost = nil
	}
	mean := func(metric recording.Metric) *float64 {
		if v, ok := metrics.Mean(metric); ok {
			return &v
		}
		return nil
	}
	g := &GPU{
		Count: j.gpuCount(), Model: j.facts.CountedGPU,
		SMActive: mean(recording.GPUSMActive), TensorActive: mean(recording.GPUTensorActive),
		PCIeIn: mean(recording.GPUPCIeIn), PCIeOut: mean(recording.GPUPCIeOut),
		Util: mean(recording.GPUUtil), MemCopyUtil: mean(recording.GPUMemCopyUtil),
		PowerThrottled: mean(recording.GPUPowerCapped), HeatThrottled: mean(recording.GPUThermalCapped),
	}
	if g.Count == 0 {
		return nil
	}
	if ranks := slices.Sorted(maps.Keys(j.facts.GPUs)); len(ranks) > 0 {
		g.Model = j.facts.GPUs[ranks[0]]
	}
	note := func(format string, ratio float64) {
		g.Notes = append(g.Notes, fmt.Sprintf(format, units.Percent(ratio)))
	}
	switch {
	case lost == nil:
	case g.Util != nil && 1-*g.Util-*lost > 0.25:
		note("The GPUs run nothing for another %s of the time, and data is not why: look for Python overhead, .item() calls and small kernels with Nsight Systems.", 1-*g.Util-*lost)
	case g.SMActive != nil && *g.SMActive < 0.3*(1-*lost):
		note("The GPUs look busy but their SMs are only %s active, and data is not why: look for ranks waiting in collectives, or kernels too small to fill the GPU.", *g.SMActive)
	}
	if g.HeatThrottled != nil && *g.HeatThrottled > 0.05 {
		note("Heat holds the GPUs' clocks down %s of the time: check the cooling.", *g.HeatThrottled)
	}
	if g.PowerThrottled != nil && *g.PowerThrottled > 0.25 {
		note("The power limit holds the GPUs' clocks down %s of the time, as is usual under full load.", *g.PowerThrottled)
	}
	return g
}
