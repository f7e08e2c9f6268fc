//go:build acceptance

package run_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// Each example starts on loose files and blocking checkpoints behind slow storage.
func TestFollowingTheAdviceFeedsTheJob(t *testing.T) {
	for name, c := range map[string]struct {
		maker, script string
		options       []string
		faults        slowfs.Faults
	}{
		"vision":   {"make_images.py", "train_images.py", []string{"--steps", "60", "--save-every", "25"}, slowfs.Faults{WriteRate: 1e6}},
		"language": {"make_texts.py", "train_language.py", []string{"--steps", "100", "--save-every", "50"}, slowfs.Faults{WriteRate: 16e6}},
	} {
		t.Run(name, func(t *testing.T) {
			storage, bin := t.TempDir(), t.TempDir()
			testkit.Must(t, os.Symlink(testkit.Binary(), filepath.Join(bin, "gpufeed")))
			example := func(script string, args ...string) testkit.Result {
				cmd := testkit.Command(t, testkit.Python(), append([]string{testkit.Repo("examples", script)}, args...)...)
				cmd.Dir, cmd.Env = storage, append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"), "HF_HUB_OFFLINE=1")
				return testkit.Finish(t, cmd).Want(t, 0)
			}
			example(c.maker, "data", "--count", "2000")
			c.faults.Delay[slowfs.Open], c.faults.Cached = 10*time.Millisecond, true
			slow := slowfs.Temp(t, storage, c.faults).Dir
			r := example("follow.py", append([]string{"runs", testkit.Repo("examples", c.script), slow + "/data", "--checkpoint", slow + "/model"}, c.options...)...)
			t.Log(r.Stderr, r.Stdout)
			if first := reportOf(t, filepath.Join(storage, "runs", "0")); *first.LostRatio < 0.5 {
				t.Errorf("only %.2f was lost to begin with", *first.LostRatio)
			}
			for _, gains := range regexp.MustCompile(`([\d.]+)x +([\d.]+)x`).FindAllStringSubmatch(r.Stdout, -1) {
				if math.Abs(must(strconv.ParseFloat(gains[1], 64))/must(strconv.ParseFloat(gains[2], 64))-1) > 0.15 {
					t.Errorf("predicted %sx, measured %sx", gains[1], gains[2])
				}
			}
		})
	}
}
