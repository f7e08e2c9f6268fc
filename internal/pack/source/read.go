package source

import (
	"errors"
	"io"
	"path/filepath"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxHandles bounds the folders held open. Opening a file from its folder
// spares a network filesystem a look-up for each part of the path.
const maxHandles = 256

type handles struct {
	mu        sync.Mutex
	open      []*Folder
	full      atomic.Bool
	keepAtime atomic.Bool // O_NOATIME was refused: the files are someone else's
	probe     sync.Once
	onFUSE    bool
}

// at returns a descriptor and a name to open f by.
func (t *Tree) at(f *File) (dirfd int, name string) {
	if f.Folder.handle.Load() == 0 && !t.handles.full.Load() {
		t.hold(f.Folder)
	}
	if handle := f.Folder.handle.Load(); handle != 0 {
		return int(handle - 1), f.Name
	}
	return unix.AT_FDCWD, filepath.Join(t.Root, f.Path())
}

func (t *Tree) hold(folder *Folder) {
	fd, err := unix.Open(filepath.Join(t.Root, folder.Path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return // opening the file will give the better error
	}
	h := &t.handles
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.full.Load() || !folder.handle.CompareAndSwap(0, int32(fd+1)) {
		_ = unix.Close(fd)
		return
	}
	h.open = append(h.open, folder)
	h.full.Store(len(h.open) == maxHandles)
}

// Close releases the folders held open. No read may be under way.
func (t *Tree) Close() {
	for _, folder := range t.handles.open {
		_ = unix.Close(int(folder.handle.Swap(0) - 1))
	}
	t.handles.open = nil
}

// Reader reads one file and proves it unchanged since the scan. Its errors are Faults.
// It uses a bare descriptor: an os.File costs more system calls than a small file's data does.
type Reader struct {
	tree   *Tree
	file   *File
	fd     int
	offset int64
}

// Open opens a file of the tree, leaving even its access time alone where that is allowed.
func (t *Tree) Open(f *File) (*Reader, error) {
	r := &Reader{tree: t, file: f}
	dirfd, name := t.at(f)
	err := retry(func() (err error) {
		// O_NONBLOCK keeps a file that has become a pipe from hanging the open.
		const flags = unix.O_RDONLY | unix.O_CLOEXEC | unix.O_NONBLOCK
		if !t.handles.keepAtime.Load() {
			if r.fd, err = unix.Openat(dirfd, name, flags|unix.O_NOATIME, 0); !errors.Is(err, unix.EPERM) {
				return err
			}
			t.handles.keepAtime.Store(true)
		}
		r.fd, err = unix.Openat(dirfd, name, flags, 0)
		return err
	})
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE): // not the file's fault, so never skipped
		return nil, errors.New("too many open files; lower --workers or raise ulimit -n")
	case err != nil:
		return nil, t.Fault(f, 0, err)
	}
	return r, nil
}

// Prefetch starts reading the file into the page cache, and reports whether it did.
// It does not on FUSE, where many servers bypass that cache and would be asked twice.
func (r *Reader) Prefetch() bool {
	h := &r.tree.handles
	h.probe.Do(func() {
		var stat unix.Statfs_t
		h.onFUSE = unix.Fstatfs(r.fd, &stat) == nil && stat.Type == unix.FUSE_SUPER_MAGIC
	})
	if r.file.Size > 0 && !h.onFUSE {
		_ = unix.Fadvise(r.fd, 0, r.file.Size, unix.FADV_WILLNEED)
	}
	return !h.onFUSE
}

// Read gives io.EOF only if the file is still what the scan saw.
func (r *Reader) Read(p []byte) (int, error) {
	if r.offset == r.file.Size {
		if err := r.Unchanged(); err != nil {
			return 0, err
		}
		return 0, io.EOF
	}
	n, err := r.ReadAt(p[:min(int64(len(p)), r.file.Size-r.offset)], r.offset)
	r.offset += int64(n)
	return n, err
}

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		at := offset + int64(done)
		if at >= r.file.Size {
			return done, io.EOF
		}
		n, err := unix.Pread(r.fd, p[done:], at)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, r.tree.Fault(r.file, 0, err)
		case n == 0:
			return done, r.tree.Fault(r.file, 0, ErrChanged)
		default:
			done += n
		}
	}
	return done, nil
}

// Fill reads the whole file into p, which has its size.
func (r *Reader) Fill(p []byte) error {
	if _, err := r.ReadAt(p, 0); err != nil {
		return err
	}
	return r.Unchanged()
}

// Unchanged compares the file's size and modification time with the scan's.
func (r *Reader) Unchanged() error {
	var stat unix.Stat_t
	err := retry(func() error { return unix.Fstat(r.fd, &stat) })
	if err == nil && (stat.Size != r.file.Size || stat.Mtim.Nano() != r.file.ModTime) {
		err = ErrChanged
	}
	if err != nil {
		return r.tree.Fault(r.file, 0, err)
	}
	return nil
}

// Close releases the file.
func (r *Reader) Close() { _ = unix.Close(r.fd) }

// retry repeats a call that a signal interrupted, as happens on FUSE and NFS.
func retry(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
