package engine

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// blocking is the queue of an engine that does one request at a time.
type blocking struct {
	run    func(Request) (int, error)
	queued bool
	next   Request
	done   [1]Completion
}

func (b *blocking) Submit(r Request) { b.next, b.queued = r, true }

func (b *blocking) Wait(int, time.Duration) ([]Completion, error) {
	if !b.queued {
		return nil, nil
	}
	b.queued = false
	n, err := b.run(b.next)
	b.done[0] = Completion{Slot: b.next.Slot, N: n, Err: err}
	return b.done[:], nil
}

// descriptors attaches files for engines that need only their descriptors.
type descriptors struct{}

func (descriptors) Attach(fd int) (File, error) { return File(fd), nil }
func (descriptors) Detach(File) error           { return nil }

type preadEngine struct {
	hostMemory
	descriptors
	blocking
}

func openPread(c Config) (Engine, error) {
	memory, err := newHostMemory(c)
	if err != nil {
		return nil, err
	}
	e := &preadEngine{hostMemory: memory}
	e.run = func(r Request) (int, error) { return transfer(r, e.Buffer(r.Slot)) }
	return e, nil
}

func (e *preadEngine) Close() error { return e.free() }

// transfer runs a request with pread or pwrite, where r.File is a descriptor.
func transfer(r Request, buffer []byte) (done int, err error) {
	call := unix.Pread
	if r.Op == Write {
		call = unix.Pwrite
	}
	for {
		n, err := call(int(r.File), buffer[done:r.Length], r.Offset+int64(done))
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return done, err
		}
		done += n
		if more, err := unfinished(r, done, n); !more {
			return done, err
		}
	}
}

// unfinished decides whether a request goes on after a call that moved n
// bytes. A short write is continued, because only the next call tells why it
// was short. A read that stops inside a sector has met the end of the file, and
// continuing it would be a misaligned request under O_DIRECT.
func unfinished(r Request, done, n int) (bool, error) {
	const sector = 512
	switch {
	case done == r.Length:
		return false, nil
	case r.Op == Read:
		return n > 0 && (r.Offset+int64(done))%sector == 0, nil
	case n == 0:
		return false, io.ErrShortWrite
	}
	return true, nil
}
