package source

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

// List is a list of paths, one a line or separated by NUL bytes.
type List struct {
	Name   string
	Reader io.Reader
	// Root is where relative paths start, and what stored paths are relative to.
	// Without it they start at the list's folder or the current one, and are
	// stored relative to the deepest folder that holds them all.
	Root string
}

// listing is a list part-way to being a tree. Its folders' paths are still absolute.
type listing struct {
	List
	Options
	tree    *Tree
	lines   []int32
	folders map[string]*Folder
	base    string
}

// ReadList scans the files that a list names, and keeps their order.
func ReadList(ctx context.Context, list List, opts Options) (*Tree, error) {
	l := &listing{List: list, Options: opts, tree: &Tree{}, folders: map[string]*Folder{}}
	if err := l.parse(); err != nil {
		return nil, err
	}
	if l.Root != "" { // with the root known, an excluded path need not exist
		if err := l.relocate(); err != nil {
			return nil, err
		}
	}
	if err := l.stat(ctx); err != nil {
		return nil, err
	}
	if l.Root == "" {
		if err := l.relocate(); err != nil {
			return nil, err
		}
	}
	l.dropRepeats()
	l.tree.Files = slices.DeleteFunc(l.tree.Files, func(f File) bool { return f.Folder == nil })
	l.tree.sortOmitted()
	return l.tree, nil
}

func (l *listing) parse() error {
	reader := bufio.NewReaderSize(Unicode(l.Reader), 2*unix.PathMax)
	separator := byte('\n')
	if head, _ := reader.Peek(unix.PathMax); bytes.IndexByte(head, 0) >= 0 {
		separator = 0
	} else if bytes.IndexByte(head, '\n') < 0 && bytes.IndexByte(head, '\r') >= 0 {
		separator = '\r'
	}
	for line := int32(1); ; line++ {
		entry, err := reader.ReadSlice(separator)
		if errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("%s, line %d is too long to be a path; is this a list of files?", l.Name, line)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if entry = bytes.TrimSuffix(entry, []byte{separator}); separator != 0 {
			entry = bytes.TrimRight(entry, "\r")
		}
		if len(bytes.TrimSpace(entry)) > 0 {
			if err := l.add(l.tidy(string(entry)), line); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}

// tidy drops the spaces and quotes that editors leave around a path, unless a file really has them.
func (l *listing) tidy(path string) string {
	bare := strings.Trim(path, " \t\"'")
	if bare == path {
		return path
	}
	for _, base := range []string{"", l.Root, filepath.Dir(l.Name)} {
		if _, err := os.Lstat(filepath.Join(base, path)); err == nil {
			return path
		}
	}
	return bare
}

func (l *listing) add(path string, line int32) (err error) {
	if !filepath.IsAbs(path) {
		if l.base == "" {
			if l.base, err = l.findBase(path); err != nil {
				return err
			}
		}
		path = filepath.Join(l.base, path)
	}
	dir, name := filepath.Split(filepath.Clean(path))
	folder := l.folders[dir]
	if folder == nil {
		folder = &Folder{Path: dir}
		l.folders[dir] = folder
	}
	l.tree.Files = append(l.tree.Files, File{Folder: folder, Name: strings.Clone(name)})
	l.lines = append(l.lines, line)
	return nil
}

// findBase decides where relative paths start from where the first of them is found.
func (l *listing) findBase(first string) (string, error) {
	if l.Root != "" {
		return filepath.Abs(l.Root)
	}
	beside := filepath.Dir(l.Name)
	there, errThere := os.Stat(filepath.Join(beside, first))
	here, errHere := os.Stat(first)
	switch {
	case errHere != nil:
		return filepath.Abs(beside)
	case errThere == nil && !os.SameFile(here, there):
		return "", fmt.Errorf("%s exists both here and beside %s; say which is meant with --root", first, l.Name)
	}
	return filepath.Abs(".")
}

// stat fills in the files. One that is dropped loses its folder.
func (l *listing) stat(ctx context.Context) error {
	files := l.tree.Files
	omitted := make([][]manifest.Omission, (len(files)+statBatch-1)/statBatch)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(l.Workers)
	for batch := range omitted {
		group.Go(func() error {
			for i := batch * statBatch; i < min(len(files), (batch+1)*statBatch) && ctx.Err() == nil; i++ {
				if files[i].Folder == nil {
					continue
				}
				reason, err := l.examine(&files[i])
				if err == nil && reason == "" {
					l.Found(1)
					continue
				}
				omission := l.omission(i, reason)
				if err != nil {
					if !l.Skip {
						return &Fault{Path: l.Name, Line: omission.Line, Err: err}
					}
					omission.Reason, omission.Skipped = err.Error(), true
				}
				omitted[batch] = append(omitted[batch], omission)
				files[i].Folder = nil
			}
			return ctx.Err()
		})
	}
	err := group.Wait()
	l.tree.Omitted = slices.Concat(omitted...)
	return err
}

// examine returns why the file is ignored, if it is.
func (l *listing) examine(f *File) (reason string, err error) {
	if l.Filter.litter(f.Name) {
		return reasonLitter, nil
	}
	var stat unix.Stat_t
	path := filepath.Join(l.tree.Root, f.Path())
	if err := retry(func() error { return unix.Stat(path, &stat) }); err != nil {
		return "", fmt.Errorf("%q: %s", path, err.Error())
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return reasonSpecial, nil
	}
	*f = newFile(f.Folder, f.Name, &stat)
	return "", nil
}

func (l *listing) omission(i int, reason string) manifest.Omission {
	return manifest.Omission{Path: manifest.Path(filepath.Base(l.Name)), Line: int64(l.lines[i]), Reason: reason}
}

// relocate makes the folders relative to the root, and applies the patterns.
func (l *listing) relocate() error {
	root := l.commonFolder()
	if l.Root != "" {
		abs, err := filepath.Abs(l.Root)
		if err != nil {
			return err
		}
		root = strings.TrimSuffix(abs, "/") + "/"
	}
	for i := range l.tree.Files {
		f := &l.tree.Files[i]
		if f.Folder == nil {
			continue
		}
		if f.Path()+"/" == root { // find(1) lists the root itself
			f.Folder = nil
			continue
		}
		if f.Folder.Path = strings.TrimPrefix(f.Folder.Path, root); filepath.IsAbs(f.Folder.Path) {
			return fmt.Errorf("%s, line %d: %s is outside --root %s", l.Name, l.lines[i], f.Path(), l.Root)
		}
		if l.Filter.excludes(f.Path()) || !l.Filter.includes(f.Path()) {
			f.Folder = nil
		}
	}
	l.tree.Root = filepath.Clean(root)
	return nil
}

func (l *listing) commonFolder() (common string) {
	for _, f := range l.tree.Files {
		if f.Folder == nil {
			continue
		}
		if common == "" {
			common = f.Folder.Path
		}
		for !strings.HasPrefix(f.Folder.Path, common) {
			common, _ = filepath.Split(strings.TrimSuffix(common, "/"))
		}
	}
	return common
}

// dropRepeats keeps the first mention of each file. It sorts indexes, which takes far less memory than a set.
func (l *listing) dropRepeats() {
	files := l.tree.Files
	order := make([]int32, 0, len(files))
	for i := range files {
		if files[i].Folder != nil {
			order = append(order, int32(i))
		}
	}
	slices.SortFunc(order, func(a, b int32) int { return cmp.Or(compare(files[a], files[b]), int(a-b)) })
	for n := len(order) - 1; n > 0; n-- {
		if compare(files[order[n-1]], files[order[n]]) == 0 {
			l.tree.Omitted = append(l.tree.Omitted, l.omission(int(order[n]), "listed twice"))
			files[order[n]].Folder = nil
		}
	}
}
