// Package cufile binds libcufile, the library of GPUDirect Storage. That a call
// succeeds says nothing of the path its bytes took: only Stats tells.
//
// As with package cuda, the calling thread must have bound a CUDA context.
package cufile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/dl"
)

// ErrUnavailable means that no libcufile could be loaded.
var ErrUnavailable = errors.New("libcufile is not installed, or not on LD_LIBRARY_PATH")

// Library is a loaded libcufile.
type Library struct {
	Path string // as it was given to the dynamic loader

	version          func(version *int32) status
	open, close      func() status
	handleRegister   func(handle *uintptr, file *description) status
	handleDeregister func(handle uintptr)
	bufferRegister   func(p cuda.Pointer, size uintptr, flags int32) status
	bufferDeregister func(p cuda.Pointer) status
	read, write      transfer
	errno            func() *int32 // the calling thread's

	statsLevel func(level int32) status
	statsStart func() status
	statsGet   func(stats *level3) status
}

type transfer func(handle uintptr, p cuda.Pointer, size uintptr, offset, within int64) int64

// description is CUfileDescr_t.
type description struct {
	kind, _ int32
	fd, _   int32
	_       uintptr
}

// Load opens the library at path. With an empty path it tries the dynamic
// loader's, then a CUDA toolkit's, then that of a conda or pip installation.
func Load(path string) (*Library, error) {
	names := []string{path}
	if path == "" {
		names = candidates()
	}
	library, err := dl.Open(names...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	l := &Library{Path: library.Name}
	err = library.BindAll(map[string]any{
		"cuFileDriverOpen":       &l.open,
		"cuFileHandleRegister":   &l.handleRegister,
		"cuFileHandleDeregister": &l.handleDeregister,
		"cuFileBufRegister":      &l.bufferRegister,
		"cuFileBufDeregister":    &l.bufferDeregister,
		"cuFileRead":             &l.read,
		"cuFileWrite":            &l.write,
		"__errno_location":       &l.errno,
	})
	if err == nil && library.Bind(&l.close, "cuFileDriverClose_v2") != nil {
		err = library.Bind(&l.close, "cuFileDriverClose")
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	// Older releases lack these, and the functions stay nil.
	_ = library.Bind(&l.version, "cuFileGetVersion")
	_ = library.Bind(&l.statsLevel, "cuFileSetStatsLevel")
	_ = library.Bind(&l.statsStart, "cuFileStatsStart")
	_ = library.Bind(&l.statsGet, "cuFileGetStatsL3")
	return l, nil
}

func candidates() []string {
	const name = "libcufile.so.0"
	names := []string{name}
	for _, prefix := range []string{
		os.Getenv("CUDA_HOME"), "/usr/local/cuda", os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), "/usr/local", "/opt/conda",
	} {
		if !filepath.IsAbs(prefix) {
			continue
		}
		for _, pattern := range []string{"lib64", "lib", "lib/python3*/*-packages/nvidia/*/lib"} {
			found, _ := filepath.Glob(filepath.Join(prefix, pattern, name))
			names = append(names, found...)
		}
	}
	return names
}

// Version is the release, such as "1.15", or "" if the library does not say.
func (l *Library) Version() string {
	var v int32
	if l.version == nil || l.version(&v) != 0 {
		return ""
	}
	return fmt.Sprintf("%d.%d", v/1000, v%1000/10)
}

// Open initialises the library and turns on its statistics where it has them.
// It reads cufile.json and the CUFILE_ variables, and starts cufile.log in the
// working directory unless CUFILE_LOGFILE_PATH says otherwise. Some releases
// hang here on hosts without /proc/modules, so do not wait for it forever.
func (l *Library) Open() error {
	// The level is set on both sides of the open, which applies cufile.json's.
	// If that fails, Stats reports it; I/O works all the same.
	if l.HasStats() {
		l.statsLevel(perGPU)
	}
	if err := l.open().check("cuFileDriverOpen"); err != nil {
		return err
	}
	if l.HasStats() {
		l.statsLevel(perGPU)
		l.statsStart()
	}
	return nil
}

// Close undoes Open.
func (l *Library) Close() error { return l.close().check("cuFileDriverClose") }

// RegisterBuffer pins GPU memory for DMA. I/O to memory that is not registered
// works too, through the library's own buffers on the GPU.
func (l *Library) RegisterBuffer(p cuda.Pointer, size int) error {
	return l.bufferRegister(p, uintptr(size), 0).check("cuFileBufRegister")
}

// DeregisterBuffer undoes RegisterBuffer.
func (l *Library) DeregisterBuffer(p cuda.Pointer) error {
	return l.bufferDeregister(p).check("cuFileBufDeregister")
}

// File is a descriptor registered with the library.
type File struct {
	library *Library
	handle  uintptr
}

// Register prepares a descriptor for I/O. The library refuses one opened with
// O_APPEND, O_NONBLOCK, O_NOFOLLOW, O_NOCTTY or O_TMPFILE.
func (l *Library) Register(fd int) (File, error) {
	const opaqueFD = 1
	f := File{library: l}
	err := l.handleRegister(&f.handle, &description{kind: opaqueFD, fd: int32(fd)}).check("cuFileHandleRegister")
	return f, err
}

// Deregister undoes Register and leaves the descriptor open.
func (f File) Deregister() { f.library.handleDeregister(f.handle) }

// ReadAt reads up to size bytes into GPU memory. If that is registered, to must
// be the very pointer given to RegisterBuffer.
func (f File) ReadAt(to cuda.Pointer, size int, offset int64) (int, error) {
	return f.transfer("cuFileRead", f.library.read, to, size, offset)
}

// WriteAt writes up to size bytes from GPU memory.
func (f File) WriteAt(from cuda.Pointer, size int, offset int64) (int, error) {
	return f.transfer("cuFileWrite", f.library.write, from, size, offset)
}

func (f File) transfer(call string, function transfer, p cuda.Pointer, size int, offset int64) (int, error) {
	switch n := int(function(f.handle, p, uintptr(size), offset, 0)); {
	case n >= 0:
		return n, nil
	case n < -firstCode:
		return 0, &Error{Call: call, Code: -n}
	case n < -1:
		return 0, fmt.Errorf("%s: %w", call, syscall.Errno(-n))
	}
	return 0, fmt.Errorf("%s: %w", call, cmp.Or(syscall.Errno(*f.library.errno()), syscall.EIO))
}
