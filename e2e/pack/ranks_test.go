package pack_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// ranks prepares the processes that a launcher would start.
func ranks(t *testing.T, size int, args ...string) (cmds []*exec.Cmd) {
	for rank := range size {
		cmd := testkit.Command(t, testkit.Binary(), append([]string{"pack", "--wait", testkit.Patience.String()}, args...)...)
		cmd.Env = append(cmd.Env, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size), fmt.Sprint("LOCAL_WORLD_SIZE=", size))
		cmds = append(cmds, cmd)
	}
	return cmds
}

func finishAll(t *testing.T, cmds []*exec.Cmd) []testkit.Result {
	results := make([]testkit.Result, len(cmds))
	var all sync.WaitGroup
	for i, cmd := range cmds {
		all.Go(func() { results[i] = testkit.Finish(t, cmd) })
	}
	all.Wait()
	return results
}

// launch wants every rank to exit with code, and returns what rank 0 alone printed.
func launch(t *testing.T, code int, cmds []*exec.Cmd) string {
	t.Helper()
	results := finishAll(t, cmds)
	for rank, result := range results {
		if result.Want(t, code); rank > 0 && result.Stdout+result.Stderr != "" {
			t.Errorf("rank %d printed %+v", rank, result)
		}
	}
	return results[0].Stdout + results[0].Stderr
}

// inFolders gives each rank a folder of its own to start in, as if each had its own disk.
func inFolders(cmds []*exec.Cmd, folders ...string) []*exec.Cmd {
	for i, cmd := range cmds {
		cmd.Args, cmd.Path = append([]string{"sh", "-c", `cd "$0" && exec "$@"`, folders[i]}, cmd.Args...), "/bin/sh"
	}
	return cmds
}

func TestRanksShareAPack(t *testing.T) {
	src, alone, dir := photos(t, 400), t.TempDir(), filepath.Join(t.TempDir(), "new", "packed")
	testkit.Gpufeed(t, "pack", src, alone, "--to", "webdataset").Want(t, 0)
	testkit.WantText(t, launch(t, 0, ranks(t, 3, src, dir, "--to", "webdataset", "--dry-run")), "Would pack 400")
	if _, err := os.Stat(filepath.Dir(dir)); err == nil {
		t.Error("a dry run made a folder")
	}
	testkit.WantText(t, launch(t, 0, ranks(t, 3, src, dir, "--to", "webdataset")), "Packed 400 samples", "by 3 ranks")
	wantSameTree(t, dir, alone)
	testkit.WantText(t, launch(t, 1, ranks(t, 3, src, dir, "--to", "webdataset")), "already holds a finished pack")
	wantSameTree(t, dir, alone)

	// mpirun gives standard input to rank 0 only.
	list, _ := filepath.Glob(filepath.Join(src, "*", "*"))
	cmds := ranks(t, 2, "-", t.TempDir(), "--to", "arrow")
	cmds[0].Stdin = strings.NewReader(strings.Join(list, "\n"))
	testkit.WantText(t, launch(t, 0, cmds), "Packed 400 samples")
}

func TestARankThatDiesIsNamed(t *testing.T) {
	src, alone := photos(t, 400), t.TempDir()
	testkit.Gpufeed(t, "pack", src, alone, "--to", "webdataset").Want(t, 0)
	for victim, witness := range []int{1, 0} {
		mount, dir := slowfs.Temp(t, src, slowfs.Faults{}), t.TempDir()
		cmds, folders := ranks(t, 2, ".", dir, "--to", "webdataset"), []string{src, src}
		folders[victim] = mount.Dir
		pidFile := filepath.Join(t.TempDir(), "pid")
		inFolders(cmds, folders...)[victim].Args[2] = "echo $$ >'" + pidFile + "' && " + cmds[victim].Args[2]
		kill := sync.OnceFunc(func() {
			var pid int
			text, _ := os.ReadFile(pidFile)
			if _, err := fmt.Sscan(string(text), &pid); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		})
		mount.Set(slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
			if op == slowfs.Read {
				kill()
			}
			return 0
		}})
		testkit.WantText(t, finishAll(t, cmds)[witness].Want(t, 1).Stderr, fmt.Sprintf("rank %d on", victim), "died", "not finished")
		if shards, _ := filepath.Glob(filepath.Join(dir, "*.tar")); len(shards) > 0 || testkit.Gpufeed(t, "verify", dir).Code == 0 {
			t.Errorf("the pack looks complete: %v", shards)
		}
		launch(t, 0, ranks(t, 3, src, dir, "--to", "webdataset"))
		wantSameTree(t, dir, alone)
	}
}

func TestARankThatNeverArrivesIsNamed(t *testing.T) {
	dir := t.TempDir()
	cmds := ranks(t, 2, photos(t, 4), dir, "--to", "arrow", "--wait", "1s")
	testkit.WantText(t, launch(t, 1, cmds[:1]), "rank 1 did not arrive", "not finished")
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v", left)
	}
}

func TestRanksThatSeeDifferentSourcesAreTold(t *testing.T) {
	source := func(files map[string]string) string {
		dir := testkit.Tree(t, files)
		for name := range files {
			testkit.Must(t, os.Chtimes(filepath.Join(dir, name), time.Time{}, time.Unix(1, 0)))
		}
		return dir
	}
	first := source(map[string]string{"a/1.jpg": "x", "a/2.jpg": "x"})
	for want, files := range map[string]map[string]string{
		"a/2.jpg on rank 0: 1 byte": {"a/1.jpg": "x"},
		"2 bytes":                   {"a/1.jpg": "x", "a/2.jpg": "xx"},
		"3 names":                   {"a/1.jpg": "x", "a/2.jpg": "x", "a/3.jpg": "x"},
	} {
		cmds := inFolders(ranks(t, 2, ".", t.TempDir(), "--to", "arrow", "--skip-errors"), first, source(files))
		testkit.WantText(t, launch(t, 1, cmds), "the ranks see different sources", "on rank 1", want)
	}
	cmds := ranks(t, 2, first, t.TempDir(), "--to", "arrow")
	cmds[1].Args = append(cmds[1].Args, "--seed", "1")
	testkit.WantText(t, launch(t, 1, cmds), "rank 1 on", "same command")
}
