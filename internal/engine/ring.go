package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The parts of linux/io_uring.h that the engine uses.
const (
	setupCoopTaskrun  = 1 << 8
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13

	featureExtArg = 1 << 8 // Linux 5.11; implies a single mapping for both queues

	enterGetEvents = 1 << 0
	enterExtArg    = 1 << 3

	offsetEntries = 0x10000000

	registerBuffers     = 0
	registerFiles       = 2
	registerFilesUpdate = 6
	registerMaxWorkers  = 19

	opReadFixed  = 4
	opWriteFixed = 5
	opRead       = 22
	opWrite      = 23

	entryFixedFile = 1 << 0
)

type ringParams struct {
	sqEntries, cqEntries, flags uint32
	_                           [2]uint32
	features                    uint32
	_                           [4]uint32
	sq                          struct {
		head, tail, mask, _, _, _, array uint32
		_                                [3]uint32
	}
	cq struct {
		head, tail, mask, _, _, entries uint32
		_                               [4]uint32
	}
}

type submissionEntry struct {
	opcode, flags uint8
	_             uint16
	fd            int32
	offset        uint64
	address       uint64
	length        uint32
	_             uint32
	userData      uint64
	buffer        uint16
	_             [22]byte
}

type completionEntry struct {
	userData uint64
	result   int32
	_        uint32
}

// ring is a pair of queues shared with the kernel.
type ring struct {
	fd              int
	queues, entries []byte // the mappings

	sqHead, sqTail, cqHead, cqTail *uint32
	submissions                    []submissionEntry
	completions                    []completionEntry
	tail                           uint32 // of submissions, ahead of sqTail until enter

	// The kernel reads these by address during enter.
	timeout unix.Timespec
	waitArg struct{ _, _, timeout uint64 }
}

func newRing(depth int) (*ring, error) {
	// With deferred task work (Linux 6.1) completions are collected in batches
	// when asked for, instead of interrupting the thread one by one.
	fd, params, err := setupRing(depth, setupCoopTaskrun|setupSingleIssuer|setupDeferTaskrun)
	if errors.Is(err, unix.EINVAL) {
		fd, params, err = setupRing(depth, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("io_uring_setup: %w", err)
	}
	r := &ring{fd: fd}
	if params.features&featureExtArg == 0 {
		return nil, errors.Join(errors.New("io_uring needs Linux 5.11 or later"), r.close())
	}
	if err := r.mapQueues(params); err != nil {
		return nil, errors.Join(fmt.Errorf("map the io_uring queues: %w", err), r.close())
	}
	r.waitArg.timeout = uint64(uintptr(unsafe.Pointer(&r.timeout)))
	return r, nil
}

func setupRing(depth int, flags uint32) (int, *ringParams, error) {
	params := &ringParams{flags: flags}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(depth), uintptr(unsafe.Pointer(params)), 0)
	if errno != 0 {
		return 0, nil, errno
	}
	return int(fd), params, nil
}

func (r *ring) mapQueues(p *ringParams) (err error) {
	const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	size := max(p.sq.array+p.sqEntries*4, p.cq.entries+p.cqEntries*uint32(unsafe.Sizeof(completionEntry{})))
	if r.queues, err = unix.Mmap(r.fd, 0, int(size), protection, flags); err != nil {
		return err
	}
	size = p.sqEntries * uint32(unsafe.Sizeof(submissionEntry{}))
	if r.entries, err = unix.Mmap(r.fd, offsetEntries, int(size), protection, flags); err != nil {
		return err
	}
	word := func(offset uint32) *uint32 { return (*uint32)(unsafe.Pointer(&r.queues[offset])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = word(p.sq.head), word(p.sq.tail), word(p.cq.head), word(p.cq.tail)
	r.submissions = unsafe.Slice((*submissionEntry)(unsafe.Pointer(&r.entries[0])), p.sqEntries)
	r.completions = unsafe.Slice((*completionEntry)(unsafe.Pointer(&r.queues[p.cq.entries])), p.cqEntries)
	for i := range p.sqEntries {
		*word(p.sq.array + 4*i) = i
	}
	return nil
}

// next claims a submission entry. There is always one, since the ring has at
// least as many entries as the engine has slots.
func (r *ring) next() *submissionEntry {
	entry := &r.submissions[r.tail&uint32(len(r.submissions)-1)]
	r.tail++
	return entry
}

// enter submits the claimed entries and waits for want completions, in one
// system call. A timeout or a signal is not an error.
func (r *ring) enter(want int, timeout time.Duration) error {
	atomic.StoreUint32(r.sqTail, r.tail)
	r.timeout = unix.NsecToTimespec(max(timeout, 0).Nanoseconds())
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd),
		uintptr(r.tail-atomic.LoadUint32(r.sqHead)), uintptr(want), enterGetEvents|enterExtArg,
		uintptr(unsafe.Pointer(&r.waitArg)), unsafe.Sizeof(r.waitArg))
	if errno == 0 || errno == unix.ETIME || errno == unix.EINTR || errno == unix.EAGAIN || errno == unix.EBUSY {
		return nil
	}
	return fmt.Errorf("io_uring_enter: %w", errno)
}

// reap passes every completion to visit.
func (r *ring) reap(visit func(completionEntry)) {
	head, tail := *r.cqHead, atomic.LoadUint32(r.cqTail)
	for ; head != tail; head++ {
		visit(r.completions[head&uint32(len(r.completions)-1)])
	}
	atomic.StoreUint32(r.cqHead, head)
}

func (r *ring) register(opcode uintptr, arg unsafe.Pointer, count int) error {
	_, _, errno := unix.Syscall6(unix.SYS_IO_URING_REGISTER, uintptr(r.fd), opcode, uintptr(arg), uintptr(count), 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

func (r *ring) close() error {
	return errors.Join(unmap(r.queues), unmap(r.entries), unix.Close(r.fd))
}
