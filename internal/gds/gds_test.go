package gds_test

import (
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/gds"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestCountersGiveAPath(t *testing.T) {
	for name, c := range map[string]struct {
		counters gds.Counters
		want     gds.Path
	}{
		"nothing counted":           {gds.Counters{}, gds.NotObserved},
		"nvidia-fs":                 {gds.Counters{Total: 4, NVFS: 4}, gds.Direct},
		"both routes":               {gds.Counters{Total: 4, NVFS: 1, P2PDMA: 3}, gds.Direct},
		"posix":                     {gds.Counters{Total: 4, POSIX: 4}, gds.Compat},
		"one fallback":              {gds.Counters{Total: 1000, NVFS: 999, POSIX: 1}, gds.Mixed},
		"no route named":            {gds.Counters{Total: 4}, gds.Unknown},
		"some with no route named":  {gds.Counters{Total: 4, NVFS: 3}, gds.Unknown},
		"before routes were named":  {gds.Counters{Total: 4, Legacy: true}, gds.Direct},
		"only errors":               {gds.Counters{Total: 4, Errors: 4, Legacy: true}, gds.Failed},
		"direct with errors":        {gds.Counters{Total: 4, NVFS: 3, Errors: 1}, gds.Mixed},
		"host buffer":               {gds.Counters{Total: 4, NVFS: 4, HostMemory: true}, gds.Compat},
		"bytes with no operations":  {gds.Counters{Bytes: 1 << 20}, gds.Unknown},
		"more posix than the total": {gds.Counters{Total: 1, POSIX: 4, Legacy: true}, gds.Compat},
	} {
		if got := c.counters.Path(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestBytesAreGivenOnlyWhenOnePathTookThem(t *testing.T) {
	if got := (gds.Counters{Total: 2, POSIX: 2, Bytes: 9}).Tally().Compat.Bytes; got != 9 {
		t.Errorf("compat bytes = %d, want 9", got)
	}
	mixed := gds.Counters{Total: 2, POSIX: 1, NVFS: 1, Bytes: 9}.Tally()
	if mixed.Direct.Bytes != 0 || mixed.Compat.Bytes != 0 {
		t.Errorf("bytes were split with no evidence: %+v", mixed)
	}
}

func TestSinceIgnoresEarlierWorkAndSurvivesAReset(t *testing.T) {
	before := gds.Counters{Total: 10, POSIX: 10}
	if got := (gds.Counters{Total: 15, POSIX: 10, NVFS: 5}).Since(before).Path(); got != gds.Direct {
		t.Errorf("new work is %s, want direct", got)
	}
	if got := (gds.Counters{Total: 12, POSIX: 2, NVFS: 10}).Since(before).Path(); got != gds.Mixed {
		t.Errorf("after a reset: %s, want mixed", got)
	}
}

func TestDirectNeedsPositiveEvidenceAndNothingAgainst(t *testing.T) {
	count := rapid.OneOf(rapid.Just(uint64(0)), rapid.Uint64Range(0, 5), rapid.Uint64())
	rapid.Check(t, func(t *rapid.T) {
		c := gds.Counters{
			Total: count.Draw(t, "total"), P2PDMA: count.Draw(t, "p2pdma"), NVFS: count.Draw(t, "nvfs"),
			POSIX: count.Draw(t, "posix"), Errors: count.Draw(t, "errors"), Bytes: count.Draw(t, "bytes"),
			Legacy: rapid.Bool().Draw(t, "legacy"), HostMemory: rapid.Bool().Draw(t, "host"),
		}
		positive := c.NVFS > 0 || c.P2PDMA > 0 || c.Legacy && c.Total > 0
		against := c.POSIX > 0 || c.Errors > 0 || c.HostMemory
		if c.Path() == gds.Direct && (!positive || against) {
			t.Fatalf("%+v was judged direct", c)
		}
	})
}

func TestVersionsCompareByNumber(t *testing.T) {
	if !gds.Version("1.9.1").Before("1.13") || !gds.Version("6.2.0-39-generic").AtLeast("6.2") {
		t.Error("versions were compared as text")
	}
	if gds.Version("").Before("1") || gds.Version("").AtLeast("0") {
		t.Error("an unknown version was ordered")
	}
}
