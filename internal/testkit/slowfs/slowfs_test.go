package slowfs

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestMirrorsAndFails(t *testing.T) {
	source := t.TempDir()
	m := Temp(t, source, Faults{})
	// Another process does the I/O: Go's poller can deadlock on its own process's mount.
	script := "mkdir d && echo hello > d/f && sync d/f && cat d/f"
	cmd := exec.Command("sh", "-c", "cd \"$0\" && "+script, m.Dir)
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != "hello\n" {
		t.Fatalf("%q, %v", out, err)
	}
	if _, err := os.Stat(filepath.Join(source, "d/f")); errors.Is(err, os.ErrNotExist) {
		t.Error("the file is not in the source")
	}
	m.Set(Faults{Fail: func(op Op, path string) syscall.Errno {
		if op == Read && path == "d/f" {
			return syscall.EIO
		}
		return 0
	}})
	if out, _ := exec.Command("cat", filepath.Join(m.Dir, "d/f")).CombinedOutput(); !strings.Contains(string(out), "Input/output error") {
		t.Errorf("got %q, want EIO", out)
	}
}
