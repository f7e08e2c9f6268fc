package telemetry

import (
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
)

// quotient turns the growth of a counter into a signal by dividing it by that of
// another, or by the time if per has no name.
func (w *Watch) quotient(name, unit string, c, per counter, scale float64) result.Signal {
	over := func(from, to int) float64 {
		divisor := w.samples[to].at.Sub(w.samples[from].at).Seconds()
		if per.name != "" {
			divisor = w.growth(per, from, to)
		}
		if divisor == 0 {
			return 0
		}
		v := scale * w.growth(c, from, to) / divisor
		if unit == "ratio" {
			return min(v, 1) // counters move in ticks
		}
		return v
	}
	s := result.Signal{Name: name, Source: c.source, Unit: unit, Mean: over(0, len(w.samples)-1)}
	for i := range w.samples[1:] {
		s.Values = append(s.Values, over(i, i+1))
	}
	return s
}

// sources lists where a counter was read.
func (w *Watch) sources(name string) (sources []string) {
	for c := range w.samples[0].counters {
		if c.name == name {
			sources = append(sources, c.source)
		}
	}
	slices.Sort(sources)
	return sources
}

func (w *Watch) signals(unmeasured map[string]string) []result.Signal {
	signals := []result.Signal{w.quotient("benchmark-cpu", "ratio", counter{name: "own"}, counter{}, 1/w.cores)}
	rate := func(name, source, unit string) {
		signals = append(signals, w.quotient(name, unit, counter{name, source}, counter{}, 1))
	}
	if w.sources("busy") == nil {
		unmeasured["cpu"] = "/proc/stat could not be read"
	} else {
		signals = append(signals, w.quotient("cpu", "ratio", counter{name: "busy"}, counter{name: "total"}, 1))
	}
	if w.sources("throttled") != nil {
		signals = append(signals, w.quotient("cpu-throttled", "ratio", counter{name: "throttled"}, counter{name: "periods"}, 1))
	}

	unmeasured["disk"] = "no local block device is known to back the folder"
	for _, disk := range w.sources("disk-busy") {
		delete(unmeasured, "disk")
		rate("disk-busy", disk, "ratio")
		rate("disk-queue", disk, "count")
		rate("disk-read", disk, "bytes_per_second")
		rate("disk-write", disk, "bytes_per_second")
	}

	for _, port := range w.sources("network-receive") {
		const idle = 1 << 20 // bytes in the whole phase
		if port == "lo" || w.total(counter{"network-receive", port})+w.total(counter{"network-send", port}) < idle {
			continue
		}
		rate("network-receive", port, "bytes_per_second")
		rate("network-send", port, "bytes_per_second")
		if w.total(counter{"network-errors", port}) > 0 {
			rate("network-errors", port, "per_second")
		}
	}

	unmeasured["client"] = "only NFS and Lustre clients keep counters that gpufeed reads, and recent Lustre shows them to root alone"
	for _, client := range w.sources("client-timeouts") {
		delete(unmeasured, "client")
		for kind := range strings.FieldsSeq("read write metadata") {
			calls, latency := counter{"client-" + kind + "-calls", client}, counter{"client-" + kind + "-latency", client}
			if w.total(calls) > 0 {
				rate(calls.name, client, "per_second")
			}
			if w.total(latency) > 0 {
				signals = append(signals, w.quotient(latency.name, "seconds", latency, calls, 1))
			}
		}
		if w.total(counter{"client-timeouts", client}) > 0 {
			rate("client-timeouts", client, "per_second")
		}
	}
	return signals
}
