// Package watch_test drives attach, agent and top with real jobs.
package watch_test

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

const live = host.Live

func TestMain(m *testing.M) { testkit.Main(m) }

func script(name string, args ...string) []string {
	return append([]string{testkit.Python(), testkit.Repo("e2e", "watch", "jobs", name)}, args...)
}

// planted is a PyTorch job that runs until it is killed.
func planted(args ...string) []string {
	return script("when_ready.py", append([]string{testkit.Repo("e2e", "run", "jobs", "planted.py"), "--batches", "100000"}, args...)...)
}

func lookalike(name, argument string) []string { return script("lookalikes.py", name, argument) }

// start runs a job until the test ends, and returns once it has printed a line.
func start(t testing.TB, command []string, env ...string) *exec.Cmd {
	t.Helper()
	cmd := testkit.Command(t, command[0], command[1:]...)
	cmd.Dir, cmd.Stderr = t.TempDir(), os.Stderr
	cmd.Env = append(append(cmd.Env, "OMP_NUM_THREADS=1"), env...)
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	t.Cleanup(func() { end(cmd) })
	_, err = bufio.NewReader(stdout).ReadString('\n')
	testkit.Must(t, err)
	return cmd
}

func end(cmd *exec.Cmd) {
	if cmd.ProcessState == nil {
		_ = cmd.Cancel()
		_ = cmd.Wait()
	}
}

func pid(cmd *exec.Cmd) string { return strconv.Itoa(cmd.Process.Pid) }

// attach watches a job for some time, through a wrapper command if one is given.
func attach(t testing.TB, pid, length string, wrapper ...string) (r diagnose.Result) {
	t.Helper()
	command := append(wrapper, testkit.Binary(), "attach", pid, "--for", length, "--format", "json")
	testkit.Finish(t, testkit.Command(t, command[0], command[1:]...)).Want(t, 0).JSON(t, &r)
	return r
}

// workersOf waits until a job has some loader workers, and lists them.
func workersOf(t testing.TB, job *exec.Cmd, n int) (pids []string) {
	t.Helper()
	testkit.Eventually(t, "the loader's workers", func() bool {
		pids = nil
		for pid, tid := range live.Threads(job.Process.Pid) {
			if pid == tid && live.Text("proc", strconv.Itoa(pid), "comm") == "pt_data_worker" {
				pids = append(pids, strconv.Itoa(pid))
			}
		}
		return len(pids) >= n
	})
	return pids
}

// slowFiles mounts 64 small files in small/, and a large one, big.
func slowFiles(t testing.TB, op slowfs.Op, delay time.Duration) *slowfs.Mount {
	files := map[string]string{"big": strings.Repeat("x", 5<<20)}
	for i := range 64 {
		files[filepath.Join("small", fmt.Sprint(i))] = "sample"
	}
	var faults slowfs.Faults
	faults.Delay[op] = delay
	return slowfs.Temp(t, testkit.Tree(t, files), faults)
}

func slowServer(t testing.TB, delay time.Duration) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(server.Close)
	return server
}

func needRoot(t testing.TB) {
	if os.Geteuid() != 0 {
		t.Skip("only root can act as other users")
	}
}

// as returns a wrapper that runs gpufeed as another user, from a copy that the user can reach.
func as(t testing.TB, uid string, options ...string) []string {
	needRoot(t)
	binary := filepath.Join(openDir(t), "gpufeed")
	testkit.Finish(t, testkit.Command(t, "install", "-m", "755", testkit.Binary(), binary)).Want(t, 0)
	return slices.Concat([]string{"setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"}, options, []string{"sh", "-c", `shift; exec "$0" "$@"`, binary})
}

// openDir is open to other users, and short enough for a socket's path.
func openDir(t testing.TB) string {
	dir, err := os.MkdirTemp("/tmp", "gpufeed-watch-")
	testkit.Must(t, err)
	testkit.Must(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
