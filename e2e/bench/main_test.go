// Package bench_test drives gpufeed bench on real folders and on FUSE mounts with planted faults.
//
// The untagged tests give roles a number of passes instead of a time, so what
// they count does not depend on the machine's speed.
package bench_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// file saves a scenario or a job and returns its path.
func file(t testing.TB, name, content string) string {
	return filepath.Join(testkit.Tree(t, map[string]string{name: content}), name)
}

// oneRole is a scenario of a single role.
func oneRole(t testing.TB, fields string) string { return file(t, "one.yaml", "roles: [{"+fields+"}]") }

func command(t testing.TB, scenario, dir string, args ...string) *exec.Cmd {
	return testkit.Command(t, testkit.Binary(), append([]string{"bench", scenario, "--dir", dir, "--format", "json"}, args...)...)
}

// finish runs a benchmark that must exit with code and leave dir empty.
func finish(t testing.TB, cmd *exec.Cmd, dir string, code int) (r result.Result) {
	t.Helper()
	testkit.Finish(t, cmd).Want(t, code).JSON(t, &r)
	wantEmpty(t, dir)
	return r
}

func bench(t testing.TB, scenario, dir string, args ...string) result.Result {
	t.Helper()
	return finish(t, command(t, scenario, dir, args...), dir, 0)
}

// names lists a folder from another process, which is safe on this process's own FUSE mounts.
func names(t testing.TB, dir string) []string {
	return strings.Fields(testkit.Finish(t, testkit.Command(t, "ls", "-A", dir)).Want(t, 0).Stdout)
}

func wantEmpty(t testing.TB, dir string) {
	t.Helper()
	if left := names(t, dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func mount(t testing.TB, faults slowfs.Faults) (m *slowfs.Mount, source string) {
	source = t.TempDir()
	return slowfs.Temp(t, source, faults), source
}

// started is a benchmark running in the background.
type started struct {
	*exec.Cmd
	stdout bytes.Buffer
}

func start(t testing.TB, cmd *exec.Cmd) *started {
	s := &started{Cmd: cmd}
	cmd.Stdout, cmd.Stderr = &s.stdout, os.Stderr
	testkit.Must(t, cmd.Start())
	return s
}

func (s *started) wait(t testing.TB, code int) (r result.Result) {
	t.Helper()
	_ = s.Wait() // the exit code is checked below
	testkit.Result{Stdout: s.stdout.String(), Code: s.ProcessState.ExitCode()}.Want(t, code).JSON(t, &r)
	return r
}
