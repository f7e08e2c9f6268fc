package checkpoint_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/checkpoint"
	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store/storetest"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// node is an arena of the test's own.
type node struct {
	*testing.T
	arena string
}

func newNode(t *testing.T) node {
	arena, err := os.MkdirTemp("/dev/shm", "gpufeed-test-")
	testkit.Must(t, err)
	n := node{t, arena}
	t.Cleanup(func() {
		n.killDrainers()
		_ = os.RemoveAll(arena)
	})
	t.Setenv("GPUFEED_ARENA_DIR", arena)
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Setenv("PYTHONPATH", testkit.Repo("python"))
	return n
}

func (n node) trainer() *checkpointtest.Trainer {
	return checkpointtest.Attach(n.T, filepath.Join(spool.UserDir(n.arena), "job"), "w")
}

func (n node) killDrainers() {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if command, _ := os.ReadFile(process + "/cmdline"); !bytes.Contains(command, []byte("\x00serve\x00"+n.arena+"/")) {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(process))
		_ = syscall.Kill(pid, syscall.SIGKILL)
		testkit.Eventually(n.T, "the drainer's last thread to end", func() bool {
			status, err := os.ReadFile(process + "/status")
			return err != nil || bytes.Contains(status, []byte("State:\tZ")) && bytes.Contains(status, []byte("Threads:\t1\n"))
		})
	}
}

func (n node) report(code int, args ...string) (r checkpoint.Report) {
	n.Helper()
	testkit.Gpufeed(n.T, append([]string{"checkpoint", "--format=json"}, args...)...).Want(n.T, code).JSON(n.T, &r)
	return r
}

func (n node) says(want string, code int, args ...string) {
	n.Helper()
	if got := testkit.Gpufeed(n.T, append([]string{"checkpoint"}, args...)...).Want(n.T, code); !strings.Contains(got.Stdout+got.Stderr, want) {
		n.Errorf("checkpoint %v does not say %q:\n%s%s", args, want, got.Stdout, got.Stderr)
	}
}

func (n node) python(source string, args ...string) *exec.Cmd {
	return testkit.Command(n.T, testkit.Python(), append([]string{"-c", source}, args...)...)
}

func TestWithNothingToDo(t *testing.T) {
	n := newNode(t)
	for _, verb := range []string{"status", "wait", "drain"} {
		n.says("Nothing is pending", 0, verb)
		if r := n.report(0, verb); r.Schema != 1 || r.Saves == nil {
			t.Errorf("%s gives %+v", verb, r)
		}
	}
	n.says("no checkpoint", 3, "latest", t.TempDir())
	n.says("no checkpoint", 3, "latest", filepath.Join(t.TempDir(), "first-run"))
	n.says("not a valid pattern", 1, "latest", "--match", "[")
	n.says("no pending save matches", 1, "discard", "a.pt")
	n.says("unknown command", 2, "stats")
}

func TestCommandsFindAndFinishPendingSaves(t *testing.T) {
	n, out := newNode(t), t.TempDir()
	trainer := n.trainer()
	path := filepath.Join(out, "step \x1b[31m1.pt")
	trainer.Stage(commit.Save{Path: path, Rate: 1}, "one")
	unwanted := trainer.Stage(commit.Save{Path: filepath.Join(out, "unwanted.pt"), Rate: 1}, "two")
	if text := testkit.Gpufeed(t, "checkpoint", "status").Want(t, 0).Stdout; !strings.Contains(text, "No drainer") || strings.Contains(text, "\x1b") {
		t.Errorf("status says:\n%s", text)
	}
	if r := n.report(0, "status", t.TempDir()); r.Pending != 0 {
		t.Errorf("another directory has %+v", r)
	}
	n.says("stopped waiting", 3, "wait", "--timeout=1ms")
	n.says("not committed yet", 3, "latest")
	n.says("discarded", 0, "discard", unwanted)
	n.says("1 save committed", 0, "drain")
	if got := testkit.Gpufeed(t, "checkpoint", "latest").Want(t, 0).Stdout; got != path+"\n" || checkpointtest.FileContent(t, path) != "one" {
		t.Errorf("latest is %q", got)
	}
}

func TestStorageErrorsKeepTheSaveUntilTheyPass(t *testing.T) {
	for op, errno := range map[slowfs.Op]syscall.Errno{slowfs.Write: syscall.ENOSPC, slowfs.Sync: syscall.EIO} {
		t.Run(errno.Error(), func(t *testing.T) {
			source := t.TempDir()
			var mended atomic.Bool
			mount := slowfs.Temp(t, source, slowfs.Faults{Fail: func(o slowfs.Op, _ string) syscall.Errno {
				if o == op && !mended.Load() {
					return errno
				}
				return 0
			}})
			n := newNode(t)
			content := strings.Repeat("x", 2<<20)
			n.trainer().Stage(commit.Save{Path: filepath.Join(mount.Dir, "a.pt")}, content)
			if r := n.report(3, "wait"); r.Failed != 1 || !strings.Contains(r.Saves[0].Error, errno.Error()) {
				t.Errorf("wait gave %+v", r)
			}
			if _, err := os.Stat(filepath.Join(source, "a.pt")); err == nil {
				t.Error("the failed file has its final name")
			}
			mended.Store(true)
			n.report(0, "drain")
			if left, _ := os.ReadDir(source); len(left) != 1 || checkpointtest.FileContent(t, filepath.Join(source, "a.pt")) != content {
				t.Errorf("the destination holds %v", left)
			}
		})
	}
}

func TestABurstBufferOutlivesAReboot(t *testing.T) {
	n, path := newNode(t), filepath.Join(t.TempDir(), "a.pt")
	t.Setenv("GPUFEED_BUFFER_DIR", t.TempDir())
	var settings checkpoint.Settings
	testkit.Gpufeed(t, "checkpoint", "internal", "settings").Want(t, 0).JSON(t, &settings)
	t.Setenv("GPUFEED_BUFFER_DIR", "")
	trainer := n.trainer()
	id := trainer.Stage(commit.Save{Path: path, Buffer: settings.Buffer, Rate: 1}, "kept")
	testkit.Gpufeed(t, "checkpoint", "internal", "start", trainer.Spool.Dir).Want(t, 0)
	trainer.AwaitState(id, commit.Durable)

	n.killDrainers()
	testkit.Must(t, os.RemoveAll(spool.UserDir(n.arena)))
	if r := n.report(0, "status"); r.Pending != 1 || r.Saves[0].State != commit.Durable {
		t.Fatalf("after the reboot: %+v", r)
	}
	n.report(0, "drain")
	if checkpointtest.FileContent(t, path) != "kept" {
		t.Error("the wrong bytes were committed")
	}
	testkit.Eventually(t, "an empty buffer", func() bool {
		left, _ := os.ReadDir(settings.Buffer)
		return len(left) == 0
	})
}

func TestAnotherUserCanNeitherReadNorDirect(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("acting as another user needs root")
	}
	const other = 65534
	n := newNode(t)
	testkit.Must(t, os.Chmod(n.arena, 0o777|os.ModeSticky)) // as /dev/shm is
	var settings checkpoint.Settings
	testkit.Gpufeed(t, "checkpoint", "internal", "settings").Want(t, 0).JSON(t, &settings)
	trainer := n.trainer()
	trainer.Stage(commit.Save{Path: filepath.Join(t.TempDir(), "a.pt"), Rate: 1}, "secret")
	testkit.Gpufeed(t, "checkpoint", "internal", "start", trainer.Spool.Dir).Want(t, 0)
	for _, script := range []string{`cat "$0"/w-slot-1`, `echo h >"$0"/bell`, `echo {} >"$0"/x.save`} {
		cmd := testkit.Command(t, "/bin/sh", "-c", script, trainer.Spool.Dir)
		cmd.Dir, cmd.Env, cmd.SysProcAttr.Credential = "/", []string{"PATH=/usr/bin:/bin"}, &syscall.Credential{Uid: other, Gid: other}
		if got := testkit.Finish(t, cmd); !strings.Contains(got.Stderr, "Permission denied") {
			t.Errorf("another user ran %s: %+v", script, got)
		}
	}

	// Nor is a directory trusted that another user made under our name.
	testkit.Must(t, os.Chown(spool.UserDir(n.arena), other, other))
	n.says(fmt.Sprint("belongs to user ", other), 1, "drain")
	testkit.Gpufeed(t, "checkpoint", "internal", "settings").Want(t, 0).JSON(t, &settings)
	if settings.Spool != "" || settings.Room.Bytes != 0 {
		t.Errorf("a trainer would get %+v", settings)
	}
}

func TestDockersSharedMemoryMeansSynchronousSavesNotSIGBUS(t *testing.T) {
	n := newNode(t)
	if err := syscall.Mount("tmpfs", n.arena, "tmpfs", 0, "size=64m"); err != nil {
		t.Skipf("mounting a small tmpfs needs root: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(n.arena, syscall.MNT_DETACH) })
	got := testkit.Finish(t, n.python(`
import os, sys, torch, gpufeed
os.chdir(sys.argv[1])
assert gpufeed.save(torch.ones(1000), "small.pt").synchronous is None
assert "shm-size" in gpufeed.save(torch.ones(20_000_000), "large.pt").synchronous
gpufeed.wait()

# Loader workers take all that is left, after gpufeed has looked.
with open(os.environ["GPUFEED_ARENA_DIR"] + "/batches", "wb", buffering=0) as file:
    file.write(bytes(64 << 20))
assert "No space" in gpufeed.save(torch.ones(2_000_000), "middle.pt").synchronous
assert "No space" in gpufeed.save(torch.ones(2000), "small.pt").synchronous
print([int(torch.load(name).sum()) for name in ("small.pt", "middle.pt", "large.pt")])
`, t.TempDir())).Want(t, 0)
	if got.Stdout != "[2000, 2000000, 20000000]\n" || !strings.Contains(got.Stderr, "saving synchronously") {
		t.Errorf("%+v", got)
	}
}

func TestS3(t *testing.T) {
	s3 := storetest.StartS3(t)
	n, run := newNode(t), "s3://"+storetest.Bucket+"/run"
	testkit.Finish(t, n.python(`
import sys, torch, gpufeed
from gpufeed.checkpoint import CheckpointError, sharded
run = sys.argv[1]
assert gpufeed.latest(run) is None
for step in range(1, 4):
    gpufeed.save({"weight": torch.full((5_000_000 // step,), step, dtype=torch.int32)}, f"{run}/step-{step}.pt", keep=2)
    sharded.save({"step": torch.tensor(step)}, f"{run}/sharded-{step}", keep=1)
newest = gpufeed.latest(run, "step-*")
assert newest == run + "/step-3.pt", newest
assert (gpufeed.load(newest, verify=True)["weight"] == 3).all()
assert gpufeed.latest(run) == run + "/sharded-3"
`, run)).Want(t, 0)
	v, err := checkpoint.Verify(t.Context(), run)
	if err != nil || !v.OK || len(v.Files) != 4 {
		t.Errorf("the bucket holds %+v, %v", v, err)
	}

	// Wrong keys fail the save; a drainer with the right ones commits it.
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong")
	n.trainer().Stage(commit.Save{Path: run + "/late.pt", S3: s3}, "late")
	if r := n.report(3, "wait"); r.Failed != 1 || r.Saves[0].State != commit.Staged {
		t.Errorf("with the wrong key: %+v", r)
	}
	n.killDrainers()
	t.Setenv("AWS_SECRET_ACCESS_KEY", storetest.SecretKey)
	n.says(run+"/late.pt", 0, "latest", "--wait", run)
}
