// Package trace counts a process tree's file I/O in the kernel, with eBPF: libcufile's USDT probes
// tell which path each transfer took, and system calls show what never entered cuFile.
//
// It needs root and a kernel with BTF, 5.5 or newer. Everything is attached through descriptors, so
// nothing outlives gpufeed.
package trace

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Event is what one process did to one file in one way, over a short time.
type Event struct {
	PID     int
	Command string
	Source  Source
	Write   bool
	// HostBuffer says that cuFile named no GPU for the buffer.
	HostBuffer bool

	MountID      int
	Major, Minor uint32
	Inode        uint64
	// Path starts at the root of the file system. A very deep one is cut, and starts with "…".
	Path string

	// Ops and Bytes count what succeeded. Asked counts the bytes requested, of failures too.
	Ops, Bytes, Asked, Errors, Bounced uint64
}

// Lost counts what the trace missed. The first three found the kernel's table full: system calls each way, and cuFile's transfers.
type Lost struct {
	Reads  uint64 `json:"reads,omitempty"`
	Writes uint64 `json:"writes,omitempty"`
	CuFile uint64 `json:"cufile,omitempty"`
	// Skipped counts the system calls and forks, of any process, for which a preemptible kernel did not run the trace.
	Skipped uint64 `json:"skipped,omitempty"`
}

const (
	maxRows      = 1 << 15
	maxProcesses = 1 << 15
)

type maps struct{ tracked, counts, epoch, control, blank *ebpf.Map }

// Tracer is a running trace. It is not safe for concurrent use.
type Tracer struct {
	layout      layout
	maps        maps
	epoch       uint32
	libraries   []os.FileInfo
	tracepoints []*ebpf.Program
	// entries holds the links on cuFile's calls, links all the others, and owned what they use.
	entries, links, owned []io.Closer
}

// Start traces the given processes and all that they start from now on.
func Start(pids ...int) (*Tracer, error) {
	t := &Tracer{}
	if err := t.start(pids); err != nil {
		t.Close()
		if errors.Is(err, unix.EPERM) && os.Geteuid() != 0 {
			return nil, errors.New("eBPF needs root")
		} else if errors.Is(err, unix.EPERM) {
			return nil, errors.New("eBPF is not permitted here; a container needs --privileged")
		}
		return nil, err
	}
	return t, nil
}

func (t *Tracer) start(pids []int) error {
	if os.Geteuid() == 0 {
		_ = rlimit.RemoveMemlock() // only kernels before 5.11 need it
	}
	single := func(size uintptr) ebpf.MapSpec {
		return ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(size), MaxEntries: 1}
	}
	var err error
	for into, spec := range map[**ebpf.Map]ebpf.MapSpec{
		&t.maps.tracked: {Type: ebpf.LRUHash, KeySize: 4, ValueSize: 4, MaxEntries: maxProcesses},
		&t.maps.counts:  {Type: ebpf.Hash, KeySize: uint32(unsafe.Sizeof(key{})), ValueSize: uint32(unsafe.Sizeof(row{})), MaxEntries: maxRows},
		&t.maps.epoch:   single(4), &t.maps.control: single(unsafe.Sizeof(control{})), &t.maps.blank: single(unsafe.Sizeof(row{})),
	} {
		if *into, err = ebpf.NewMap(&spec); err != nil {
			return err
		}
		t.owned = append(t.owned, *into)
	}
	if t.layout, err = readLayout(); err != nil {
		return err
	}
	if err := t.attachTracepoint("sched_process_fork", (*assembler).onFork); err != nil {
		return err
	}
	for _, pid := range pids {
		if err := t.Track(pid); err != nil {
			return err
		}
	}
	return t.attachTracepoint("sys_exit", (*assembler).onSyscallExit)
}

// Track adds a process that is already running.
func (t *Tracer) Track(pid int) error { return t.maps.tracked.Put(uint32(pid), uint32(0)) }

// Forget stops counting a process. Its children so far stay tracked.
func (t *Tracer) Forget(pid int) { _ = t.maps.tracked.Delete(uint32(pid)) }

func (t *Tracer) load(kind ebpf.ProgramType, write func(*assembler)) (*ebpf.Program, error) {
	a := &assembler{layout: t.layout, maps: &t.maps}
	write(a)
	// The kernel lends the helpers that read its memory only to programs under a GPL-compatible licence.
	return ebpf.NewProgram(&ebpf.ProgramSpec{Name: "gpufeed", Type: kind, License: "Dual MIT/GPL", Instructions: a.code})
}

func (t *Tracer) attachTracepoint(name string, write func(*assembler)) error {
	program, err := t.load(ebpf.RawTracepoint, write)
	if err != nil {
		return fmt.Errorf("tracing %s: %w", name, err)
	}
	t.tracepoints, t.owned = append(t.tracepoints, program), append(t.owned, program)
	attached, err := link.AttachRawTracepoint(link.RawTracepointOptions{Name: name, Program: program})
	if err != nil {
		return fmt.Errorf("tracing %s: %w", name, err)
	}
	t.links = append(t.links, attached)
	return nil
}

// Attach puts probes on a copy of libcufile, all or none. It reports whether they are new.
func (t *Tracer) Attach(path string) (fresh bool, err error) {
	info, err := os.Stat(path)
	if err != nil || slices.ContainsFunc(t.libraries, func(known os.FileInfo) bool { return os.SameFile(known, info) }) {
		return false, err
	}
	sites, err := readSites(path)
	if err != nil {
		return false, err
	}
	library, err := link.OpenExecutable(path)
	if err != nil {
		return false, err
	}
	// The kernel's check of each program is the slow part, and a job may be about to start its I/O.
	programs := make([]*ebpf.Program, len(sites))
	var loading errgroup.Group
	for i, s := range sites {
		loading.Go(func() (err error) {
			programs[i], err = t.load(ebpf.Kprobe, func(a *assembler) { a.onSite(s) })
			return err
		})
	}
	err = loading.Wait()
	for _, program := range programs {
		defer program.Close() // a link holds its own reference
	}
	if err != nil {
		return false, err
	}

	var links, entries []io.Closer
	for i, s := range sites { // calls come last, so none is counted without its transfers
		attached, err := library.Uprobe("", programs[i], &link.UprobeOptions{Address: s.offset})
		if err != nil {
			closeAll(append(links, entries...))
			return false, fmt.Errorf("probing %s: %w", s.name, err)
		}
		if _, isCall := calls[s.name]; isCall {
			entries = append(entries, attached)
		} else {
			links = append(links, attached)
		}
	}
	t.libraries, t.links, t.entries = append(t.libraries, info), append(t.links, links...), append(t.entries, entries...)
	return true, nil
}

// Drain hands over the events that the kernel has finished with. Call it a few times a second.
func (t *Tracer) Drain(take func(Event)) {
	t.epoch++
	_ = t.maps.epoch.Put(uint32(0), t.epoch) // if it fails, rows just stay longer
	t.drain(take, t.epoch-1)                 // a program may still be adding to the epoch that just ended
}

func (t *Tracer) drain(take func(Event), before uint32) {
	var keys []key
	var k key
	for err := t.maps.counts.NextKey(nil, &k); err == nil; err = t.maps.counts.NextKey(k, &k) {
		if k.Epoch < before {
			keys = append(keys, k)
		}
	}
	var r row
	for _, k := range keys {
		if t.maps.counts.Lookup(k, unsafe.Pointer(&r)) == nil {
			take(newEvent(k, &r))
			_ = t.maps.counts.Delete(k)
		}
	}
}

// Stop detaches and hands over the rest.
func (t *Tracer) Stop(take func(Event)) Lost {
	closeAll(t.entries) // first, so that calls in flight have time to end
	closeAll(t.links)
	t.entries, t.links = nil, nil
	t.drain(take, t.epoch+1)
	var c control
	_ = t.maps.control.Lookup(uint32(0), &c)
	lost := Lost{Reads: c.LostReads, Writes: c.LostWrites, CuFile: c.LostCuFile}
	for _, program := range t.tracepoints {
		if stats, err := program.Stats(); err == nil {
			lost.Skipped += stats.RecursionMisses
		}
	}
	t.Close()
	return lost
}

// Close abandons the trace.
func (t *Tracer) Close() {
	closeAll(slices.Concat(t.entries, t.links))
	closeAll(t.owned)
	t.entries, t.links, t.owned = nil, nil, nil
}

// closeAll works in parallel, since the kernel waits out a grace period for each probe.
func closeAll(closers []io.Closer) {
	var group sync.WaitGroup
	for _, c := range closers {
		group.Go(func() { _ = c.Close() })
	}
	group.Wait()
}

func newEvent(k key, r *row) Event {
	names, _, _ := strings.Cut(string(r.Names[:]), "\x00\x00")
	parts := strings.Split(strings.TrimSuffix(names, "\x00"), "\x00")
	slices.Reverse(parts)
	e := Event{
		PID: int(k.PID), Command: unix.ByteSliceToString(r.Command[:]),
		Source: Source(k.Kind & sourceMask), Write: k.Kind&writing != 0, HostBuffer: k.Kind&hostBuffer != 0,
		MountID: int(k.Mount), Major: k.Device >> 20, Minor: k.Device & (1<<20 - 1), Inode: k.Inode,
		Ops: r.Ops, Bytes: r.Bytes, Asked: r.Asked, Errors: r.Errors, Bounced: r.Bounced,
	}
	if r.Rooted != 0 {
		e.Path = "/" + strings.Join(parts, "/")
	} else if names != "" {
		e.Path = "…/" + strings.Join(parts, "/")
	}
	return e
}
