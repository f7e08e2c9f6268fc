package engine

import (
	"errors"
	"fmt"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// mmapEngine copies to and from mapped files, so its I/O is page faults. A file
// cannot grow through a mapping: give it its size before attaching it.
type mmapEngine struct {
	hostMemory
	blocking
	files table[[]byte]
}

func openMmap(c Config) (Engine, error) {
	memory, err := newHostMemory(c)
	if err != nil {
		return nil, err
	}
	e := &mmapEngine{hostMemory: memory}
	e.run = e.copy
	return e, nil
}

func (e *mmapEngine) Attach(fd int) (File, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return 0, err
	}
	if stat.Size == 0 {
		return e.files.add(nil), nil
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return 0, err
	}
	protection := unix.PROT_READ
	if flags&unix.O_ACCMODE == unix.O_RDWR {
		protection |= unix.PROT_WRITE
	}
	mapping, err := unix.Mmap(fd, 0, int(stat.Size), protection, unix.MAP_SHARED)
	if err != nil {
		return 0, fmt.Errorf("mmap: %w", err)
	}
	return e.files.add(mapping), nil
}

func (e *mmapEngine) Detach(f File) error { return unmap(e.files.remove(f)) }

func unmap(mapping []byte) error {
	if mapping == nil {
		return nil
	}
	return unix.Munmap(mapping)
}

var errFault = fmt.Errorf("the mapped file could not be paged in or out: %w", unix.EIO)

func (e *mmapEngine) copy(r Request) (n int, err error) {
	// An I/O error or a full disk arrives as SIGBUS.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			n, err = 0, errFault
		default:
			panic(cause)
		}
	}()
	mapping := e.files.items[r.File]
	window := mapping[min(r.Offset, int64(len(mapping))):]
	buffer := e.Buffer(r.Slot)[:r.Length]
	if r.Op == Read {
		return copy(buffer, window), nil
	}
	if n = copy(window, buffer); n < r.Length {
		return n, unix.EFBIG
	}
	return n, nil
}

func (e *mmapEngine) Close() error {
	err := e.free()
	for _, mapping := range e.files.items {
		err = errors.Join(err, unmap(mapping))
	}
	return err
}
