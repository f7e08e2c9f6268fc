// Package family finds, among a host's processes, a job's ranks and their loader workers.
package family

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/launch"
)

// ID names one process for good: the kernel reuses a PID, but not with the same start.
type ID struct {
	PID   int
	Start uint64 // in ticks since boot
}

// Process is a row of a Table.
type Process struct {
	ID
	Name     string
	Parent   *Process
	Children []*Process

	root       host.Root
	parent     int
	kernel     bool
	born, seen int // in scans
	args, env  lazy
	trains     bool
	owner      *Owner
}

// Table is the host's processes. It is not safe for concurrent use.
type Table struct {
	root      host.Root
	processes map[int]*Process
	scans     int
}

// NewTable returns an empty table of the processes under root.
func NewTable(root host.Root) *Table { return &Table{root: root, processes: map[int]*Process{}} }

// Scan brings the table up to date. A large host has thousands of processes, so it rereads
// only the young, which may yet exec, and a share of the rest. Get rereads any.
func (t *Table) Scan() error {
	const young, share = 3, 16
	dir, err := os.Open(t.root.Path("proc"))
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	t.scans++
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		p := t.processes[pid]
		if p == nil || !p.kernel && t.scans-p.born < young && p.born > 1 || (pid+t.scans)%share == 0 {
			p = t.Get(pid)
		}
		if p != nil {
			p.seen = t.scans
		}
	}
	for pid, p := range t.processes {
		if p.Children = p.Children[:0]; p.seen != t.scans {
			delete(t.processes, pid)
		}
	}
	for _, p := range t.processes {
		if t.link(p); p.Parent != nil {
			p.Parent.Children = append(p.Parent.Children, p)
		}
	}
	return nil
}

func (t *Table) link(p *Process) {
	// A parent is never the younger, which keeps a reused PID from closing a loop.
	if p.Parent = t.processes[p.parent]; p.Parent != nil && (p.Parent.Start > p.Start || p.Parent.Under(p)) {
		p.Parent = nil
	}
}

// Get returns a process as it is now, or nil if it has ended.
func (t *Table) Get(pid int) *Process {
	const kernelThread = 0x200000
	stat := t.root.Text(host.Proc(pid, "stat"))
	from, to := strings.IndexByte(stat, '('), strings.LastIndexByte(stat, ')')
	f := strings.Fields(stat[to+1:])
	if pid <= 0 || from < 0 || to < from || len(f) < 20 || f[0] == "Z" {
		delete(t.processes, pid)
		return nil
	}
	start, _ := strconv.ParseUint(f[19], 10, 64)
	flags, _ := strconv.ParseUint(f[6], 10, 64)
	p := t.processes[pid]
	if p == nil || p.Start != start {
		p = &Process{ID: ID{pid, start}, root: t.root, born: t.scans, seen: t.scans, kernel: flags&kernelThread != 0}
		t.processes[pid] = p
	}
	if name := stat[from+1 : to]; name != p.Name || t.scans-p.born < 3 {
		p.Name = strings.Clone(name)
		p.args.forget()
		p.env.forget()
		p.owner = nil
	}
	p.parent, _ = strconv.Atoi(f[1])
	t.link(p)
	return p
}

// All lists the processes of user space, in order of PID.
func (t *Table) All() (all []*Process) {
	for _, p := range t.processes {
		if !p.kernel {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, byPID)
	return all
}

func byPID(a, b *Process) int { return a.PID - b.PID }

// Under reports whether p is ancestor, or descends from it.
func (p *Process) Under(ancestor *Process) bool {
	for ; p != nil; p = p.Parent {
		if p == ancestor {
			return true
		}
	}
	return false
}

// Owner is whose a process is, by facts that the kernel vouches for.
type Owner struct {
	UID     int // the real user, or -1 if the process has ended
	Cgroups string
}

// Owner returns the process's user and control groups.
func (p *Process) Owner() Owner {
	if p.owner == nil {
		p.owner = &Owner{UID: -1, Cgroups: p.root.Text(host.Proc(p.PID, "cgroup"))}
		if uid, ok := p.root.Pairs(host.Proc(p.PID, "status"))["Uid"]; ok {
			p.owner.UID = int(uid)
		}
	}
	return *p.owner
}

// Args is the command line.
func (p *Process) Args() []string {
	return p.args.get(p.root, host.Proc(p.PID, "cmdline"), func(string) bool { return true })
}

// Describe names the process by its program and script, with none of its other arguments.
func (p *Process) Describe() string {
	if args := p.Args(); len(args) > 1 { // a lone word may be a whole rewritten command line
		return launch.Describe(args)
	}
	return p.Name
}

// Getenv returns one of the variables that launchers and gpufeed set. The rest are not kept.
func (p *Process) Getenv(name string) string {
	kept := func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.ContainsFunc([]string{"RANK", "_SIZE", "_PROCID", "_NUM_TASKS", "GPUFEED_ARENA_DIR"}, func(end string) bool { return strings.HasSuffix(name, end) })
	}
	for _, pair := range p.env.get(p.root, host.Proc(p.PID, "environ"), kept) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

// lazy is a list of words in a process's memory, which cannot be read while a
// hung page fault holds that memory. Such a read is left to end when it can.
type lazy struct {
	words   []string
	pending chan []string
	read    bool
}

func (l *lazy) forget() { l.read = l.pending != nil }

func (l *lazy) get(root host.Root, path string, keep func(string) bool) []string {
	const mostWords, longestWord = 64, 512
	if !l.read {
		result := make(chan []string, 1)
		l.read, l.pending = true, result
		go func() {
			var words []string
			for word := range strings.SplitSeq(root.Text(path), "\x00") {
				if word != "" && len(words) < mostWords && keep(word) {
					words = append(words, strings.Clone(word[:min(len(word), longestWord)]))
				}
			}
			result <- words
		}()
		select {
		case l.words = <-result:
			l.pending = nil
		case <-time.After(2 * time.Second):
		}
	}
	select {
	case l.words = <-l.pending:
		l.pending = nil
	default:
	}
	return l.words
}
