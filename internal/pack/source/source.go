// Package source finds the files to pack and reads them without changing them.
package source

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

// Folder is shared by its files, so that a million of them do not each hold its path.
type Folder struct {
	// Path is relative to the tree's root, with a trailing slash; the root's is "".
	Path   string
	handle atomic.Int32 // an open descriptor plus one, or zero
}

// File is a regular file as the scan saw it.
type File struct {
	Folder     *Folder
	Name       string
	Size       int64
	ModTime    int64 // nanoseconds
	Executable bool
}

// Path is the file's path below the root.
func (f *File) Path() string { return f.Folder.Path + f.Name }

func newFile(folder *Folder, name string, stat *unix.Stat_t) File {
	return File{Folder: folder, Name: name, Size: stat.Size, ModTime: stat.Mtim.Nano(), Executable: stat.Mode&0o100 != 0}
}

// Tree is the result of a scan.
type Tree struct {
	Root  string
	Files []File
	// Empty lists the folders that hold nothing that is packed.
	Empty   []string
	Omitted []manifest.Omission

	handles handles
}

// Options steer a scan.
type Options struct {
	Filter Filter
	// Skip lists what cannot be read, where otherwise it would end the scan.
	Skip bool
	// Output is the folder being packed into, which is never part of the source.
	Output  string
	Workers int
	// Found is told of files as they are seen, from several goroutines.
	Found func(files int64)
}

// Single is the tree of one file.
func Single(path string) (*Tree, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, fmt.Errorf("%s is not a regular file; save its content to one first, so that the pack can resume", path)
	}
	return &Tree{Root: filepath.Dir(path), Files: []File{newFile(&Folder{}, filepath.Base(path), &stat)}}, nil
}

// Bytes is the size of all the files.
func (t *Tree) Bytes() (total int64) {
	for i := range t.Files {
		total += t.Files[i].Size
	}
	return total
}

// Sort orders the files by folder, then by name.
func (t *Tree) Sort() { slices.SortFunc(t.Files, compare) }

func compare(a, b File) int {
	if a.Folder != b.Folder {
		return strings.Compare(a.Folder.Path, b.Folder.Path)
	}
	return strings.Compare(a.Name, b.Name)
}

// Keep drops the files that keep refuses, and lists them as ignored.
func (t *Tree) Keep(keep func(name string) bool, reason string) {
	t.Files = slices.DeleteFunc(t.Files, func(f File) bool {
		if keep(f.Name) {
			return false
		}
		t.Omitted = append(t.Omitted, manifest.Omission{Path: manifest.Path(f.Path()), Reason: reason})
		return true
	})
}

func (t *Tree) sortOmitted() {
	slices.SortFunc(t.Omitted, func(a, b manifest.Omission) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Line, b.Line))
	})
}

// ErrChanged says that a file is no longer what the scan saw.
var ErrChanged = errors.New("changed while it was being packed")

// Fault is a problem with one file or line of the source: the kind that a user may choose to skip.
type Fault struct {
	Root, Path string
	// Line counts from 1; zero means the whole file.
	Line int64
	Err  error
}

// Fault blames a file of the tree, or one line of it.
func (t *Tree) Fault(f *File, line int64, err error) *Fault {
	if inner, ok := errors.AsType[*Fault](err); ok {
		err = inner.Err
	}
	return &Fault{Root: t.Root, Path: f.Path(), Line: line, Err: err}
}

func (f *Fault) Error() string {
	path := filepath.Join(f.Root, f.Path)
	switch {
	case f.Line == 0:
		return fmt.Sprintf("%s: %s", path, f.reason())
	case strings.EqualFold(filepath.Ext(path), ".parquet"):
		return fmt.Sprintf("%s, row %d: %s", path, f.Line, f.reason())
	}
	return fmt.Sprintf("%s, line %d: %s", path, f.Line, f.reason())
}

func (f *Fault) Unwrap() error { return f.Err }

// Omission is the record of the fault once it has been skipped.
func (f *Fault) Omission() manifest.Omission {
	return manifest.Omission{Path: manifest.Path(f.Path), Line: f.Line, Reason: f.reason(), Skipped: true}
}

func (f *Fault) reason() string {
	if pathErr, ok := errors.AsType[*os.PathError](f.Err); ok {
		return pathErr.Err.Error()
	}
	return f.Err.Error()
}
