package run_test

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// echoLoop takes a batch for each line of its stdin and prints it. It reads a line that names a file.
const echoLoop = `
import gpufeed, os, signal, sys
for s in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(s, lambda n, _: os.write(1, signal.Signals(n).name.encode() + b"\n"))
def batches():
    for line in sys.stdin:
        if line.startswith("/"):
            open(line.strip()).read()
        yield from range(int(line) if line[0].isdigit() else 1)
        print("did", line.strip(), flush=True)
for _ in gpufeed.loader(batches()):
    pass
print("done", flush=True)
`

// live is echoLoop running under gpufeed.
type live struct {
	t      *testing.T
	dir    string
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func start(t *testing.T, dir string, env ...string) *live {
	l := &live{t: t, dir: dir, cmd: under(t, dir, testkit.Python(), "-c", echoLoop)}
	l.cmd.Env, l.cmd.Stderr = append(l.cmd.Env, env...), &l.stderr
	var err error
	l.stdin, err = l.cmd.StdinPipe()
	testkit.Must(t, err)
	stdout, err := l.cmd.StdoutPipe()
	testkit.Must(t, err)
	l.stdout = bufio.NewReader(stdout)
	testkit.Must(t, l.cmd.Start())
	l.do("3")
	return l
}

func (l *live) send(line string) {
	_, err := io.WriteString(l.stdin, line+"\n")
	testkit.Must(l.t, err)
}

func (l *live) do(line string) {
	l.t.Helper()
	l.send(line)
	l.expect("did " + line)
}

func (l *live) expect(want string) {
	l.t.Helper()
	if got, err := l.stdout.ReadString('\n'); strings.TrimSpace(got) != want {
		l.t.Fatalf("the job printed %q (%v), want %q", got, err, want)
	}
}

// finish ends the job, and returns gpufeed's stderr with its lines joined.
func (l *live) finish() string {
	l.t.Helper()
	testkit.Must(l.t, l.stdin.Close())
	l.expect("done")
	testkit.Must(l.t, l.cmd.Wait())
	return strings.Join(strings.Fields(l.stderr.String()), " ")
}

func (l *live) until(what string, done func(diagnose.Result) bool) {
	l.t.Helper()
	testkit.Eventually(l.t, what, func() bool {
		return testkit.Gpufeed(l.t, "report", l.dir).Code == 0 && done(reportOf(l.t, l.dir))
	})
}

// leftovers removes the probe's folder, which a killed gpufeed cannot.
func (l *live) leftovers() {
	for _, fd := range must(filepath.Glob(procOf(l.cmd) + "/fd/*")) {
		if target, _ := os.Readlink(fd); strings.HasSuffix(target, "/rings/reader") {
			l.t.Cleanup(func() { _ = os.RemoveAll(filepath.Dir(filepath.Dir(target))) })
		}
	}
}

func TestTheJobKeepsItsStreamsExitCodeAndSitecustomize(t *testing.T) {
	site := testkit.Tree(t, map[string]string{"sitecustomize.py": "mine = 'mine'"})
	cmd := under(t, t.TempDir(), testkit.Python(), "-c", "import sys, sitecustomize; print(sys.stdin.read(), sitecustomize.mine); sys.exit(7)", "--token", "hunter2")
	cmd.Env, cmd.Stdin = append(cmd.Env, "PYTHONPATH="+site), strings.NewReader("typed")
	r := testkit.Finish(t, cmd).Want(t, 7)
	if r.Stdout != "typed mine\n" || !strings.Contains(r.Stderr, "no loader was seen") {
		t.Errorf("%+v", r)
	}
	for _, file := range must(filepath.Glob(cmd.Args[3] + "/*")) {
		if bytes.Contains(must(os.ReadFile(file)), []byte("hunter2")) {
			t.Error("an argument was recorded")
		}
	}
	testkit.Finish(t, under(t, t.TempDir(), "sh", "-c", "kill -TERM $$")).Want(t, 128+15)
	testkit.Finish(t, under(t, t.TempDir(), "no-such-program")).Want(t, 127)
}

func TestSignalsSentToGpufeedReachTheJob(t *testing.T) {
	l := start(t, t.TempDir())
	for name, signal := range map[string]syscall.Signal{"SIGTERM": syscall.SIGTERM, "SIGUSR1": syscall.SIGUSR1} {
		testkit.Must(t, l.cmd.Process.Signal(signal))
		l.expect(name)
	}
	l.finish()
}

func TestAKilledGpufeedLeavesTheJobAndItsRecording(t *testing.T) {
	l := start(t, t.TempDir())
	l.leftovers()
	l.until("the first batches", func(r diagnose.Result) bool { return r.Steps == 3 })
	testkit.Must(t, l.cmd.Process.Kill())
	l.do("100000")
	if r := reportOf(t, l.dir); r.Finished || r.Steps < 3 {
		t.Errorf("%+v", r)
	}
}

func TestAStoppedGpufeedBlocksNothingAndSaysWhatItMissed(t *testing.T) {
	l := start(t, t.TempDir())
	testkit.Must(t, l.cmd.Process.Signal(syscall.SIGSTOP))
	testkit.Eventually(t, "gpufeed to stop", func() bool { return bytes.Contains(must(os.ReadFile(procOf(l.cmd)+"/stat")), []byte(") T ")) })
	l.do("100000")
	testkit.Must(t, l.cmd.Process.Signal(syscall.SIGCONT))
	if stderr := l.finish(); !strings.Contains(stderr, "some waits were not counted") {
		t.Error(stderr)
	}
}

func TestAFullDiskCostsOnlyTheRecording(t *testing.T) {
	m := slowfs.Temp(t, t.TempDir(), slowfs.Faults{})
	l := start(t, m.Dir)
	l.until("the first batches", func(r diagnose.Result) bool { return r.Steps == 3 })
	m.Set(slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		return map[slowfs.Op]syscall.Errno{slowfs.Write: syscall.ENOSPC}[op]
	}})
	l.do("5")
	if stderr := l.finish(); !strings.Contains(stderr, "no space left") || !strings.Contains(stderr, "8 batches") {
		t.Error(stderr)
	}
}

func TestAJobOnAHungMountIsDiagnosedWhileItHangs(t *testing.T) {
	m := slowFiles(t, slowfs.Faults{})
	l := start(t, t.TempDir())
	m.Freeze()
	l.send(m.Dir + "/small/00")
	l.until("the hang to show", func(r diagnose.Result) bool { return r.Verdict == "storage-metadata" && r.Causes[0].Where == m.Dir })
	m.Thaw()
	l.expect("did " + m.Dir + "/small/00")
	l.finish()
}

func TestGPUCountersAreReadAndAHungDriverHangsNothing(t *testing.T) {
	nvml := fakegpu.NVML(t)
	fakegpu.Set(t, nvml, "sm", "12")
	l := start(t, t.TempDir(), "LD_LIBRARY_PATH="+filepath.Dir(nvml))
	for _, children := range must(filepath.Glob(procOf(l.cmd) + "/task/*/children")) {
		for pid := range strings.FieldsSeq(string(must(os.ReadFile(children)))) {
			if bytes.Contains(must(os.ReadFile("/proc/"+pid+"/cmdline")), []byte("import gpufeed")) {
				fakegpu.Set(t, nvml, "pid", pid)
			}
		}
	}
	l.until("SM activity", func(r diagnose.Result) bool {
		return r.GPU != nil && r.GPU.SMActive != nil && *r.GPU.SMActive > 0.119 && *r.GPU.SMActive < 0.121
	})
	fakegpu.Set(t, nvml, "hang", "1")
	l.do("5")
	l.until("later batches", func(r diagnose.Result) bool { return r.Steps == 8 })
	stderr, caveat := l.finish(), "upper bound"
	if reportOf(t, l.dir).Bounded { // a last reading came in before the hang
		caveat = "leans high"
	}
	testkit.WantText(t, stderr, "not through PyTorch", caveat)
}

func TestAnUnknownTorchIsNamedAndLeftAlone(t *testing.T) {
	cmd := under(t, t.TempDir(), testkit.Python(), "-c", "import torch.utils.data.dataloader as d; print(list(d.DataLoader()))")
	cmd.Dir = testkit.Tree(t, map[string]string{
		"torch/__init__.py": "", "torch/utils/__init__.py": "", "torch/utils/data/__init__.py": "",
		"torch/utils/data/dataloader.py": "class DataLoader:\n  def __iter__(self): return iter([1, 2])",
	})
	if r := testkit.Finish(t, cmd).Want(t, 0); r.Stdout != "[1, 2]\n" || !strings.Contains(r.Stderr, "Could not watch torch.utils.data.dataloader") {
		t.Errorf("%+v", r)
	}
}

func TestAFaultInTheProbeStopsOnlyTheProbe(t *testing.T) {
	r := testkit.Finish(t, under(t, t.TempDir(), testkit.Python(), "-c", `
import gpufeed
from gpufeed import _probe
for i in gpufeed.loader(range(5)):
    _probe.current_timer().gpu = None
print(i)`)).Want(t, 0)
	if r.Stdout != "4\n" || !strings.Contains(r.Stderr, "The probe stopped") {
		t.Errorf("%+v", r)
	}
}

func TestAJobWithoutTheProbeIsUnknownAndFailsACheck(t *testing.T) {
	p := profile(t, testkit.Python(), "-I", "-c", "pass")
	if p.Verdict != "unknown" || p.LostRatio != nil || !strings.Contains(p.Answer, "probe did not load") {
		t.Errorf("%+v", p.Result)
	}
	testkit.Gpufeed(t, "report", p.dir, "--fail-above", "99%").Want(t, 3)
}

func TestLaunchersThatHideTheJobAreExplainedAtOnce(t *testing.T) {
	for _, launcher := range []string{"srun", "docker"} {
		if r := testkit.Gpufeed(t, "run", "--", launcher, "x").Want(t, 2); !strings.Contains(r.Stderr, "Put gpufeed inside") {
			t.Error(r.Stderr)
		}
	}
}

// Only /dev/shm is writable, as in a container run with --read-only.
func TestAnOrdinaryUserInAReadOnlyContainer(t *testing.T) {
	if os.Geteuid() != 0 || exec.Command("unshare", "--mount", "--pid", "--fork", "true").Run() != nil {
		t.Skip("building the container needs root and namespaces")
	}
	const container = `set -e
mount -t tmpfs none /dev/shm
mount -t tmpfs -o mode=755 none /mnt
touch /mnt/gpufeed && mount --bind "$0" /mnt/gpufeed
mount -t tmpfs -o ro none /tmp
cd /
exec setpriv --reuid 65534 --regid 65534 --clear-groups env -i /mnt/gpufeed run --format json -- /usr/bin/python3 -c "$1"`
	cmd := testkit.Command(t, "unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c", container, testkit.Binary(), echoLoop)
	cmd.Stdin = strings.NewReader("7\n")
	var r struct {
		Steps     int
		Recording string
	}
	testkit.Result{Stdout: testkit.Finish(t, cmd).Want(t, 0).Stderr}.JSON(t, &r)
	if r.Steps != 7 || !strings.HasPrefix(r.Recording, "/dev/shm/") {
		t.Errorf("%+v", r)
	}
}
