package run_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// asTask runs three batches as one pod of an Indexed Job of three, and then exits with a code.
func asTask(t *testing.T, dir string, index, code int) testkit.Result {
	cmd := under(t, dir, testkit.Python(), "-c", fmt.Sprintf("import gpufeed; list(gpufeed.loader(range(3))); exit(%d)", code))
	cmd.Env = append(cmd.Env, "WORLD_SIZE=3", fmt.Sprint("JOB_COMPLETION_INDEX=", index), fmt.Sprint("GPUFEED_NODE=node", index))
	return testkit.Finish(t, cmd)
}

func TestTaskZeroAloneReportsOnAllTasks(t *testing.T) {
	dir := t.TempDir()
	var others errgroup.Group
	for index := 1; index < 3; index++ {
		others.Go(func() error {
			if r := asTask(t, dir, index, index); r.Stderr != "" || r.Code != index {
				return fmt.Errorf("task %d: %+v", index, r)
			}
			return nil
		})
	}
	testkit.Must(t, others.Wait())
	if stderr := asTask(t, dir, 0, 0).Want(t, 0).Stderr; !strings.Contains(stderr, "on 3 ranks and 3 hosts") {
		t.Error(stderr)
	}
}

func TestTaskZeroNamesTheTasksThatItCannotSee(t *testing.T) {
	dir := t.TempDir()
	header := `{"format":"gpufeed-recording","version":1,"host":"node1","started":1,"task":1,"tasks":3}` + "\n"
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "task1-19700101T000001.000-node1-1.gpufeed.jsonl"), []byte(header), 0o644))
	testkit.WantText(t, asTask(t, dir, 0, 7).Want(t, 7).Stderr, "The end of task 1,", "Nothing of task 2 is in")
}
