package cuda

import (
	"errors"
	"unsafe"
)

// Pointer is an address in GPU memory.
type Pointer uint64

// Alloc reserves GPU memory.
func (c *Context) Alloc(size int) (Pointer, error) {
	var p Pointer
	err := c.driver.check("cuMemAlloc", c.driver.alloc(&p, uintptr(size)))
	return p, err
}

// Free returns memory from Alloc.
func (c *Context) Free(p Pointer) error { return c.driver.check("cuMemFree", c.driver.free(p)) }

// AllocPinned reserves page-locked host memory, which the GPU copies from and to
// without the CPU.
func (c *Context) AllocPinned(size int) ([]byte, error) {
	var p *byte
	if err := c.driver.check("cuMemHostAlloc", c.driver.pin(&p, uintptr(size), 0)); err != nil {
		return nil, err
	}
	return unsafe.Slice(p, size), nil
}

// FreePinned returns memory from AllocPinned.
func (c *Context) FreePinned(b []byte) error {
	return c.driver.check("cuMemFreeHost", c.driver.unpin(unsafe.SliceData(b)))
}

// Upload copies any host memory to the GPU, and returns when it is there.
func (c *Context) Upload(to Pointer, from []byte) error {
	s := Stream{driver: c.driver}
	return errors.Join(s.Upload(to, from), s.Sync())
}

// Download copies from the GPU to any host memory, and returns when it is there.
func (c *Context) Download(to []byte, from Pointer) error {
	s := Stream{driver: c.driver}
	return errors.Join(s.Download(to, from), s.Sync())
}

// Stream runs copies in order, in the background. Their host memory must come
// from AllocPinned and stay untouched until Sync returns.
type Stream struct {
	driver *Driver
	handle uintptr
}

// NewStream creates a stream that waits for no other.
func (c *Context) NewStream() (*Stream, error) {
	const nonBlocking = 1
	s := &Stream{driver: c.driver}
	if err := c.driver.check("cuStreamCreate", c.driver.streamCreate(&s.handle, nonBlocking)); err != nil {
		return nil, err
	}
	return s, nil
}

// Upload starts a copy to the GPU.
func (s *Stream) Upload(to Pointer, from []byte) error {
	return s.driver.check("cuMemcpyHtoDAsync", s.driver.upload(to, unsafe.SliceData(from), uintptr(len(from)), s.handle))
}

// Download starts a copy from the GPU.
func (s *Stream) Download(to []byte, from Pointer) error {
	return s.driver.check("cuMemcpyDtoHAsync", s.driver.download(unsafe.SliceData(to), from, uintptr(len(to)), s.handle))
}

// Sync waits for everything started on the stream.
func (s *Stream) Sync() error {
	return s.driver.check("cuStreamSynchronize", s.driver.streamSync(s.handle))
}

// Close destroys the stream.
func (s *Stream) Close() error {
	return s.driver.check("cuStreamDestroy", s.driver.streamDestroy(s.handle))
}
