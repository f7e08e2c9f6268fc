//go:build gpu

package run_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func onGPU(args ...string) []string { return job("on_gpu.py", args...) }

func alone(t testing.TB, command []string) timing {
	return ownTiming(t, testkit.Finish(t, testkit.Command(t, command[0], command[1:]...)).Want(t, 0).Stdout)
}

func profileGPU(t *testing.T, verdict string, args ...string) profiled {
	p := profile(t, onGPU(args...)...)
	t.Log(p.output.Stderr)
	keep(t, p.dir)
	if p.Verdict != verdict || p.MeasuredOn != "gpu" || p.GPU.Util == nil {
		t.Fatalf("want %s, measured on the GPU, with its counters", verdict)
	}
	testkit.WantText(t, p.output.Stderr, p.Answer) // run closes with report's answer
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
	resident := alone(t, onGPU("resident")).Wall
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

// JAX gives no CUDA events, so the GPU's counters tell a hidden wait from a loss.
func TestGPUJAXLosesOnlyWhatIsNotHidden(t *testing.T) {
	for name, c := range map[string]struct {
		verdict string
		args    []string
	}{
		"hidden":        {"none", []string{"--load", "0.025"}},
		"partly hidden": {"other", []string{"--load", "0.08"}},
		"synchronous":   {"other", []string{"--load", "0.025", "--sync"}},
		"bursts":        {"other", []string{"--load", "0.2", "--every", "30", "--sync", "--steps", "450"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := profile(t, job("jax_on_gpu.py", c.args...)...)
			own := ownTiming(t, p.output.Stdout).LostRatio
			t.Logf("%s\nlost %.3f against %.3f; the host waited %.3f", p.output.Stderr, *p.LostRatio, own, *p.HostWaitRatio)
			if keep(t, p.dir); p.Verdict != c.verdict || !p.Bounded || math.Abs(*p.LostRatio-own) > 0.05 {
				t.Fail()
			}
		})
	}
}

// The job's start-up, in which the GPU is idle too, must not count.
func TestGPUIdleTimeThatIsNotDataIsNamed(t *testing.T) {
	p := profileGPU(t, "none", "loader", "--pinned", "--sync", "--python", "0.05", "--steps", "80")
	if math.Abs(*p.GPU.Util-0.5) > 0.07 || !strings.Contains(p.Answer, "data is not why") {
		t.Errorf("GPU_UTIL is %.2f, and the answer: %s", *p.GPU.Util, p.Answer)
	}
}

func TestGPUCompiledJobIsUnchanged(t *testing.T) {
	command := job("compiled_on_gpu.py")
	bare := testkit.Finish(t, testkit.Command(t, command[0], command[1:]...)).Want(t, 0)
	p := profile(t, command...)
	if t.Log(p.output.Stdout, p.output.Stderr); p.output.Stdout != bare.Stdout || p.Steps != 40 || p.MeasuredOn != "gpu" {
		t.Errorf("alone it printed %s", bare.Stdout)
	}
}

// Each example starts on loose files and blocking checkpoints, behind storage that takes 4 ms an open.
func TestGPUFollowingTheAdvice(t *testing.T) {
	for name, s := range map[string]study{
		"vision":   {"make_images.py --count 10400", "train_images.py --steps 160 --save-every 80 --workers 4", 200e6},
		"fashion":  {"make_images.py --count 10400 --fashion-mnist", "train_images.py --steps 160 --save-every 80 --workers 4", 200e6},
		"language": {"make_texts.py --count 5200", "train_language.py --steps 160 --save-every 80", 400e6},
	} {
		t.Run(name, func(t *testing.T) {
			runs := s.follow(t, 4*time.Millisecond)
			if first, last := runs[0], runs[len(runs)-1]; *first.LostRatio < 0.5 || last.Verdict != "none" {
				t.Errorf("the loss went from %.2f to %.2f", *first.LostRatio, *last.LostRatio)
			}
			for i, before := range runs[:len(runs)-1] {
				if gain := runs[i+1].BatchRate() / before.BatchRate(); math.Abs(before.Speedup/gain-1) > 0.15 {
					t.Errorf("%s: predicted %.2fx, measured %.2fx", before.Verdict, before.Speedup, gain)
				}
			}
		})
	}
}

// BenchmarkGPUOverhead alternates a job of 20 ms steps and 8 workers, alone and profiled.
func BenchmarkGPUOverhead(b *testing.B) {
	command := onGPU("loader", "--step", "0.02", "--workers", "8", "--pinned", "--sync", "--steps", "250")
	var overheads []float64
	for b.Loop() {
		bare := alone(b, command).Step
		under := ownTiming(b, profile(b, command...).output.Stdout).Step
		fmt.Printf("a step takes %.3f ms alone, and %.3f ms profiled\n", 1e3*bare, 1e3*under) // at once: a benchmark's log is lost if it is cut short
		overheads = append(overheads, 100*(under/bare-1))
	}
	slices.Sort(overheads)
	b.ReportMetric(overheads[len(overheads)/2], "%overhead")
}
