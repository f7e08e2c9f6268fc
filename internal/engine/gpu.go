package engine

import (
	"errors"

	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/cufile"
)

// GPU is the device that an engine transfers to and from. Engines may share one.
type GPU struct {
	Context *cuda.Context
	CuFile  *cufile.Library // open; required by the CuFile engine
}

// Resident is implemented by the GPU engines.
type Resident interface {
	// Memory is the GPU memory that the slot's requests fill or drain.
	Memory(slot int) cuda.Pointer
}

// gpuMemory gives each slot a buffer on the GPU and a host copy for Put and Get.
type gpuMemory struct {
	slots
	context *cuda.Context
	device  []cuda.Pointer
	streams []*cuda.Stream
	undo    []func() error
}

// allocate may fail half way; call free in either case.
func (m *gpuMemory) allocate(c Config) (err error) {
	m.context = c.GPU.Context
	if err := m.context.Bind(); err != nil {
		return err
	}
	if m.slots, err = m.pin(c); err != nil {
		return err
	}
	for range c.Depth {
		// Small allocations share GPU pages, and cuFile pins whole 64 KiB ones.
		p, err := m.context.Alloc(roundUp(c.BlockSize, 64<<10))
		if err != nil {
			return err
		}
		m.device = append(m.device, p)
		m.undo = append(m.undo, func() error { return m.context.Free(p) })
		stream, err := m.context.NewStream()
		if err != nil {
			return err
		}
		m.streams = append(m.streams, stream)
		m.undo = append(m.undo, stream.Close)
	}
	return nil
}

// pin allocates a page-locked buffer for each slot, aligned for O_DIRECT, which
// the driver does not promise.
func (m *gpuMemory) pin(c Config) (slots, error) {
	stride, page := strideFor(c.BlockSize), strideFor(1)
	memory, err := m.context.AllocPinned(stride*c.Depth + page)
	if err != nil {
		return slots{}, err
	}
	m.undo = append(m.undo, func() error { return m.context.FreePinned(memory) })
	skip := -address(memory) % uintptr(page)
	return slots{memory[skip:][:stride*c.Depth], stride, c.BlockSize}, nil
}

func (m *gpuMemory) Memory(slot int) cuda.Pointer { return m.device[slot] }

func (m *gpuMemory) Put(slot, n int) error {
	return errors.Join(m.streams[slot].Upload(m.device[slot], m.Buffer(slot)[:n]), m.streams[slot].Sync())
}

func (m *gpuMemory) Get(slot, n int) error {
	return errors.Join(m.streams[slot].Download(m.Buffer(slot)[:n], m.device[slot]), m.streams[slot].Sync())
}

func (m *gpuMemory) free() (err error) {
	for i := len(m.undo) - 1; i >= 0; i-- {
		err = errors.Join(err, m.undo[i]())
	}
	m.undo = nil
	return err
}
