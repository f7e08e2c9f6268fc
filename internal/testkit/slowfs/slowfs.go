// Package slowfs mirrors a folder through FUSE with planted delays, bandwidth
// limits, freezes and errors.
package slowfs

import (
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Op is a kind of operation that can be slowed or failed.
type Op int

// The operations. Open covers create; Stat covers look-ups and listings.
const (
	Open Op = iota
	Stat
	Read
	Write
	Sync
	ops
)

// Faults says how the mount misbehaves. The zero value is a faithful mirror.
type Faults struct {
	Delay [ops]time.Duration
	// ReadRate and WriteRate limit each direction, and SharedRate their sum, in bytes a second.
	ReadRate, WriteRate, SharedRate float64
	// Fail, if set, is asked before each operation; a non-zero answer fails it.
	Fail func(op Op, path string) syscall.Errno
	// Cached lets the page cache serve an open file, which mmap needs.
	Cached bool
}

// Mount is a mounted mirror.
type Mount struct {
	Dir    string
	server *fuse.Server

	mu                  sync.Mutex
	faults              Faults
	thawed              chan struct{} // nil unless frozen
	read, write, shared time.Time     // when each limit is next free
}

// New mirrors source at the empty folder dir.
func New(source, dir string, faults Faults) (*Mount, error) {
	m := &Mount{Dir: dir, faults: faults}
	root := &fs.LoopbackRoot{Path: source}
	root.RootNode = &node{LoopbackNode: &fs.LoopbackNode{RootData: root}, mount: m}
	var uncached time.Duration
	server, err := fs.Mount(dir, root.RootNode, &fs.Options{
		EntryTimeout: &uncached, AttrTimeout: &uncached,
		MountOptions: fuse.MountOptions{
			Name: "slowfs", FsName: "slowfs", DirectMount: true, AllowOther: syscall.Geteuid() == 0,
			MaxWrite: 1 << 20, MaxBackground: 256, DisableXAttrs: true, DisableSplice: true,
		},
	})
	m.server = server
	keepFromChildren()
	return m, err
}

// keepFromChildren stops commands from inheriting the FUSE connections. One that did
// would keep a mount alive with no server if the test were killed, and hang on it for good.
func keepFromChildren() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if target, _ := os.Readlink("/proc/self/fd/" + entry.Name()); target == "/dev/fuse" {
			fd, _ := strconv.Atoi(entry.Name())
			syscall.CloseOnExec(fd)
		}
	}
}

// T is the part of testing.TB that Temp needs.
type T interface {
	TempDir() string
	Cleanup(func())
	Fatalf(format string, args ...any)
}

// Temp mirrors source for the length of a test.
func Temp(t T, source string, faults Faults) *Mount {
	m, err := New(source, t.TempDir(), faults)
	if err != nil {
		t.Fatalf("mounting FUSE (install fuse3): %v", err)
	}
	t.Cleanup(m.Close)
	return m
}

// Set replaces the faults.
func (m *Mount) Set(faults Faults) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.faults = faults
}

// Freeze holds every operation until Thaw.
func (m *Mount) Freeze() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.thawed == nil {
		m.thawed = make(chan struct{})
	}
}

// Thaw ends a freeze.
func (m *Mount) Thaw() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.thawed != nil {
		close(m.thawed)
		m.thawed = nil
	}
}

// Close unmounts, detaching the mount if something still holds it.
func (m *Mount) Close() {
	m.Thaw()
	if m.server.Unmount() != nil {
		_ = syscall.Unmount(m.Dir, syscall.MNT_DETACH)
	}
}

// suffer applies the faults to one operation of size bytes.
func (m *Mount) suffer(op Op, path func() string, size int) syscall.Errno {
	m.mu.Lock()
	faults, thawed := m.faults, m.thawed
	wait := reserve(&m.shared, size, faults.SharedRate)
	if op == Read {
		wait = max(wait, reserve(&m.read, size, faults.ReadRate))
	} else {
		wait = max(wait, reserve(&m.write, size, faults.WriteRate))
	}
	m.mu.Unlock()
	if thawed != nil {
		<-thawed
	}
	time.Sleep(wait + faults.Delay[op])
	if faults.Fail != nil {
		return faults.Fail(op, path())
	}
	return 0
}

// reserve queues size bytes on a link and returns how long they take to cross.
// A little credit makes up for late wake-ups, so that the rate is met exactly.
func reserve(free *time.Time, size int, rate float64) time.Duration {
	if rate <= 0 || size == 0 {
		return 0
	}
	if earliest := time.Now().Add(-5 * time.Millisecond); free.Before(earliest) {
		*free = earliest
	}
	*free = free.Add(time.Duration(float64(size) / rate * float64(time.Second)))
	return max(time.Until(*free), 0)
}
