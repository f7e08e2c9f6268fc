package diagnose

import (
	"fmt"
	"maps"
	"slices"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

// gpu summarises the GPUs' counters. lost is nil if the loss to data is not known.
func (j *job) gpu(lost *float64) *GPU {
	mean := func(metric recording.Metric) *float64 {
		if v, ok := j.total.Metrics.Mean(metric); ok {
			return &v
		}
		return nil
	}
	g := &GPU{
		Count:    max(len(j.facts.GPUs), len(j.total.Metrics.Subjects(recording.GPUUtil))),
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

// gds judges from the job's demand alone. Whether the host can go direct is doctor's question.
func (j *job) gds(top recording.Cause) *GDS {
	const worthwhile = 2e9 // bytes a second a GPU, below which the host copy costs little
	var all recording.Loading
	for _, l := range j.total.Loaders {
		all.ReadBytes, all.Opens = all.ReadBytes+l.ReadBytes, all.Opens+l.Opens
		all.Work.AddScaled(l.Work, 1)
	}
	useful := max(j.wall-j.total.Lost.Total(), j.wall/1000) * float64(j.loading)
	demand := max(all.ReadBytes, j.total.Copies.Bytes) / useful
	no := func(format string, args ...any) *GDS {
		return &GDS{Reason: "GPUDirect Storage would not help: " + fmt.Sprintf(format, args...) + "."}
	}
	switch {
	case top == recording.StorageMetadata:
		return no("it does nothing for opens")
	case top == recording.Preprocessing || top == recording.CPUContention:
		return no("the data has to pass through the CPU to be decoded")
	case top != recording.StorageRead && top != recording.HostToDevice:
		return nil
	case all.Opens > 0 && all.ReadBytes > 0 && all.ReadBytes/all.Opens < smallFile:
		return no("the files are small (%s each)", units.Bytes(all.ReadBytes/all.Opens))
	case demand == 0: // mapped files show no bytes
		return nil
	case demand < worthwhile:
		return no("each GPU needs only %s, and it pays from about %s", units.Rate(demand), units.Rate(worthwhile))
	case j.total.Lost.Of(recording.HostToDevice) < 0.25*j.total.Lost.Total():
		return no("the storage is the limit, not the copy through the host")
	}
	return &GDS{MightHelp: true, Reason: fmt.Sprintf(
		"GPUDirect Storage might help, if the data needs no decoding: each GPU needs %s in large pieces, and the copy from the host is a limit. A DataLoader bypasses it, so check the host with 'gpufeed doctor' and read with gpufeed.read_into.",
		units.Rate(demand))}
}
