package stage

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

const (
	bufferSize = 256 << 10
	// writeBehind is how much is written before the kernel is told to start on
	// it, so that the last sync does not wait for the whole pack.
	writeBehind = 8 << 20
)

// File is a staged file that is checksummed as it is written. A write error is
// sticky: Flush and Finish return it too.
type File struct {
	*bufio.Writer
	name string
	disk *hashedFile
}

type hashedFile struct {
	file          *os.File
	hash          hash.Hash
	size, started int64
}

func (h *hashedFile) Write(p []byte) (int, error) {
	n, err := h.file.Write(p)
	h.hash.Write(p[:n])
	if h.size += int64(n); h.size-h.started >= writeBehind {
		h.startWriteback()
	}
	return n, err
}

func (h *hashedFile) startWriteback() {
	_ = unix.SyncFileRange(int(h.file.Fd()), h.started, h.size-h.started, unix.SYNC_FILE_RANGE_WRITE)
	h.started = h.size
}

// Create starts the named file afresh.
func (s *Stage) Create(name string) (*File, error) {
	if err := os.MkdirAll(filepath.Dir(s.Path(name)), 0o777); err != nil {
		return nil, err
	}
	_ = os.Remove(s.Path(name)) // a rank that was given up for lost may still be writing to the old file
	f, err := os.Create(s.Path(name))
	if err != nil {
		return nil, err
	}
	return newFile(name, &hashedFile{file: f, hash: sha256.New()}), nil
}

// Continue reopens a file as it was when Flush returned a, dropping whatever followed.
func (s *Stage) Continue(ctx context.Context, a manifest.Artifact) (*File, error) {
	f, err := os.OpenFile(s.Path(a.Name), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	disk := &hashedFile{file: f, hash: sha256.New()}
	disk.size, err = Copy(ctx, disk.hash, io.LimitReader(f, a.Bytes), func(int64) {})
	if err == nil && disk.artifact(a.Name) != a {
		err = fmt.Errorf("%s does not match its checksum", f.Name())
	}
	if err == nil {
		err = f.Truncate(a.Bytes)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return newFile(a.Name, disk), nil
}

func newFile(name string, disk *hashedFile) *File {
	return &File{Writer: bufio.NewWriterSize(disk, bufferSize), name: name, disk: disk}
}

func (h *hashedFile) artifact(name string) manifest.Artifact {
	return manifest.Artifact{Name: name, Bytes: h.size, SHA256: hex.EncodeToString(h.hash.Sum(nil))}
}

// Offset is the number of bytes written so far.
func (f *File) Offset() int64 { return f.disk.size + int64(f.Buffered()) }

// Flush hands all that was written to the kernel and describes it.
func (f *File) Flush() (manifest.Artifact, error) {
	err := f.Writer.Flush()
	return f.disk.artifact(f.name), err
}

// Sync waits until what was flushed is on disk.
func (f *File) Sync() error { return f.disk.file.Sync() }

// Finish flushes and closes the file.
func (f *File) Finish() (manifest.Artifact, error) {
	a, err := f.Flush()
	if err != nil {
		return a, err
	}
	f.disk.startWriteback()
	return a, f.disk.file.Close()
}

// Close abandons the file, unless it is finished.
func (f *File) Close() { _ = f.disk.file.Close() }

// WriteJSON stages a small JSON file.
func (s *Stage) WriteJSON(name string, v any) (manifest.Artifact, error) {
	f, err := s.Create(name)
	if err != nil {
		return manifest.Artifact{}, err
	}
	defer f.Close()
	encoder := json.NewEncoder(f)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(v); err != nil {
		return manifest.Artifact{}, err
	}
	return f.Finish()
}

// Read passes a staged file to use, and then checks that all it read was as described.
func (s *Stage) Read(a manifest.Artifact, use func(io.Reader) error) error {
	f, err := os.Open(s.Path(a.Name))
	if err != nil {
		return err
	}
	defer f.Close()
	disk := hashedFile{hash: sha256.New(), size: a.Bytes}
	if err := use(bufio.NewReaderSize(io.TeeReader(io.LimitReader(f, a.Bytes), disk.hash), bufferSize)); err != nil {
		return err
	}
	if disk.artifact(a.Name) != a {
		return fmt.Errorf("%s does not match its checksum", f.Name())
	}
	return nil
}

// Measure reads the named file of dir and describes it.
func Measure(ctx context.Context, dir, name string, progress func(bytes int64)) (manifest.Artifact, error) {
	f, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return manifest.Artifact{}, err
	}
	defer f.Close()
	disk := hashedFile{hash: sha256.New()}
	disk.size, err = Copy(ctx, disk.hash, f, progress)
	return disk.artifact(name), err
}

// Copy is io.Copy that reports its progress and can be cancelled.
func Copy(ctx context.Context, dst io.Writer, src io.Reader, progress func(bytes int64)) (total int64, err error) {
	size := int64(bufferSize)
	if section, ok := src.(*io.SectionReader); ok {
		size = max(1, min(size, section.Size()))
	}
	for buffer := make([]byte, size); ctx.Err() == nil; {
		n, err := src.Read(buffer)
		if _, err := dst.Write(buffer[:n]); err != nil {
			return total, err
		}
		total += int64(n)
		progress(int64(n))
		if errors.Is(err, io.EOF) {
			return total, nil
		} else if err != nil {
			return total, err
		}
	}
	return total, ctx.Err()
}
