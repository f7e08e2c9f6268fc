package merge

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/histogram"
)

// reads is a phase in which one role did operations of these latencies, all in one interval.
func reads(seconds float64, latencies ...time.Duration) *result.Phase {
	r := result.Role{Name: "dataset", Workers: 2}
	for _, d := range latencies {
		r.Ops, r.Bytes = r.Ops+1, r.Bytes+4096
		r.Histogram.Record(d)
	}
	r.Finish(seconds)
	r.Timeline = result.Timeline{Ops: []int64{r.Ops}, Bytes: []int64{r.Bytes}}
	return &result.Phase{Seconds: seconds, Edges: []float64{0, seconds}, Roles: []result.Role{r}}
}

func sum(seconds float64, phases ...*result.Phase) result.Phase {
	m := New("phase", []string{"dataset"}, seconds)
	for i, p := range phases {
		m.Add(fmt.Sprint("node", i), p)
	}
	return m.Phase()
}

func TestMergedPercentilesEqualThoseOfThePooledSamples(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var phases []*result.Phase
		var pooled histogram.Histogram
		var samples []time.Duration
		longest := 0.0
		for range rapid.IntRange(1, 20).Draw(t, "ranks") {
			own := rapid.SliceOfN(rapid.Map(rapid.Int64Range(1, int64(time.Hour)), func(n int64) time.Duration { return time.Duration(n) }), 1, 200).Draw(t, "latencies")
			seconds := rapid.Float64Range(0.1, 500).Draw(t, "seconds")
			var sent result.Phase
			if wire, err := json.Marshal(reads(seconds, own...)); err != nil || json.Unmarshal(wire, &sent) != nil {
				t.Fatalf("a phase did not survive JSON: %v", err)
			}
			phases, samples, longest = append(phases, &sent), append(samples, own...), max(longest, seconds)
		}
		for _, d := range samples {
			pooled.Record(d)
		}
		r := sum(longest, phases...).Roles[0]
		slices.Sort(samples)
		exact := samples[(len(samples)*99+99)/100-1].Seconds()
		if r.Latency != pooled.Summary() || r.Latency.P99 < exact*0.99 || r.Latency.P99 > exact*1.01 {
			t.Fatalf("merged %+v, pooled %+v, exact p99 %v", r.Latency, pooled.Summary(), exact)
		}
		var plotted int64
		for _, n := range r.Timeline.Bytes {
			plotted += n
		}
		if bytes := int64(len(samples)) * 4096; r.Bytes != bytes || plotted != bytes || r.BytesPerSecond != float64(bytes)/longest || r.Ranks != len(phases) {
			t.Fatalf("%d ranks moved %d bytes at %v, and the timeline has %d; want %d over %v s", r.Ranks, r.Bytes, r.BytesPerSecond, plotted, bytes, longest)
		}
	})
}

func TestARankThatEndedEarlyFillsOnlyItsPartOfTheTimeline(t *testing.T) {
	r := sum(1, reads(0.5, slices.Repeat([]time.Duration{1}, 10)...), reads(1, 1, 1, 1, 1)).Roles[0]
	if want := []int64{6, 6, 1, 1}; !slices.Equal(r.Timeline.Ops, want) {
		t.Errorf("got %v, want %v", r.Timeline.Ops, want)
	}
}

func TestOutliers(t *testing.T) {
	node := func(ops int, latency time.Duration) *result.Phase {
		return reads(1, slices.Repeat([]time.Duration{latency}, ops)...)
	}
	const ms = time.Millisecond
	for want, phases := range map[string][]*result.Phase{
		"[]": {node(1000, ms), node(800, 2*ms), node(1100, 4*ms)},
		"[{node1 dataset 40% of the median throughput}]":                     {node(1000, ms), node(400, ms)},
		"[{node2 dataset a p99 latency of 50 ms, against a median of 1 ms}]": {node(1000, ms), node(1000, ms), node(1000, 50*ms)},
	} {
		if got := fmt.Sprint(sum(1, phases...).Outliers); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got := sum(1, node(10, ms), node(2, ms)).Outliers; got != nil {
		t.Errorf("a handful of operations made %v", got)
	}
}

func TestBurstsPausesAndLimitsAreJoined(t *testing.T) {
	a, b, c := reads(9, 1), reads(9, 1), reads(9, 1)
	a.Roles[0].Bursts, b.Roles[0].Bursts = []result.Burst{{Start: 2.5, Seconds: 1, Bytes: 5}}, []result.Burst{{Start: 2, Seconds: 1, Bytes: 7}}
	c.Roles[0].Bursts = []result.Burst{{Start: 2.25, Seconds: 2, Bytes: 1}}
	a.Roles[0].Pauses, c.Roles[0].Pauses = []result.Pause{{Start: 1, Seconds: 1, Ranks: 2}}, []result.Pause{{Start: 1.5, Seconds: 1, Ranks: 1}, {Start: 7, Seconds: 1, Ranks: 1}}
	a.Saturation, c.Saturation = result.Saturation{Resource: "cpu", At: 6, Evidence: "busy"}, result.Saturation{Resource: "network", At: 2, Evidence: "full"}
	p := sum(9, a, b, c)
	got := fmt.Sprint(p.Roles[0].Bursts, p.Roles[0].Pauses, p.Saturation)
	if want := "[{2 2.25 13 0.5}] [{1 1.5 3 false [node0 node2] false} {7 1 1 false [node2] false}] {network on node2: full 2}"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
