package engine

import (
	"errors"

	"github.com/gpufeed/gpufeed/internal/nvidia/cufile"
)

// cuFileEngine hands each request to libcufile, which alone decides whether the
// bytes go directly or through host memory.
type cuFileEngine struct {
	gpuMemory
	blocking
	library *cufile.Library
	files   table[cufile.File]
}

func openCuFile(c Config) (Engine, error) {
	if c.GPU.CuFile == nil {
		return nil, cufile.ErrUnavailable
	}
	e := &cuFileEngine{library: c.GPU.CuFile}
	e.run = e.transfer
	if err := e.allocate(c); err != nil {
		return nil, errors.Join(err, e.free())
	}
	// A buffer that cannot be pinned (a small BAR1) still works, as it would for
	// an application, through the library's own buffers.
	if p := e.device[0]; !c.Unregistered && e.library.RegisterBuffer(p, c.BlockSize) == nil {
		e.undo = append(e.undo, func() error { return e.library.DeregisterBuffer(p) })
	}
	return e, nil
}

func (e *cuFileEngine) Attach(fd int) (File, error) {
	f, err := e.library.Register(fd)
	if err != nil {
		return 0, err
	}
	return e.files.add(f), nil
}

func (e *cuFileEngine) Detach(f File) error {
	e.files.remove(f).Deregister()
	return nil
}

func (e *cuFileEngine) transfer(r Request) (int, error) {
	f, p := e.files.items[r.File], e.device[r.Slot]
	if r.Op == Read {
		return f.ReadAt(p, r.Length, r.Offset)
	}
	n, err := f.WriteAt(p, r.Length, r.Offset)
	if err == nil && n < r.Length {
		err = errors.New("cuFileWrite stopped short; the file system may be full")
	}
	return n, err
}

func (e *cuFileEngine) Close() error {
	for _, f := range e.files.items {
		if f != (cufile.File{}) {
			f.Deregister()
		}
	}
	return e.free()
}
