package gds_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/features"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/gdstest"
	"github.com/gpufeed/gpufeed/internal/prove"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	mib    = 1 << 20
	nobody = 65534
)

// place is a folder that an ordinary user can work in, with a copy of gpufeed.
type place struct {
	dir, gpufeed string
	root         bool
	env          []string
	gdstest.StandIn
}

func newPlace(t *testing.T) place {
	dir, err := os.MkdirTemp("/tmp", "gpufeed-gds-") // the test's own folder may be closed to other users
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	p := place{dir: dir, gpufeed: filepath.Join(dir, "gpufeed"), root: os.Geteuid() == 0}
	testkit.Must(t, os.Mkdir(p.path("tmp"), 0o777))
	testkit.Finish(t, testkit.Command(t, "cp", testkit.Binary(), p.gpufeed)).Want(t, 0)
	p.open(t)
	return p
}

// withStandIn adds the stand-in library and application, and a data file of 4 MiB.
func withStandIn(t *testing.T, flags ...string) place {
	p := newPlace(t)
	p.StandIn = gdstest.BuildStandIn(t, p.dir, flags...)
	testkit.Must(t, os.WriteFile(p.path("data.bin"), make([]byte, 4*mib), 0o666))
	p.open(t)
	return p.with("STANDIN_LIBRARY="+p.Library, "STANDIN_WAIT=1", "STANDIN_READ=direct", "STANDIN_WRITE=direct")
}

// open undoes whatever umask the tests run under.
func (p place) open(t *testing.T) {
	testkit.Finish(t, testkit.Command(t, "chmod", "-R", "a+rwX", p.dir)).Want(t, 0)
}

func (p place) path(name string) string { return filepath.Join(p.dir, name) }

func (p place) with(env ...string) place {
	p.env = slices.Concat(p.env, env)
	return p
}

func (p place) asUser() place {
	p.root = false
	return p
}

// bothWays runs a test as root, which traces, and as an ordinary user, who follows the log.
func (p place) bothWays(t *testing.T, test func(*testing.T, place)) {
	t.Run("root", func(t *testing.T) {
		p.needRoot(t)
		test(t, p)
	})
	t.Run("user", func(t *testing.T) { test(t, p.asUser()) })
}

func (p place) needRoot(t *testing.T) {
	if !p.root {
		t.Skip("needs root")
	}
	for _, path := range []string{"/sys/kernel/btf/vmlinux", "/sys/bus/event_source/devices/uprobe"} {
		if _, err := os.Stat(path); err != nil {
			t.Skip("needs a kernel with BTF and uprobes:", err)
		}
	}
	if err := features.HaveProgramType(ebpf.RawTracepoint); err != nil {
		t.Skip("needs eBPF:", err)
	}
}

func (p place) command(t *testing.T, program string, args ...string) *exec.Cmd {
	cmd := testkit.Command(t, program, args...)
	cmd.Dir, cmd.Env = p.dir, slices.Concat(cmd.Env, []string{"TMPDIR=" + p.path("tmp"), "HOME=" + p.path("tmp")}, p.env)
	if !p.root && os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

func (p place) run(t *testing.T, args ...string) testkit.Result {
	t.Helper()
	return testkit.Finish(t, p.command(t, p.gpufeed, args...))
}

// prove runs gpufeed prove, checks its exit code and returns the record that it saved.
func (p place) prove(t *testing.T, code int, args ...string) prove.Record {
	t.Helper()
	p.run(t, append([]string{"prove", "-o", "record.json"}, args...)...).Want(t, code)
	return p.record(t)
}

func (p place) record(t *testing.T) prove.Record {
	t.Helper()
	data, err := os.ReadFile(p.path("record.json"))
	testkit.Must(t, err)
	testkit.Must(t, os.Remove(p.path("record.json")))
	var r prove.Record
	testkit.Must(t, json.Unmarshal(data, &r))
	return r
}

// job proves the stand-in application, with its library found before it starts.
func (p place) job(t *testing.T, steps ...any) prove.Record {
	t.Helper()
	return p.prove(t, 0, append([]string{"--library", p.Library, "--", p.App}, words(steps...)...)...)
}

func words(steps ...any) []string {
	var list []string
	for _, step := range steps {
		list = append(list, fmt.Sprint(step))
	}
	return list
}

// piped is a started command that the test talks to.
type piped struct {
	*exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *bufio.Reader
}

func start(t *testing.T, cmd *exec.Cmd) piped {
	stdin, err := cmd.StdinPipe()
	testkit.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	testkit.Must(t, err)
	stderr, err := cmd.StderrPipe()
	testkit.Must(t, err)
	testkit.Must(t, cmd.Start())
	return piped{cmd, stdin, bufio.NewReader(stdout), bufio.NewReader(stderr)}
}

func line(t *testing.T, r *bufio.Reader) string {
	t.Helper()
	text, err := r.ReadString('\n')
	testkit.Must(t, err)
	return text
}

func wantPaths(t *testing.T, r prove.Record, read, write gds.Path) {
	t.Helper()
	if r.Read.Path != read || r.Write.Path != write {
		flows, _ := json.Marshal(r.Flows)
		t.Fatalf("read %s and write %s, want %s and %s\n%s\n%s", r.Read.Path, r.Write.Path, read, write, r.Answer, flows)
	}
}

func wantAmount(t *testing.T, what string, got gds.Amount, ops, bytes uint64) {
	t.Helper()
	if want := (gds.Amount{Ops: ops, Bytes: bytes}); got != want {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// wantFinding looks among the record's reasons, notes and exceptions.
func wantFinding(t *testing.T, r prove.Record, code string) {
	t.Helper()
	all := r.Exceptions
	for _, f := range r.Flows {
		all = slices.Concat(all, f.Reasons, f.Notes)
	}
	if !hasCode(all, code) {
		t.Errorf("no finding %q among %v", code, all)
	}
}

func hasCode(findings []gds.Finding, code string) bool {
	return slices.ContainsFunc(findings, func(f gds.Finding) bool { return f.Code == code })
}
