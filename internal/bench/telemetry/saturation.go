package telemetry

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/units"
)

// full is the share of a limit that counts as reaching it.
const full = 0.9

// suspect is a resource that was at its limit from some interval on.
type suspect struct {
	result.Saturation
	first int
}

// saturation picks the suspect that came first. Between equals the earlier in
// the list wins: a disk looks busy whenever anything ahead of it is.
func (w *Watch) saturation(p *result.Phase) result.Saturation {
	var suspects []suspect
	for _, r := range p.Roles {
		// A checkpoint or a metadata role is busy by design; it is the readers that are judged.
		if r.BusiestCPU >= full && (len(p.Roles) == 1 || r.Operations["read"] != nil) {
			suspects = append(suspects, suspect{Saturation: result.Saturation{Resource: "benchmark-cpu", Evidence: fmt.Sprintf(
				"a worker of %s used %s of a core, so the storage may be faster than this; add workers", r.Name, units.Percent(r.BusiestCPU))}})
		}
	}
	accuse := func(resource string, s result.Signal, reached func(i int) bool, evidence string, args ...any) {
		first, count := -1, 0
		for i := range s.Values {
			if reached(i) {
				if count++; first < 0 {
					first = i
				}
			}
		}
		if count > 0 && count*4 >= len(s.Values) { // not a blip
			when := fmt.Sprintf(" for %s of the phase", units.Percent(float64(count)/float64(len(s.Values))))
			suspects = append(suspects, suspect{result.Saturation{Resource: resource, Evidence: fmt.Sprintf(evidence, append([]any{when}, args...)...)}, first})
		}
	}
	above := func(s result.Signal, limit float64) func(int) bool {
		return func(i int) bool { return s.Values[i] >= limit }
	}
	named := func(name string) []result.Signal {
		return slices.DeleteFunc(slices.Clone(p.Telemetry), func(s result.Signal) bool { return s.Name != name })
	}

	for _, s := range named("benchmark-cpu") {
		accuse("benchmark-cpu", s, above(s, full), "gpufeed itself used all of its %[2]s cores%[1]s, so the storage may be faster than this", units.Digits(w.cores))
	}
	for _, s := range named("cpu-throttled") {
		accuse("cpu-quota", s, above(s, 0.5), "the container's CPU quota held it back%s, so the storage may be faster than this")
	}
	for _, s := range named("cpu") {
		accuse("cpu", s, above(s, 0.95), "this host's CPUs were all busy%s, so the storage may be faster than this")
	}
	for _, s := range append(named("network-receive"), named("network-send")...) {
		// A full link is the cause only if the traffic on it can be ours.
		if speed, known := w.root.Speed(s.Source); known && p.Bytes() >= s.Mean*p.Seconds/2 {
			accuse("network", s, above(s, full*speed), "%[2]s was at its line rate of %[3]s%[1]s", s.Source, units.Rate(speed))
		}
	}
	queues := named("disk-queue")
	for i, s := range named("disk-busy") {
		// A drive is always "busy" with one request in flight, and may take many more.
		queue := queues[i]
		reached := func(i int) bool { return s.Values[i] >= full && queue.Values[i] >= 4 }
		accuse("disk", s, reached, "%[2]s was busy%[1]s, with a mean queue of %[3]s", s.Source, units.Digits(queue.Mean))
	}

	if len(suspects) == 0 {
		return result.Saturation{Resource: result.Unsaturated, Evidence: "nothing visible on this host was at its limit: the load was too light, or the limit is in the storage or on the way to it"}
	}
	// The first interval includes the ramp, so it ties with the second.
	first := slices.MinFunc(suspects, func(a, b suspect) int { return cmp.Compare(max(a.first, 1), max(b.first, 1)) })
	if first.first > 1 && first.first < len(p.Edges) {
		first.At = p.Edges[first.first]
	}
	return first.Saturation
}
