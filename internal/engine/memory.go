package engine

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

// slots divides one allocation into page-aligned buffers.
type slots struct {
	memory []byte
	stride int
	size   int
}

func strideFor(blockSize int) int { return roundUp(blockSize, os.Getpagesize()) }

func roundUp(n, to int) int { return (n + to - 1) / to * to }

func (s slots) Depth() int { return len(s.memory) / s.stride }

func (s slots) Buffer(slot int) []byte { return s.memory[slot*s.stride:][:s.size:s.size] }

// hostMemory gives an engine buffers outside the Go heap, which the kernel may
// write to at any time.
type hostMemory struct {
	slots
	mapping []byte
}

func newHostMemory(c Config) (hostMemory, error) {
	stride := strideFor(c.BlockSize)
	size := stride * c.Depth
	mapping, err := unix.Mmap(-1, 0, roundUp(size, hugePage)+hugePage,
		unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return hostMemory{}, fmt.Errorf("allocate %d bytes of I/O buffers: %w", size, err)
	}
	skip := int(-address(mapping) % hugePage)
	memory := mapping[skip:][:size]
	if size >= hugePage/4 {
		// In a huge page a 1 MiB request is one segment for the device instead
		// of 256. It is only advice, so a refusal changes nothing else.
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	}
	// Fault the pages in now, not during the first measured requests.
	for i := 0; i < size; i += os.Getpagesize() {
		memory[i] = 0
	}
	return hostMemory{slots{memory, stride, c.BlockSize}, mapping}, nil
}

func (hostMemory) Put(_, _ int) error { return nil }
func (hostMemory) Get(_, _ int) error { return nil }
func (m hostMemory) free() error      { return unix.Munmap(m.mapping) }

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// table hands out small reusable indexes for attached files.
type table[T any] struct {
	items []T
	spare []File
}

func (t *table[T]) add(item T) File {
	if n := len(t.spare); n > 0 {
		f := t.spare[n-1]
		t.spare, t.items[f] = t.spare[:n-1], item
		return f
	}
	t.items = append(t.items, item)
	return File(len(t.items) - 1)
}

func (t *table[T]) remove(f File) T {
	var zero T
	item := t.items[f]
	t.items[f], t.spare = zero, append(t.spare, f)
	return item
}
