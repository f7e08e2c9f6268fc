package sampler

import (
	"encoding/binary"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// call is the system call that a thread is blocked in. Number -1 is none: a page fault.
type call struct {
	number int64
	args   [4]uint64
	stack  uint64
}

func parseCall(text string) (c call, ok bool) {
	f := strings.Fields(text)
	if len(f) < 3 {
		return c, false
	}
	number, err := strconv.ParseInt(f[0], 10, 64)
	c.number = number
	for i := range min(len(c.args), len(f)-1) {
		c.args[i], _ = strconv.ParseUint(f[i+1], 0, 64)
	}
	c.stack, _ = strconv.ParseUint(f[len(f)-2], 0, 64)
	return c, err == nil
}

// callKind says what a call's arguments are.
type callKind int

const (
	unknownCall  callKind = iota
	readsFD               // (fd, ...)
	writesFD              // (fd, ...)
	inspectsFD            // (fd, ...)
	inspectsPath          // (path, ...)
	inspectsAt            // (dirfd, path, ...)
	asyncRead
	polls   // (pollfds, count, ...)
	selects // (count, readfds, ...)
	epolls  // (epfd, ...)
	locks   // (address, operation, value, timeout)
	joins
	sleeps
)

func kindOf(number int64) callKind {
	switch number {
	case unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_READV, unix.SYS_PREADV, unix.SYS_PREADV2, unix.SYS_READAHEAD, unix.SYS_FADVISE64,
		unix.SYS_RECVFROM, unix.SYS_RECVMSG, unix.SYS_RECVMMSG, unix.SYS_SPLICE, unix.SYS_COPY_FILE_RANGE:
		return readsFD
	case unix.SYS_WRITE, unix.SYS_WRITEV, unix.SYS_PWRITE64, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_CONNECT, unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		return writesFD
	case unix.SYS_FSTAT, unix.SYS_FSTATFS, unix.SYS_GETDENTS64, unix.SYS_CLOSE, unix.SYS_LSEEK, unix.SYS_FGETXATTR, unix.SYS_IOCTL:
		return inspectsFD
	case unix.SYS_STATFS, unix.SYS_GETXATTR, unix.SYS_LGETXATTR:
		return inspectsPath
	case unix.SYS_OPENAT, unix.SYS_OPENAT2, unix.SYS_NEWFSTATAT, unix.SYS_STATX, unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_READLINKAT:
		return inspectsAt
	case unix.SYS_IO_GETEVENTS, unix.SYS_IO_PGETEVENTS, unix.SYS_IO_SUBMIT, unix.SYS_IO_URING_ENTER:
		return asyncRead
	case unix.SYS_PPOLL:
		return polls
	case unix.SYS_PSELECT6:
		return selects
	case unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_PWAIT2:
		return epolls
	case unix.SYS_FUTEX:
		return locks
	case unix.SYS_WAIT4, unix.SYS_WAITID:
		return joins
	case unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP:
		return sleeps
	}
	return legacyKindOf(number)
}

// mostPolled bounds the descriptors that one sample looks at.
const mostPolled = 32

// blocked follows a call to the file or socket behind it.
func (s *Sampler) blocked(p *process, t *thread, c call) glimpse {
	fd := int(int32(c.args[0]))
	switch kindOf(c.number) {
	case readsFD:
		return s.onDescriptor(p, fd, recording.StorageRead)
	case writesFD:
		return s.onDescriptor(p, fd, recording.Other)
	case inspectsFD:
		return s.onDescriptor(p, fd, recording.StorageMetadata)
	case inspectsPath:
		return s.onFile(p, p.pathAt(s, unix.AT_FDCWD, c.args[0]), recording.StorageMetadata)
	case inspectsAt:
		return s.onFile(p, p.pathAt(s, fd, c.args[1]), recording.StorageMetadata)
	case asyncRead:
		return busyWith(recording.StorageRead, "")
	case polls:
		var fds []int
		for entries := p.memory(s, c.args[0], 8*int(min(c.args[1], mostPolled))); len(entries) >= 8; entries = entries[8:] {
			fds = append(fds, int(int32(binary.NativeEndian.Uint32(entries))))
		}
		return s.awaiting(p, fds)
	case selects:
		var fds []int
		set := p.memory(s, c.args[1], int(min(c.args[0], 1024)+7)/8)
		for fd := range 8 * len(set) {
			if set[fd/8]>>(fd%8)&1 == 1 {
				fds = append(fds, fd)
			}
		}
		return s.awaiting(p, fds)
	case epolls:
		return s.awaiting(p, p.epolled(s, fd))
	case locks:
		return waitingOn(lockKind(c))
	case joins:
		return waitingOn(OnChild)
	case sleeps:
		return glimpse{state: asleep}
	}
	if wchan, _ := s.read(t, "wchan"); reclaims(wchan) {
		return busyWith(recording.MemoryPressure, "")
	}
	if stat := s.stat(t); c.number != -1 || len(stat) == 0 || stat[0] != "D" && stat[0] != "S" {
		return glimpse{state: asleep}
	}
	if p.swapping(s) {
		return busyWith(recording.MemoryPressure, "")
	}
	// The faulting address is not shown, so the largest mapped data file stands for it.
	if path := p.mappedData(s); path != "" {
		return s.onFile(p, path, recording.StorageRead)
	}
	return glimpse{state: asleep}
}

// lockKind tells the semaphores and conditions that queues are made of from the bare
// futexes of mutexes and of OpenMP's barriers.
func lockKind(c call) Wait {
	const operation, waitBitset = 0x7f, 9
	switch {
	case c.args[1]&operation != waitBitset:
		return OnMutex
	case c.args[3] != 0:
		return OnTimedLock
	}
	return OnLock
}

func (s *Sampler) onDescriptor(p *process, fd int, cause recording.Cause) glimpse {
	switch target := p.link(s, "fd/"+strconv.Itoa(fd)); {
	case strings.HasPrefix(target, "/dev/") && !strings.HasPrefix(target, "/dev/shm/"):
		return glimpse{state: asleep}
	case strings.HasPrefix(target, "/"):
		return s.onFile(p, strings.TrimSuffix(target, " (deleted)"), cause)
	case target == "" && cause != recording.Other:
		// A close has already given up its descriptor, and a short read may be over by now.
		return busyWith(cause, p.lastMount)
	}
	return s.awaiting(p, []int{fd})
}

func (s *Sampler) onFile(p *process, path string, cause recording.Cause) glimpse {
	mount, _ := p.mountTable(s).Containing(path)
	g := busyWith(cause, mount.Point)
	if cause != recording.Other && mount.Point != "" {
		g.Path, g.Mount, p.lastMount = path, mount, mount.Point
	} else if cause == recording.Other && !mount.InMemory() {
		g.wait, g.Mount = OnWrite, mount
	}
	return g
}
