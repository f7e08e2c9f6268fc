//go:build gpu

package run_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func onGPU(args ...string) []string { return job("on_gpu.py", args...) }

func wallAlone(t testing.TB, command []string) float64 {
	return ownTiming(t, testkit.Finish(t, testkit.Command(t, command[0], command[1:]...)).Want(t, 0).Stdout).Wall
}

// profileGPU also keeps the recording under $GPUFEED_KEEP, to become a fixture.
func profileGPU(t *testing.T, verdict string, args ...string) profiled {
	p := profile(t, onGPU(args...)...)
	t.Log(p.output.Stderr)
	if keep := os.Getenv("GPUFEED_KEEP"); keep != "" {
		testkit.Must(t, os.CopyFS(filepath.Join(keep, t.Name()), os.DirFS(p.dir)))
	}
	if p.Verdict != verdict || p.MeasuredOn != "gpu" || p.GPU.Util == nil {
		t.Fatalf("want %s, measured on the GPU, with its counters", verdict)
	}
	return p
}

func TestGPUHiddenWaitsAreNoLoss(t *testing.T) {
	for name, args := range map[string][]string{
		"asynchronous": {"loader", "--pinned"}, "graph": {"loader", "--pinned", "--graph"}, "prefetcher": {"prefetcher", "--pinned", "--megabytes", "256"},
	} {
		t.Run(name, func(t *testing.T) {
			if p := profileGPU(t, "none", append(args, "--load", "0.025")...); *p.HostWaitRatio < 0.3 {
				t.Errorf("the host waited only %.2f, so nothing was hidden", *p.HostWaitRatio)
			}
		})
	}
}

func TestGPULossMatchesTheSlowdown(t *testing.T) {
	resident := wallAlone(t, onGPU("resident"))
	for name, c := range map[string]struct {
		verdict string
		args    []string
	}{
		"partly hidden": {"other", []string{"--load", "0.08", "--pinned"}},
		"synchronous":   {"other", []string{"--load", "0.025", "--pinned", "--sync"}},
		"workers":       {"other", []string{"--load", "0.2", "--pinned", "--sync", "--workers", "2"}},
		"pageable":      {"host-to-device", []string{"--megabytes", "256"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := profileGPU(t, c.verdict, append(c.args, "loader")...)
			wall := ownTiming(t, p.output.Stdout).Wall
			t.Logf("lost %.3f against %.3f; predicted %.2fx against %.2fx", *p.LostRatio, 1-resident/wall, p.Speedup, wall/resident)
			if math.Abs(*p.LostRatio-(1-resident/wall)) > 0.03 || math.Abs(p.Speedup*resident/wall-1) > 0.15 {
				t.Fail()
			}
		})
	}
}

// BenchmarkGPUOverhead alternates a job of 20 ms steps and 8 workers, alone and profiled.
func BenchmarkGPUOverhead(b *testing.B) {
	command := onGPU("loader", "--step", "0.02", "--workers", "8", "--pinned", "--sync", "--steps", "400")
	var overheads []float64
	for b.Loop() {
		alone := wallAlone(b, command)
		overheads = append(overheads, 100*(ownTiming(b, profile(b, command...).output.Stdout).Wall/alone-1))
	}
	slices.Sort(overheads)
	b.Log(overheads)
	b.ReportMetric(overheads[len(overheads)/2], "%overhead")
}
