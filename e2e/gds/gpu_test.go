//go:build gpu

package gds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/prove"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// These tests need root, a GPU, PyTorch, and /tmp on ext4 or XFS of a host with no direct route.

// udevHost runs gpufeed in a mount namespace whose /run it fills itself, so that the disk has a
// udev record or not and the host is left as it was.
type udevHost struct {
	place
	known bool // udev has a record of the disk
}

const withUdev = `set -e
mount -t tmpfs -o mode=755 tmpfs /run
umask 022
mkdir -p /run/udev/data
[ -z "$0" ] || printf 'E:ID_FS_USAGE=filesystem\nE:ID_FS_TYPE=%s\n' "$(findmnt -no FSTYPE -T . | tail -1)" > "/run/udev/data/b$0"
exec "$@"`

func (h udevHost) run(t *testing.T, code int, args ...string) testkit.Result {
	t.Helper()
	var stat unix.Stat_t
	testkit.Must(t, unix.Stat(h.dir, &stat))
	prefix := []string{"-c", withUdev, ""}
	if h.known {
		prefix[2] = fmt.Sprintf("%d:%d", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	}
	if !h.root {
		prefix = append(prefix, "setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups")
	}
	cmd := h.command(t, "sh", slices.Concat(prefix, []string{h.gpufeed}, args)...)
	cmd.SysProcAttr.Credential, cmd.SysProcAttr.Unshareflags = nil, syscall.CLONE_NEWNS
	return testkit.Finish(t, cmd).Want(t, code)
}

func (h udevHost) torch(t *testing.T, code int, args ...any) prove.Record {
	t.Helper()
	t.Log(h.run(t, code, append([]string{"prove", "-o", "record.json", "--", testkit.Python(), "job.py"}, words(args...)...)...).Stderr)
	return h.record(t)
}

func (h udevHost) wantPrediction(t *testing.T, path gds.Path, cause gds.Cause) {
	t.Helper()
	var audit doctor.Result
	h.run(t, 0, "doctor", ".", "--format", "json").JSON(t, &audit)
	if v := audit.Mounts[0]; v.Read.Expect != path || v.Write.Expect != path || cause.Code != "" && !hasCode(v.Read.Blockers, cause.Code) {
		t.Errorf("doctor predicts %+v, want %s", v, path)
	}
}

// onGPU runs a test as root and as an ordinary user, side by side and each in a folder of its own.
func onGPU(t *testing.T, record bool, test func(*testing.T, udevHost)) {
	t.Parallel()
	for _, name := range []string{"root", "user"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlace(t).with("PATH=" + filepath.Dir(testkit.Python()) + ":" + os.Getenv("PATH"))
			p.needRoot(t)
			testkit.Finish(t, p.command(t, "cp", testkit.Repo("e2e", "gds", "testdata", "job.py"), ".")).Want(t, 0)
			testkit.Must(t, os.WriteFile(p.path("data.bin"), make([]byte, 64*mib), 0o666))
			p.open(t)
			p.root = name == "root"
			test(t, udevHost{p, record})
		})
	}
}

func TestGPUATorchGDSJobIsCompat(t *testing.T) {
	onGPU(t, true, func(t *testing.T, h udevHost) {
		h.wantPrediction(t, gds.Compat, gds.Cause{})
		r := h.torch(t, 0, "gds", "data.bin", 64*mib, 3)
		wantPaths(t, r, gds.Compat, gds.Compat)
		if r.Read.Compat.Bytes != 192*mib || r.Write.Compat.Bytes != 64*mib || r.Succeeded != gds.Yes || r.Capable != gds.No {
			t.Errorf("read %+v, write %+v", r.Read, r.Write)
		}
		if h.root && !slices.ContainsFunc(r.Flows, func(f gds.Flow) bool { return slices.Contains(f.Evidence, "usdt") }) {
			t.Errorf("root did not use the probes: %+v", r.Evidence.Watch.Users)
		}
	})
}

func TestGPUAPlainJobIsBypassed(t *testing.T) {
	onGPU(t, true, func(t *testing.T, h udevHost) {
		r := h.torch(t, 0, "plain", "data.bin", 64*mib, 10)
		if r.Read.Path != gds.Bypassed || r.Capable == gds.Yes || h.root && r.Read.Bypassed.Bytes < 640*mib {
			t.Errorf("read %+v", r.Read)
		}
	})
}

func TestGPUARefusedFileIsFailed(t *testing.T) {
	onGPU(t, false, func(t *testing.T, h udevHost) {
		h.wantPrediction(t, gds.Failed, gds.NoUdev)
		r := h.torch(t, 1, "gds", "data.bin", mib, 1)
		wantPaths(t, r, gds.Failed, gds.Failed)
		wantFinding(t, r, gds.NoUdev.Code)
	})
}

func TestGPUCountsSurviveTheLogsTruncation(t *testing.T) {
	const reads = 20_000 // about 100 MB of log
	onGPU(t, true, func(t *testing.T, h udevHost) {
		wantAmount(t, "compat reads", h.torch(t, 0, "gds", "data.bin", 4096, reads).Read.Compat, reads, reads*4096)
	})
}

func TestGPUTheProbeChecksItsBytes(t *testing.T) {
	onGPU(t, true, func(t *testing.T, h udevHost) {
		var r prove.Record
		h.run(t, 3, "prove", "--probe", ".", "--require", "direct", "--format", "json").JSON(t, &r)
		wantPaths(t, r, gds.Compat, gds.Compat)
		if r.Succeeded != gds.Yes || r.Read.Compat.Bytes != 64*mib || r.Write.Compat.Bytes != 64*mib {
			t.Errorf("%s %+v", r.Answer, r.Flows)
		}
	})
}
