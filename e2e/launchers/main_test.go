//go:build acceptance

// Package launchers_test runs gpufeed under real Slurm and Open MPI, and gives its manifests to a
// real Kubernetes API server. Each test starts its own, in a network namespace that has only
// loopback, so they need root. scripts/acceptance-tools installs them.
package launchers_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// site is a private network with a working folder, where gpufeed is on PATH.
type site struct {
	t       *testing.T
	dir     string
	env     []string
	network string
}

func newSite(t *testing.T, needs ...string) *site {
	if os.Geteuid() != 0 {
		t.Skip("a network namespace needs root")
	}
	for _, program := range needs {
		if _, err := exec.LookPath(program); err != nil {
			t.Fatalf("%v: add the folder that scripts/acceptance-tools prints to PATH", err)
		}
	}
	// The second address is for getaddrinfo, which gives Slurm no IPv4 on a host that has only 127.0.0.1.
	holder := testkit.Command(t, "unshare", "--net", "sh", "-c", "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec sleep infinity")
	holder.SysProcAttr.Pdeathsig = syscall.SIGKILL
	ready, err := holder.StdoutPipe()
	testkit.Must(t, err)
	testkit.Must(t, holder.Start())
	_, err = ready.Read(make([]byte, 1))
	testkit.Must(t, err)

	s := &site{t: t, dir: t.TempDir(), network: fmt.Sprintf("/proc/%d/ns/net", holder.Process.Pid)}
	s.env = []string{"PATH=" + s.mkdir("bin") + ":" + os.Getenv("PATH"), "PYTHON=" + testkit.Python(), "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"}
	testkit.Must(t, os.Symlink(testkit.Binary(), s.path("bin/gpufeed")))
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) mkdir(name string) string {
	testkit.Must(s.t, os.MkdirAll(s.path(name), 0o755))
	return s.path(name)
}

func (s *site) write(name, content string) string {
	testkit.Must(s.t, os.WriteFile(s.path(name), []byte(content), 0o755))
	return s.path(name)
}

func (s *site) read(name string) string {
	data, _ := os.ReadFile(s.path(name)) // a job's log may not be there yet
	return string(data)
}

func (s *site) command(args ...string) *exec.Cmd {
	cmd := testkit.Command(s.t, "nsenter", append([]string{"--net=" + s.network}, args...)...)
	cmd.Dir, cmd.Env = s.dir, append(cmd.Env, s.env...)
	return cmd
}

func (s *site) run(args ...string) testkit.Result {
	s.t.Helper()
	return testkit.Finish(s.t, s.command(args...))
}

// must runs a command that has to succeed, and returns its output.
func (s *site) must(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(s.run(args...).Want(s.t, 0).Stdout)
}

// until repeats a command until it succeeds.
func (s *site) until(what string, args ...string) {
	testkit.Eventually(s.t, what, func() bool {
		time.Sleep(300 * time.Millisecond)
		return s.run(args...).Code == 0
	})
}

// serve runs a daemon until the test ends, and shows the end of its log if the test failed.
func (s *site) serve(args ...string) {
	cmd, log := s.command(args...), new(bytes.Buffer)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Pdeathsig = log, log, syscall.SIGKILL // a test that times out runs no clean-up
	testkit.Must(s.t, cmd.Start())
	s.t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if _ = cmd.Wait(); s.t.Failed() {
			s.t.Logf("%s:\n%s", args, log.Bytes()[max(log.Len()-1500, 0):])
		}
	})
}

// onHost runs a command under a host name of its own.
func onHost(name string, args ...string) []string {
	return append([]string{"unshare", "--uts", "sh", "-c", `hostname "$0" && exec "$@"`, name}, args...)
}
