// Package store writes whole files durably to a directory or to S3.
//
// A location is a file-system path or an s3://bucket/key URL. Every Store keeps
// one promise: what is found under a name is the whole of some Put, whenever the
// process or the machine stops.
package store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"
)

// Store is a place that holds files. A missing file is reported as fs.ErrNotExist.
type Store interface {
	// Put stores src under name, replacing what was there. When it returns nil the
	// file is durable. After an error the name holds the old file or the new one.
	Put(ctx context.Context, name string, src *io.SectionReader, opts Options) error
	// Open opens the file under name for reading.
	Open(ctx context.Context, name string) (Object, error)
	// List returns the files and directories directly inside dir.
	List(ctx context.Context, dir string) ([]Entry, error)
	// Remove deletes a file or an empty directory. A missing one is no error.
	Remove(ctx context.Context, name string) error
	// Sync makes earlier changes to the names in dir durable.
	Sync(ctx context.Context, dir string) error
}

// Options adjusts one Put. Only ID is required.
type Options struct {
	// ID tells this Put from others to the same name. A repeated Put with the same
	// ID clears away what the earlier try left and starts a fresh file.
	ID string
	// Mode is the new file's permissions before the umask; zero means 0666.
	Mode fs.FileMode
	// Written names a file on the destination's file system that already holds the
	// bytes. A directory store moves it into place instead of copying.
	Written string
	// Pace is called before each piece is written and may block to slow the Put.
	Pace func(ctx context.Context, bytes int) error
	// Progress is called, concurrently, after each piece is written.
	Progress func(bytes int)
	// Check runs just before the file takes its name; an error abandons the Put.
	Check func() error
}

func (o Options) pace(ctx context.Context, n int) error {
	if o.Pace != nil {
		return o.Pace(ctx, n)
	}
	return ctx.Err()
}

func (o Options) progress(n int) {
	if o.Progress != nil {
		o.Progress(n)
	}
}

func (o Options) check() error {
	if o.Check != nil {
		return o.Check()
	}
	return nil
}

// Object is an open file.
type Object interface {
	io.ReaderAt
	io.Closer
	Info() Info
}

// Info describes a file as it was when opened or listed.
type Info struct {
	Size    int64
	ModTime time.Time
}

// Version changes whenever the file is rewritten.
func (i Info) Version() string { return fmt.Sprintf("%d:%d", i.Size, i.ModTime.UnixNano()) }

// Entry is one name in a directory. Links and special files are neither Dir nor File.
type Entry struct {
	Name      string
	Dir, File bool
}

const s3Scheme = "s3://"

// IsS3 reports whether location is an s3:// URL.
func IsS3(location string) bool { return strings.HasPrefix(location, s3Scheme) }

// For returns the store that holds location.
func For(location string, s3 S3Config) (Store, error) {
	if IsS3(location) {
		return NewS3(s3)
	}
	return Dir{FS: OS{}}, nil
}

// Join names the entry inside dir. Unlike path.Join it leaves a URL's slashes alone.
func Join(dir, name string) string { return strings.TrimSuffix(dir, "/") + "/" + name }

// Split is the inverse of Join.
func Split(location string) (dir, name string) {
	switch i := strings.LastIndexByte(location, '/'); i {
	case -1:
		return ".", location
	case 0:
		return "/", location[1:]
	default:
		return location[:i], location[i+1:]
	}
}

// Bytes presents data as the source of a Put.
func Bytes(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Reader presents an open file as the source of a Put.
func Reader(o Object) *io.SectionReader { return io.NewSectionReader(o, 0, o.Info().Size) }

// ReadFile returns the contents of a small file, refusing one of more than limit bytes.
func ReadFile(ctx context.Context, s Store, name string, limit int64) ([]byte, error) {
	o, err := s.Open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer o.Close()
	if size := o.Info().Size; size > limit {
		return nil, fmt.Errorf("%s is %d bytes, over the limit of %d", name, size, limit)
	}
	data := make([]byte, o.Info().Size)
	_, err = io.ReadFull(Reader(o), data)
	return data, err
}
