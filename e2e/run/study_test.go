//go:build acceptance

package run_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// Each example starts on loose files and blocking checkpoints behind slow storage. Predicted
// gains are only logged: a CPU that stands in for the GPU changes speed with what runs beside it.
func TestFollowingTheAdviceFeedsTheJob(t *testing.T) {
	for name, c := range map[string]struct {
		maker, script string
		options       []string
		faults        slowfs.Faults
		left          float64
	}{
		"vision": {"make_images.py", "train_images.py", []string{"--steps", "60", "--save-every", "25"}, slowfs.Faults{WriteRate: 1e6}, 0.05},
		// Trainer always saves at the end, which is a tenth of so short a run.
		"language": {"make_texts.py", "train_language.py", []string{"--steps", "100", "--save-every", "50"}, slowfs.Faults{WriteRate: 16e6}, 0.15},
	} {
		t.Run(name, func(t *testing.T) {
			storage, bin := t.TempDir(), t.TempDir()
			testkit.Must(t, os.Symlink(testkit.Binary(), filepath.Join(bin, "gpufeed")))
			example := func(script string, args ...string) testkit.Result {
				cmd := testkit.Command(t, testkit.Python(), append([]string{testkit.Repo("examples", script)}, args...)...)
				cmd.Dir, cmd.Env = storage, append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"), "HF_HUB_OFFLINE=1")
				return testkit.Finish(t, cmd)
			}
			example(c.maker, "data", "--count", "2000").Want(t, 0)
			c.faults.Delay[slowfs.Open], c.faults.Cached = 10*time.Millisecond, true
			slow := slowfs.Temp(t, storage, c.faults).Dir
			r := example("follow.py", append([]string{"runs", testkit.Repo("examples", c.script), slow + "/data", "--checkpoint", slow + "/model"}, c.options...)...)
			t.Log(r.Stderr, r.Stdout)
			runs := must(filepath.Glob(filepath.Join(storage, "runs", "*")))
			if first, last := reportOf(t, runs[0]), reportOf(t, runs[len(runs)-1]); *first.LostRatio < 0.5 || *last.LostRatio > c.left {
				t.Errorf("the loss went from %.2f to %.2f", *first.LostRatio, *last.LostRatio)
			}
		})
	}
}
