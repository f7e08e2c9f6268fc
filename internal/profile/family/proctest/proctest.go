// Package proctest writes a /proc with processes of a test's choosing.
package proctest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Process is one single-threaded process. Its syscall file is absent, as good as denied.
type Process struct {
	PID, Parent, UID int
	Start            int    // by default its PID, so that parents are older
	Command, Env     string // each split at spaces
	Name             string // by default the command's first word
	Cgroup           string
	Wchan            string // where it sleeps; by default, on a timer
}

// Host is a root folder that holds them.
type Host struct {
	host.Root
	t testing.TB
}

// New returns a host with an init and some other processes.
func New(t testing.TB, processes ...Process) Host {
	h := Host{host.Root(t.TempDir()), t}
	h.Write("proc/meminfo", "MemAvailable: 1024 kB\n")
	h.Start(append(processes, Process{PID: 1, Command: "init"})...)
	return h
}

// Start adds processes, or changes those that have their PIDs.
func (h Host) Start(processes ...Process) {
	for _, p := range processes {
		name := cmp.Or(p.Name, strings.Fields(p.Command)[0])
		stat := fmt.Sprintf("%d (%s) S %d%s %d 0", p.PID, name, p.Parent, strings.Repeat(" 0", 17), cmp.Or(p.Start, p.PID))
		task := "task/" + strconv.Itoa(p.PID) + "/"
		for file, content := range map[string]string{
			"stat": stat, task + "stat": stat, task + "comm": name, task + "wchan": cmp.Or(p.Wchan, "hrtimer_nanosleep"),
			"cmdline": strings.ReplaceAll(p.Command, " ", "\x00"), "environ": strings.ReplaceAll(p.Env, " ", "\x00"),
			"status": fmt.Sprintf("Uid:\t%d\t%[1]d\t%[1]d\t%[1]d\n", p.UID), "cgroup": "0::" + cmp.Or(p.Cgroup, "/"),
		} {
			h.Write(host.Proc(p.PID, file), content)
		}
	}
}

// End removes a process.
func (h Host) End(pid int) { testkit.Must(h.t, os.RemoveAll(h.Path(host.Proc(pid, "")))) }

// Write sets any file under the root.
func (h Host) Write(name, content string) {
	h.t.Helper()
	testkit.Must(h.t, os.MkdirAll(filepath.Dir(h.Path(name)), 0o755))
	testkit.Must(h.t, os.WriteFile(h.Path(name), []byte(content), 0o644))
}

// Open makes a descriptor of a process lead to a path.
func (h Host) Open(pid, fd int, path string) {
	h.t.Helper()
	testkit.Must(h.t, os.MkdirAll(h.Path(host.Proc(pid, "fd")), 0o755))
	testkit.Must(h.t, os.Symlink(path, h.Path(host.Proc(pid, "fd"), strconv.Itoa(fd))))
}
