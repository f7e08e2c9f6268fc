package source

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

// statBatch is how many names one goroutine looks up, so that even a single huge folder is scanned in parallel.
const statBatch = 64

var errDangling = errors.New("symbolic link to a file that does not exist")

// lineage is a folder and those above it. Meeting one of them again is a loop.
type lineage struct {
	device, inode uint64
	parent        *lineage
}

func (l *lineage) holds(stat *unix.Stat_t) bool {
	for ; l != nil; l = l.parent {
		if l.device == stat.Dev && l.inode == stat.Ino {
			return true
		}
	}
	return false
}

// lineageOf is that of an existing folder, up to the top of the filesystem; else nil.
func lineageOf(dir string) *lineage {
	dir, _ = filepath.Abs(dir)
	dir, _ = filepath.EvalSymlinks(dir)
	var stat unix.Stat_t
	if unix.Stat(dir, &stat) != nil {
		return nil
	}
	l := &lineage{device: stat.Dev, inode: stat.Ino}
	if dir != "/" {
		l.parent = lineageOf(filepath.Dir(dir))
	}
	return l
}

type walker struct {
	Options
	ctx    context.Context
	fail   context.CancelCauseFunc
	group  errgroup.Group
	output *lineage

	mu      sync.Mutex
	tree    *Tree
	batches [][]File
}

// Walk scans the folder root, following symbolic links as ImageFolder does. The files come back sorted.
func Walk(ctx context.Context, root string, opts Options) (*Tree, error) {
	w := &walker{Options: opts, tree: &Tree{Root: root}}
	if opts.Output != "" {
		w.output = lineageOf(opts.Output)
	}
	w.ctx, w.fail = context.WithCancelCause(ctx)
	defer w.fail(nil)
	w.group.SetLimit(opts.Workers)
	w.visit(&Folder{}, lineageOf(root))
	_ = w.group.Wait() // errors travel through the context
	if err := context.Cause(w.ctx); err != nil {
		return nil, err
	}
	w.tree.Files = slices.Concat(w.batches...)
	w.tree.Sort()
	w.tree.sortOmitted()
	slices.Sort(w.tree.Empty)
	return w.tree, nil
}

// spawn runs f on a free worker or else at once, so a worker never waits for a worker.
func (w *walker) spawn(f func()) {
	if !w.group.TryGo(func() error { f(); return nil }) {
		f()
	}
}

func (w *walker) visit(folder *Folder, above *lineage) {
	rel := strings.TrimSuffix(folder.Path, "/")
	dir, err := os.OpenFile(filepath.Join(w.tree.Root, rel), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		w.fault(rel, err)
		return
	}
	defer dir.Close()
	fd := int(dir.Fd())
	if rel != "" && holdsPack(fd) {
		w.omit(manifest.Omission{Path: manifest.Path(rel), Reason: reasonPack})
		return
	}

	var batches sync.WaitGroup
	var occupied atomic.Bool
	for w.ctx.Err() == nil {
		names, err := dir.Readdirnames(statBatch)
		if err != nil && !errors.Is(err, io.EOF) {
			w.fault(rel, err)
		}
		if len(names) == 0 {
			break
		}
		batches.Add(1)
		w.spawn(func() {
			defer batches.Done()
			if w.examine(fd, folder, above, names) {
				occupied.Store(true)
			}
		})
		if err != nil {
			break
		}
	}
	batches.Wait()

	leadsToOutput := above != nil && w.output.holds(&unix.Stat_t{Dev: above.device, Ino: above.inode})
	if !occupied.Load() && rel != "" && !leadsToOutput && w.Filter.includes(rel) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.tree.Empty = append(w.tree.Empty, rel)
	}
}

func holdsPack(dirfd int) bool {
	var stat unix.Stat_t
	return unix.Fstatat(dirfd, manifest.Name, &stat, 0) == nil || unix.Fstatat(dirfd, manifest.WorkName, &stat, 0) == nil
}

// examine sorts names into files and folders, and reports whether it kept any.
func (w *walker) examine(dirfd int, folder *Folder, above *lineage, names []string) (kept bool) {
	files := make([]File, 0, len(names))
	for _, name := range names {
		rel := folder.Path + name
		ignore := func(reason string) { w.omit(manifest.Omission{Path: manifest.Path(rel), Reason: reason}) }
		if w.Filter.excludes(rel) {
			continue
		}
		if w.Filter.litter(name) {
			ignore(reasonLitter)
			continue
		}
		var stat unix.Stat_t
		err := retry(func() error { return unix.Fstatat(dirfd, name, &stat, 0) })
		switch {
		case err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			if above.holds(&stat) {
				ignore(reasonLoop)
			} else if w.output == nil || w.output.device != stat.Dev || w.output.inode != stat.Ino {
				kept = true
				here := &lineage{stat.Dev, stat.Ino, above}
				w.spawn(func() { w.visit(&Folder{Path: rel + "/"}, here) })
			}
		case !w.Filter.includes(rel):
		case errors.Is(err, unix.ELOOP):
			ignore(reasonLoop)
		case errors.Is(err, fs.ErrNotExist) && unix.Fstatat(dirfd, name, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil:
			w.fault(rel, errDangling)
		case err != nil:
			w.fault(rel, err)
		case stat.Mode&unix.S_IFMT != unix.S_IFREG:
			ignore(reasonSpecial)
		default:
			files = append(files, newFile(folder, name, &stat))
		}
	}
	if len(files) == 0 {
		return kept
	}
	w.Found(int64(len(files)))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.batches = append(w.batches, files)
	return true
}

func (w *walker) fault(rel string, err error) {
	fault := &Fault{Root: w.tree.Root, Path: rel, Err: err}
	switch {
	case rel == "":
		w.fail(err) // with no root there is nothing left to pack
	case w.Skip:
		w.omit(fault.Omission())
	default:
		w.fail(fault)
	}
}

func (w *walker) omit(omission manifest.Omission) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tree.Omitted = append(w.tree.Omitted, omission)
}
