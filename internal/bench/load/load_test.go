package load

import (
	"math"
	"runtime"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestWorkersTogetherVisitEverythingOnceARound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		access := rapid.SampledFrom([]scenario.Access{scenario.Sequential, scenario.Random}).Draw(t, "access")
		workers := rapid.IntRange(1, 9).Draw(t, "workers")
		visits := make([]int, rapid.IntRange(workers, 3000).Draw(t, "items"))
		for w := range workers {
			o := newOrder(access, uint64(len(visits)), w, workers, rapid.Uint64().Draw(t, "key"))
			for range 2 * o.count {
				visits[o.next()]++
			}
		}
		if slices.Min(visits) != 2 || slices.Max(visits) != 2 {
			t.Fatalf("two rounds made from %d to %d visits", slices.Min(visits), slices.Max(visits))
		}
	})
}

// Read-ahead finds any stride that recurs, and would make random reads sequential.
func TestShuffleHasNoCommonStride(t *testing.T) {
	o, strides, last := newOrder(scenario.Random, 100_000, 0, 1, 1), map[int64]int{}, int64(0)
	for range o.count {
		next := int64(o.next())
		if strides[next-last]++; strides[next-last] > 20 {
			t.Fatalf("the stride %d recurs", next-last)
		}
		last = next
	}
}

func TestBacklogChargesEveryMissedOperation(t *testing.T) {
	for _, perSecond := range []float64{1000, 1e9} {
		p := pacer{next: 4e9, interval: 1e9 / perSecond}
		waits := p.backlog(5*time.Second, 6*time.Second)
		if math.Abs(float64(waits.Count())/perSecond-1) > 1e-4 || waits.Max() != 2*time.Second || math.Abs(waits.Quantile(0.5).Seconds()-1.5) > 0.02 {
			t.Errorf("%g a second: %d waits, %+v", perSecond, waits.Count(), waits.Summary())
		}
	}
	if waits := (&pacer{next: 7e9, interval: 1e6}).backlog(5*time.Second, 6*time.Second); waits.Count() != 0 {
		t.Errorf("a schedule that was kept missed %d", waits.Count())
	}
}

func TestOverlappingPausesAreJoined(t *testing.T) {
	s := time.Second
	b := &book{pauses: []rankSpan{{span{from: 7 * s, to: 8 * s}, 0}, {span{from: 2 * s, to: 4 * s}, 0}, {span{from: 3 * s, to: 5 * s}, 1}}}
	got := (&recorder{from: s}).pauses(&role{}, b, []span{{from: 7 * s, to: 9 * s}}, 9*s)
	if len(got) != 2 || got[0].Start != 1 || got[0].Seconds != 3 || got[0].Ranks != 2 || got[0].InBurst || !got[1].InBurst {
		t.Errorf("%+v", got)
	}
}

func TestPumpDoesNotAllocate(t *testing.T) {
	runtime.LockOSThread()
	spec := scenario.Role{
		Kind: scenario.IO, Workers: 1, Engine: engine.IOUring, Depth: 8, Block: 4096, Writes: 1,
		Files: 1, FileSize: 1 << 18, Layout: scenario.Absent, Sharing: scenario.Private, Access: scenario.Random,
	}
	if engine.ProbeIOUring() != nil {
		spec.Engine = engine.Pread
	}
	files := Files{Dir: t.TempDir()}
	testkit.Must(t, files.MakeFolders(1, func() {}))
	w := newRole(&run{Config: Config{Files: map[scenario.FileSet]Files{spec.Set(): files}}, epoch: time.Now()}, spec).workers[0]
	w.deadline = never
	w.meter.pauses = make([]span, 0, 1000)
	w.meter.tally(opWrite, false).Histogram.Reserve(time.Hour)
	testkit.Must(t, w.setUp())
	testkit.Must(t, w.openGroup(0))
	blocks := w.blocks()
	allocations := testing.AllocsPerRun(20, func() {
		if started, err := w.pump(&blocks, 64, never); started != 64 || err != nil {
			t.Fatalf("started %d: %v", started, err)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for 64 writes", allocations)
	}
	testkit.Must(t, w.tearDown(t.Context()))
}
