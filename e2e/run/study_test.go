//go:build acceptance || gpu

package run_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// study is one of the examples, with the one that makes its data. Each is a script and its options.
type study struct {
	maker, job string
	writeRate  float64 // of the storage, in bytes a second
}

// follow runs the example on slow storage, does as the advice says until none is left, and returns each run's report.
func (s study) follow(t *testing.T, open time.Duration) (runs []diagnose.Result) {
	storage, bin := t.TempDir(), t.TempDir()
	testkit.Must(t, os.Symlink(testkit.Binary(), filepath.Join(bin, "gpufeed")))
	example := func(script string, args ...string) error {
		cmd := testkit.LongCommand(t, testkit.Python(), append([]string{testkit.Repo("examples", script)}, args...)...)
		cmd.Dir, cmd.Env = storage, append(cmd.Env, "PATH="+bin+":"+os.Getenv("PATH"), "HF_HUB_OFFLINE=1")
		cmd.Stdout = t.Output()
		cmd.Stderr = cmd.Stdout
		return cmd.Run()
	}
	maker, job := strings.Fields(s.maker), strings.Fields(s.job)
	testkit.Must(t, example(maker[0], append(maker[1:], "data")...))
	faults := delay(slowfs.Open, open)
	faults.WriteRate, faults.Cached = s.writeRate, true
	slow := slowfs.Temp(t, storage, faults).Dir
	// It fails when advice is left that no option follows. The caller judges what is left.
	_ = example("follow.py", append([]string{"runs", testkit.Repo("examples", job[0]), slow + "/data", "--checkpoint", slow + "/model"}, job[1:]...)...)
	keep(t, filepath.Join(storage, "runs"))
	for _, dir := range must(filepath.Glob(filepath.Join(storage, "runs", "*"))) {
		runs = append(runs, reportOf(t, dir))
	}
	return runs
}

// keep copies recordings to $GPUFEED_KEEP, if that is set, to become fixtures.
func keep(t *testing.T, dir string) {
	if kept := os.Getenv("GPUFEED_KEEP"); kept != "" {
		testkit.Must(t, os.CopyFS(filepath.Join(kept, t.Name()), os.DirFS(dir)))
	}
}
