//go:build acceptance

package run_test

import (
	"math"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// The ranks take turns to be slow, so the job loses twice what either does.
func TestEachStepLosesWhatItsSlowestRankLoses(t *testing.T) {
	t.Run("one node", func(t *testing.T) {
		expect(t, profile(t, torchrun("0.06,0", "0,0.06")...), "other", "")
	})
	t.Run("a gpufeed for each rank", func(t *testing.T) {
		p, command := profiled{dir: t.TempDir()}, torchrun("0.06,0", "0,0.06")
		at := len(command) - 3
		inner := append([]string{"--no-python", testkit.Binary(), "run", "-o", p.dir, "--", testkit.Python()}, command[at:]...)
		p.output = testkit.Finish(t, testkit.Command(t, command[0], append(command[1:at:at], inner...)...)).Want(t, 0)
		p.Result = reportOf(t, p.dir)
		expect(t, p, "other", "")
	})
}

func TestASignalToTheWholeGroupArrivesOnce(t *testing.T) {
	l := start(t, t.TempDir())
	for name, signal := range map[string]syscall.Signal{"SIGINT": syscall.SIGINT, "SIGTERM": syscall.SIGTERM, "SIGUSR1": syscall.SIGUSR1} {
		testkit.Must(t, syscall.Kill(-l.cmd.Process.Pid, signal))
		l.expect(name)
		time.Sleep(time.Second)
		l.do("1")
	}
	l.finish()
}

// Slurm signals a step's processes one by one, so the job can be dead before gpufeed has its turn.
func TestASignalThatComesJustAfterTheJobsEndCostsNoReport(t *testing.T) {
	cmd := under(t, t.TempDir(), "sh", "-c", `(while kill -0 $$; do :; done; sleep 0.1; kill $PPID) 2>/dev/null & exit 7`)
	cmd.Env = append(cmd.Env, "SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2") // it waits for the other task
	if got := testkit.Finish(t, cmd).Want(t, 7); !strings.Contains(got.Stderr, "For the timeline") {
		t.Error(got.Stderr)
	}
}

func TestAKilledRecordingIsShortByUnderTwoSeconds(t *testing.T) {
	l := start(t, t.TempDir())
	l.leftovers()
	time.Sleep(3400 * time.Millisecond)
	testkit.Must(t, l.cmd.Process.Kill())
	killed := recording.Seconds(time.Now())
	if short := killed - must(recording.Open(l.dir)).Parts[0].Total().Last; math.Abs(short) > 2 {
		t.Errorf("short by %.1f s", short)
	}
}

func TestAHungRecordingFolderHoldsNothingUp(t *testing.T) {
	m := slowfs.Temp(t, t.TempDir(), slowfs.Faults{})
	m.Freeze()
	l := start(t, m.Dir)
	// gpufeed reports after 5 s, but the kernel lets no process go while it has a call inside FUSE.
	defer time.AfterFunc(10*time.Second, m.Thaw).Stop()
	if stderr := l.finish(); !strings.Contains(stderr, "has not answered") || !strings.Contains(stderr, "3 batches") {
		t.Error(stderr)
	}
}

// Predicted gains are only logged: a CPU that stands in for the GPU changes speed with what runs beside it.
func TestFollowingTheAdviceFeedsTheJob(t *testing.T) {
	for name, c := range map[string]struct {
		study
		left float64
	}{
		"vision": {study{"make_images.py --count 2000", "train_images.py --steps 60 --save-every 25", 1e6}, 0.05},
		// Trainer always saves at the end, which is a tenth of so short a run.
		"language": {study{"make_texts.py --count 2000", "train_language.py --steps 100 --save-every 50", 16e6}, 0.15},
	} {
		t.Run(name, func(t *testing.T) {
			runs := c.follow(t, 10*time.Millisecond)
			if first, last := runs[0], runs[len(runs)-1]; *first.LostRatio < 0.5 || *last.LostRatio > c.left {
				t.Errorf("the loss went from %.2f to %.2f", *first.LostRatio, *last.LostRatio)
			}
		})
	}
}
