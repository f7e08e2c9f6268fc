//go:build acceptance

package bench_test

import (
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestAKnownRateIsMeasuredWithin3Percent(t *testing.T) {
	for role, faults := range map[string]slowfs.Faults{
		"role: dataset, workers: 4":        {ReadRate: 20e6},
		"role: io, writes: 100%, depth: 4": {WriteRate: 20e6},
	} {
		m, _ := mount(t, faults)
		got := bench(t, oneRole(t, role), m.Dir, "--size", "16MiB", "--for", "4s").Phases[0].Roles[0].BytesPerSecond
		if math.Abs(got/20e6-1) > 0.03 {
			t.Errorf("%s measured %.0f bytes a second", role, got)
		}
	}
}

func TestAOneSecondFreezeShowsInP99(t *testing.T) {
	var reads atomic.Int32
	m, _ := mount(t, slowfs.Faults{})
	m.Set(slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Read && reads.Add(1) == 1000 {
			m.Freeze()
			time.AfterFunc(time.Second, m.Thaw)
		}
		return 0
	}})
	role := bench(t, oneRole(t, "role: dataset, block: 4KiB, rate: 500"), m.Dir, "--size", "8MiB", "--for", "5s").Phases[0].Roles[0]
	if role.Latency.P99 < 0.85 || role.Latency.P50 > 0.1 || math.Abs(role.IOPS/500-1) > 0.03 || len(role.Pauses) != 1 || math.Abs(role.Pauses[0].Start-2) > 0.3 {
		t.Errorf("%.0f IOPS, latency %+v, pauses %+v", role.IOPS, role.Latency, role.Pauses)
	}
}

func TestAPaceThatCannotBeKeptIsNotHidden(t *testing.T) {
	m, _ := mount(t, slowfs.Faults{ReadRate: 100 * 4096})
	role := bench(t, oneRole(t, "role: dataset, block: 4KiB, depth: 1, rate: 1000"), m.Dir, "--size", "1MiB", "--for", "2s").Phases[0].Roles[0]
	if due := role.Ops + role.Pace.Missed; due < 1950 || due > 2000 || role.Ops > 230 || role.Latency.P50 < 0.8 {
		t.Errorf("%d done, %d missed, latency %+v", role.Ops, role.Pace.Missed, role.Latency)
	}
}

func TestMixedShowsCheckpointsStarvingReads(t *testing.T) {
	m, _ := mount(t, slowfs.Faults{SharedRate: 200e6})
	r := bench(t, "mixed", m.Dir, "--size", "64MiB", "--for", "4s")
	reader := r.Phases[1].Roles[0]
	if *reader.KeptInBursts > 0.5 || reader.OutsideBursts.BytesPerSecond < 150e6 || reader.InsideBursts.Latency.P95 < 2*reader.OutsideBursts.Latency.P95 {
		t.Errorf("%s\noutside bursts: %.0f bytes a second, %+v", r.Summary, reader.OutsideBursts.BytesPerSecond, reader.OutsideBursts.Latency)
	}
	testkit.WantText(t, r.Summary, "While checkpoints are written, reads keep")
}

func TestSearchFindsHowManyGPUsAKnownRateFeeds(t *testing.T) {
	m, _ := mount(t, slowfs.Faults{ReadRate: 51e6})
	scenario := file(t, "t.yaml", "train: {compute: 50ms, sample_size: 250KB, batch: 2, readers: 2}") // 10 MB/s each
	if r := bench(t, scenario, m.Dir, "--size", "16MB", "--for", "2s"); *r.Train.GPUsFed != 5 || r.Train.AtLeast {
		t.Error(r.Summary)
	}
}

func TestCheckpointStallsCountAgainstUtilisation(t *testing.T) {
	m, _ := mount(t, slowfs.Faults{WriteRate: 20e6})
	scenario := file(t, "t.yaml", "train: {compute: 20ms, sample_size: 4KiB, readers: 1, gpus: 2, checkpoint_size: 600MB, checkpoint_every: 1m}")
	s := bench(t, scenario, m.Dir, "--size", "1MiB", "--for", "3s").Phases[0].Steps
	if math.Abs(s.Utilisation-0.5) > 0.04 || s.WithoutCheckpoints < 0.95 {
		t.Errorf("a minute's stall each minute gave %+v", s)
	}
}

func TestLikePredictsARealJobWithin5Points(t *testing.T) {
	m, recording := slowfs.Temp(t, samples(t), slowfs.Faults{}), t.TempDir()
	job := trainingJob(m.Dir, "--steps=130", "--compute=0.03")
	testkit.Gpufeed(t, append([]string{"run", "-o", recording, "--"}, job...)...).Want(t, 0)
	m.Set(slowfs.Faults{ReadRate: 4e6})
	var actual struct{ Utilisation float64 }
	testkit.Finish(t, testkit.Command(t, job[0], job[1:]...)).Want(t, 0).JSON(t, &actual)
	var r result.Result
	testkit.Finish(t, command(t, "train", m.Dir, "--like", recording, "--for", "4s")).Want(t, 0).JSON(t, &r)
	if math.Abs(r.Train.Utilisation-actual.Utilisation) > 0.05 || actual.Utilisation > 0.8 {
		t.Errorf("predicted %.3f; the job got %.3f", r.Train.Utilisation, actual.Utilisation)
	}
}

func TestARealJobLosesThroughputToCheckpoints(t *testing.T) {
	m := slowfs.Temp(t, samples(t), slowfs.Faults{SharedRate: 100e6})
	var r result.Result
	args := append([]string{"--size", "32MiB", "--"}, trainingJob(m.Dir, "--steps=30")...)
	testkit.Finish(t, command(t, "mixed", m.Dir, args...)).Want(t, 0).JSON(t, &r)
	if *r.Job.Retained > 0.6 || r.Job.Loaded.LostRatio < 0.3 {
		t.Errorf("quiet %+v, loaded %+v beside %.0f bytes a second", r.Job.Quiet, r.Job.Loaded, r.Phases[0].Roles[0].BytesPerSecond)
	}
}

func TestInterruptOnFrozenStorageStillReports(t *testing.T) {
	var reads atomic.Int32
	m, _ := mount(t, slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Read {
			reads.Add(1)
		}
		return 0
	}})
	saved := t.TempDir() + "/partial.json"
	run := start(t, command(t, oneRole(t, "role: dataset, engine: pread"), m.Dir, "--size", "1MiB", "--for", "1h", "-o", saved))
	testkit.Eventually(t, "reads", func() bool { return reads.Load() > 10 })
	m.Freeze()
	time.Sleep(time.Second)
	testkit.Must(t, run.Process.Signal(os.Interrupt))
	testkit.Eventually(t, "the partial result", func() bool {
		_, err := os.Stat(saved)
		return err == nil
	})
	m.Thaw()
	r := run.wait(t, 1)
	if pauses := r.Phases[0].Roles[0].Pauses; len(pauses) != 1 || !pauses[0].Unfinished {
		t.Errorf("pauses: %+v", pauses)
	}
	testkit.WantText(t, r.Error, "not answering")
	bench(t, oneRole(t, "role: io, size: 1MiB, passes: 1"), m.Dir) // which clears what is left
}
