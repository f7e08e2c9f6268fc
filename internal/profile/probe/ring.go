package probe

import (
	"bytes"
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The header's 64-bit words, as python/gpufeed/_probe/ring.py lays them out.
const (
	wordWritten = iota
	wordSince
	wordKind
	wordThread
	wordLoader
	wordStep
	wordOpens

	headerSize = 64
)

// Ring is what one of the job's processes writes.
type Ring struct {
	file   *os.File
	memory []byte
	read   int64
}

func openRing(path string) (*Ring, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	r := &Ring{file: file}
	if info, err := file.Stat(); err == nil && info.Size() > headerSize {
		if r.memory, err = unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED); err == nil {
			return r, nil
		}
	}
	return nil, errors.Join(errors.New("cannot map "+path), file.Close())
}

// Close releases the ring.
func (r *Ring) Close() {
	_ = unix.Munmap(r.memory)
	_ = r.file.Close()
}

// PID returns the writer's process ID in our namespace, and whether it still lives.
func (r *Ring) PID() (int, bool) {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	err := unix.FcntlFlock(r.file.Fd(), unix.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK
}

func (r *Ring) word(i int) int64 { return atomic.LoadInt64((*int64)(unsafe.Pointer(&r.memory[8*i]))) }

// Open is a span that has not ended. Thread is 0 for the main thread.
type Open struct {
	Since          Nanos
	Kind           Kind
	Thread, Loader int
	Step           int64
}

// Open returns what the process is in the middle of, if anything.
func (r *Ring) Open() (Open, bool) {
	since := r.word(wordSince)
	open := Open{Nanos(since), Kind(r.word(wordKind)), int(r.word(wordThread)), int(r.word(wordLoader)), r.word(wordStep)}
	return open, since != 0 && since == r.word(wordSince)
}

// Opens counts the files that Python has opened during fetches.
func (r *Ring) Opens() int64 { return r.word(wordOpens) }

// Drain returns the new events, and whether some were overwritten before they could be read.
func (r *Ring) Drain() (events []Event, overrun bool) {
	body := r.memory[headerSize:]
	size, written := int64(len(body)), r.word(wordWritten)
	from := max(r.read, written-size)
	if written <= from {
		return nil, false
	}
	text := make([]byte, written-from)
	n := copy(text, body[from%size:])
	copy(text[n:], body)
	// The writer never waits, so it may have lapped the start of the copy.
	if intact := r.word(wordWritten) - size; intact > r.read {
		_, text, _ = bytes.Cut(text[min(max(intact-from, 0), int64(len(text))):], []byte("\n"))
		overrun = true
	}
	r.read = written
	for line := range bytes.Lines(text) {
		if event := parse(line); event != nil {
			events = append(events, event)
		}
	}
	return events, overrun
}
