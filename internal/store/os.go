package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// OS is the host's file system.
type OS struct{}

const (
	directAlignment = 4096
	directThreshold = 1 << 20
)

// Create reserves the file's space and, for a large file, bypasses the page cache,
// so that a checkpoint does not evict the dataset and a rate limit holds at the device.
func (OS) Create(name string, mode fs.FileMode, size int64) (File, error) {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, err
	}
	file := &osFile{File: f}
	if size < directThreshold {
		return file, nil
	}
	// Writes that do not extend the file run in parallel. Not every file system can reserve.
	if err := unix.Fallocate(int(f.Fd()), 0, 0, size); errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		_ = f.Close()
		return nil, &fs.PathError{Op: "reserve", Path: name, Err: err}
	}
	file.direct, _ = os.OpenFile(name, os.O_WRONLY|unix.O_DIRECT, 0) // nil where unsupported
	return file, nil
}

type osFile struct {
	*os.File
	direct  *os.File
	refused atomic.Bool // the file system took O_DIRECT at open but not at write
}

func (f *osFile) WriteAt(p []byte, offset int64) (int, error) {
	done := 0
	if aligned := len(p) &^ (directAlignment - 1); f.direct != nil && aligned > 0 && !f.refused.Load() {
		switch n, err := f.direct.WriteAt(p[:aligned], offset); {
		case errors.Is(err, unix.EINVAL):
			f.refused.Store(true)
		case err != nil:
			return n, err
		default:
			done = n
		}
	}
	n, err := f.File.WriteAt(p[done:], offset+int64(done))
	if err == nil && n >= directThreshold {
		// Start writeback now, or the final fsync would send everything in one burst.
		_ = unix.SyncFileRange(int(f.Fd()), offset, int64(len(p)), unix.SYNC_FILE_RANGE_WRITE)
	}
	return done + n, err
}

func (f *osFile) Close() error {
	if f.direct != nil {
		return errors.Join(f.direct.Close(), f.File.Close())
	}
	return f.File.Close()
}

type osObject struct {
	*os.File
	info Info
}

func (o osObject) Info() Info { return o.info }

// ErrNotFile is returned by Open for a directory, pipe or device.
var ErrNotFile = errors.New("not a regular file")

// Open opens a regular file, without blocking on a pipe.
func (OS) Open(name string) (Object, error) {
	f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s: %w", name, ErrNotFile)
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return osObject{f, Info{Size: info.Size(), ModTime: info.ModTime()}}, nil
}

// ReadDir lists a directory without following links.
func (OS) ReadDir(dir string) ([]Entry, error) {
	found, err := os.ReadDir(dir)
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = Entry{Name: e.Name(), Dir: e.IsDir(), File: e.Type().IsRegular()}
	}
	return entries, err
}

// Mkdir makes one directory.
func (OS) Mkdir(dir string, mode fs.FileMode) error { return os.Mkdir(dir, mode) }

// Rename is rename(2); unlike os.Rename it replaces an empty directory.
func (OS) Rename(from, to string) error {
	if err := unix.Rename(from, to); err != nil {
		return &os.LinkError{Op: "rename", Old: from, New: to, Err: err}
	}
	return nil
}

// Remove deletes a file or an empty directory.
func (OS) Remove(name string) error { return os.Remove(name) }

// Sync flushes a file or a directory.
func (OS) Sync(name string) error {
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Sync()
	if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		// Some network file systems cannot flush a directory: their server commits each change of name.
		if info, statErr := f.Stat(); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return err
}

const lockPatience = 10 * time.Second

// Lock takes a flock on dir. It is held for one check and one rename, so a lock that
// stays busy is some other program's, and like one the file system refuses, is done without.
func (OS) Lock(ctx context.Context, dir string) (func(), error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	for start := time.Now(); time.Since(start) < lockPatience && ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			break
		}
	}
	return func() { _ = f.Close() }, nil
}
