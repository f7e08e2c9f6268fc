package store

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
)

// FS is the part of a file system that Dir needs. Tests put a crashing one here.
type FS interface {
	// Create makes a new file that will hold size bytes; it fails if the name is taken.
	Create(name string, mode fs.FileMode, size int64) (File, error)
	Open(name string) (Object, error)
	ReadDir(dir string) ([]Entry, error)
	Mkdir(dir string, mode fs.FileMode) error
	Rename(from, to string) error
	Remove(name string) error
	// Sync flushes a file or a directory by name.
	Sync(name string) error
	// Lock keeps this host's other writers out of dir until unlock is called.
	Lock(ctx context.Context, dir string) (unlock func(), err error)
}

// File is a file being written.
type File interface {
	io.WriterAt
	io.Closer
	Sync() error
}

// Dir stores files on a file system.
type Dir struct{ FS FS }

const (
	dirPiece   = 8 << 20
	dirWriters = 8

	tempPrefix = ".gpufeed-"
	tempSuffix = ".tmp"
)

// TempName is the name under which the Put with this ID writes before it renames.
func TempName(id string) string { return tempPrefix + id + tempSuffix }

// IsTemp reports whether name is a TempName.
func IsTemp(name string) bool {
	return strings.HasPrefix(name, tempPrefix) && strings.HasSuffix(name, tempSuffix)
}

// Put writes a temporary file, flushes it, renames it and flushes the directory.
func (d Dir) Put(ctx context.Context, name string, src *io.SectionReader, opts Options) error {
	dir, _ := Split(name)
	temp := opts.Written
	var err error
	if temp != "" {
		err = d.FS.Sync(temp)
	} else {
		temp = Join(dir, TempName(opts.ID))
		err = d.write(ctx, temp, src, opts)
	}
	if err == nil {
		err = d.rename(ctx, temp, name, opts)
	}
	if err != nil {
		_ = d.FS.Remove(temp) // the next try removes it otherwise
		return err
	}
	return d.FS.Sync(dir)
}

func (d Dir) write(ctx context.Context, temp string, src *io.SectionReader, opts Options) error {
	// After a failed fsync the kernel may call lost pages clean, so no file is ever resumed.
	if err := d.Remove(ctx, temp); err != nil {
		return err
	}
	f, err := d.FS.Create(temp, cmp.Or(opts.Mode, 0o666), src.Size())
	if err != nil {
		return err
	}
	err = eachPiece(ctx, src, dirPiece, dirWriters, opts, func(_ context.Context, piece []byte, offset int64) error {
		_, err := f.WriteAt(piece, offset)
		return err
	})
	if err == nil {
		err = f.Sync()
	}
	return cmp.Or(err, f.Close())
}

func (d Dir) rename(ctx context.Context, temp, name string, opts Options) error {
	if opts.Check != nil {
		dir, _ := Split(name)
		unlock, err := d.FS.Lock(ctx, dir)
		if err != nil {
			return err
		}
		defer unlock()
		if err := opts.Check(); err != nil {
			return err
		}
	}
	return d.FS.Rename(temp, name)
}

// Open opens a regular file.
func (d Dir) Open(_ context.Context, name string) (Object, error) { return d.FS.Open(name) }

// List reads a directory.
func (d Dir) List(_ context.Context, dir string) ([]Entry, error) { return d.FS.ReadDir(dir) }

// Remove deletes a file or an empty directory.
func (d Dir) Remove(_ context.Context, name string) error {
	if err := d.FS.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Sync flushes a directory.
func (d Dir) Sync(_ context.Context, dir string) error { return d.FS.Sync(dir) }

// MakeDir makes sure that dir exists and that its name is durable. Its parent must exist.
func (d Dir) MakeDir(dir string, mode fs.FileMode) error {
	if err := d.FS.Mkdir(dir, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	parent, _ := Split(dir)
	return d.FS.Sync(parent)
}
