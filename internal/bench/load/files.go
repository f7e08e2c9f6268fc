package load

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/payload"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
)

// Files is where a file set lives.
type Files struct {
	Dir string
	ID  uint64 // makes their data unlike that of any other set
}

// Folders stay small enough to be listed.
const filesPerFolder = 256

func (f Files) folder(i int) string { return filepath.Join(f.Dir, strconv.Itoa(i/filesPerFolder)) }

// Path is the name of the set's ith file.
func (f Files) Path(i int) string { return f.folder(i) + "/" + strconv.Itoa(i) }

// MakeFolders prepares room for count files, calling progress as it goes.
func (f Files) MakeFolders(count int, progress func()) error {
	for i := 0; i < count; i += filesPerFolder {
		progress()
		if err := os.MkdirAll(f.folder(i), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// Extend gives a new file its size, and its space too if asked and supported.
func Extend(fd int, size int64, allocate bool) error {
	if allocate {
		err := unix.Fallocate(fd, 0, 0, size)
		if err == nil || errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return err
		}
	}
	return unix.Ftruncate(fd, size)
}

// file is an open member of a set.
type file struct {
	index, fd int
	handle    engine.File
	id        uint64
	dirty     bool
	// written is the generation of each block, when writes are being verified.
	written []uint32
}

func (f Files) id(i int) uint64 { return payload.Mix(f.ID + uint64(i)) }

// ownFiles is how many of the role's files the worker uses, and ownFile the kth of them.
func (w *worker) ownFiles() int {
	if w.Sharing == scenario.Private {
		return (w.Files - w.index + w.Workers - 1) / w.Workers
	}
	return w.Files
}

func (w *worker) ownFile(k int) int {
	if w.Sharing == scenario.Private {
		return w.index + k*w.Workers
	}
	return k
}

func (w *worker) openAtOnce() int {
	switch {
	case w.WholeFiles || w.Kind == scenario.Metadata:
		return 1
	case w.OpenFiles > 0:
		return min(w.OpenFiles, w.ownFiles())
	}
	return w.ownFiles()
}

// holdsFiles reports whether the worker opens its files once, before measuring.
func (w *worker) holdsFiles() bool {
	reopens := w.WholeFiles || w.Kind == scenario.Metadata || w.Recreate || w.Layout == scenario.Absent ||
		w.Writes > 0 && w.Fsync == scenario.OnClose ||
		w.evictsEachPass() && w.Engine == engine.Mmap // mapped pages cannot be evicted
	return !reopens && w.openAtOnce() == w.ownFiles()
}

func (w *worker) evictsEachPass() bool {
	return w.Cache == scenario.Cold && w.Reads() && !w.IsDirect()
}

// openGroup opens as many of the worker's files as it may, from the kth on.
func (w *worker) openGroup(k int) error {
	for end := min(k+w.openAtOnce(), w.ownFiles()); k < end; k++ {
		if err := w.openFile(w.ownFile(k)); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) openFlags() int {
	flags := unix.O_RDONLY
	if w.Writes == 1 && w.Engine != engine.Mmap {
		flags = unix.O_WRONLY // some object-store mounts allow nothing else
	} else if w.Writes > 0 {
		flags = unix.O_RDWR
	}
	if w.Layout == scenario.Absent {
		flags |= unix.O_CREAT
	}
	if w.IsDirect() {
		flags |= unix.O_DIRECT
	}
	return flags | unix.O_CLOEXEC
}

func (w *worker) openFile(index int) (err error) {
	f, path := file{index: index, id: w.files.id(index)}, w.files.Path(index)
	err = w.timed(opOpen, func() (err error) {
		f.fd, err = unix.Open(path, w.openFlags(), 0o600)
		return err
	})
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	if w.Layout == scenario.Absent && (w.Allocate || w.Engine == engine.Mmap) {
		// Only a mapping must have its size; otherwise the writes will tell.
		if err = Extend(f.fd, w.Offset+w.FileSize, w.Allocate); w.Engine != engine.Mmap {
			err = nil
		}
	}
	if w.Advise && !w.IsDirect() {
		advice := unix.FADV_RANDOM
		if w.Access == scenario.Sequential {
			advice = unix.FADV_SEQUENTIAL
		}
		_ = unix.Fadvise(f.fd, 0, 0, advice)
	}
	if err == nil {
		f.handle, err = w.engine.Attach(f.fd)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("prepare %s: %w", path, err), unix.Close(f.fd))
	}
	if w.Verify && w.Writes > 0 {
		f.written = w.ledger.page(index, w.blocksPerFile())
	}
	w.open = append(w.open, f)
	return nil
}

func (w *worker) blocksPerFile() int64 { return (w.FileSize-1)/(w.Block+w.Skip) + 1 }

// syncFiles makes what the worker wrote durable. A stopped phase does not wait for that.
func (w *worker) syncFiles() error {
	for i := range w.open {
		if f := &w.open[i]; f.dirty && !w.run.stopping.Load() {
			f.dirty = false
			if err := w.timed(opFsync, func() error { return unix.Fsync(f.fd) }); err != nil {
				return &os.PathError{Op: "fsync", Path: w.files.Path(f.index), Err: err}
			}
		}
	}
	return nil
}

func (w *worker) closeFiles() (failure error) {
	for _, f := range w.open {
		// Network file systems report failed writes at close.
		if err := errors.Join(w.engine.Detach(f.handle), unix.Close(f.fd)); err != nil && failure == nil {
			failure = &os.PathError{Op: "close", Path: w.files.Path(f.index), Err: err}
		}
	}
	w.open = w.open[:0]
	return failure
}

// deleteFiles removes those of the worker's files that exist.
func (w *worker) deleteFiles() error {
	for k := range w.ownFiles() {
		index := w.ownFile(k)
		delete(w.ledger, index)
		path := w.files.Path(index)
		if err := w.timed(opDelete, func() error { return unix.Unlink(path) }); err != nil && !errors.Is(err, unix.ENOENT) {
			return &os.PathError{Op: "delete", Path: path, Err: err}
		}
	}
	return nil
}
