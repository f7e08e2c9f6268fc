// Package storetest has the stores that tests run against: a file system that loses
// power, and a real S3 server.
package storetest

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/store"
)

// ErrPowerCut is what every operation returns once a CrashFS has stopped.
var ErrPowerCut = errors.New("the power is off")

// CrashFS is an in-memory store.FS that promises no more than POSIX does: a file's data
// is durable once the file is synced, and a change of name once its directory is.
type CrashFS struct {
	// IgnoreFileSync and IgnoreDirSync remove those fsyncs, to show that a test needs them.
	IgnoreFileSync, IgnoreDirSync bool
	// Before, if set, is called before each operation and may fail it.
	Before func(op string) error

	mu      sync.Mutex
	root    *node
	journal []*change
	clock   int64 // one tick for each new file
}

type node struct {
	entries      map[string]*node // nil for a file
	data, synced []byte
	modified     int64
}

// change is a create, remove or rename, which reaches the disk whole or not at all.
type change struct {
	links   []link
	durable bool
}

type link struct {
	dir  *node
	name string
	to   *node // nil removes the name
}

// NewCrashFS returns a file system that durably holds these directories.
func NewCrashFS(dirs ...string) *CrashFS {
	c := &CrashFS{root: &node{entries: map[string]*node{}}, clock: time.Now().UnixNano()}
	for _, dir := range dirs {
		_ = c.Mkdir(dir, 0)
		_ = c.Sync(path.Dir(dir))
	}
	return c
}

// StopAfter lets n more operations succeed, and reports through the result whether more were tried.
func (c *CrashFS) StopAfter(n int) (stopped func() bool) {
	c.Before = func(string) error {
		if n--; n < 0 {
			return ErrPowerCut
		}
		return nil
	}
	return func() bool { return n < 0 }
}

// Reboot returns what a disk might hold after a power cut now. Each unsynced change of
// name, and each file's unsynced data, survives with the given probability.
func (c *CrashFS) Reboot(rng *rand.Rand, names, data float64) *CrashFS {
	c.mu.Lock()
	defer c.mu.Unlock()
	copies := map[*node]*node{nil: nil}
	clone := func(n *node) *node {
		if _, seen := copies[n]; !seen {
			kept := n.synced
			if rng.Float64() < data {
				kept = n.data
			}
			copies[n] = &node{data: bytes.Clone(kept), synced: bytes.Clone(kept), modified: n.modified}
			if n.entries != nil {
				copies[n].entries = map[string]*node{}
			}
		}
		return copies[n]
	}
	after := &CrashFS{root: clone(c.root), clock: c.clock, IgnoreFileSync: c.IgnoreFileSync, IgnoreDirSync: c.IgnoreDirSync}
	for _, ch := range c.journal {
		if ch.durable || rng.Float64() < names {
			var links []link
			for _, l := range ch.links {
				links = append(links, link{clone(l.dir), l.name, clone(l.to)})
			}
			after.apply(links...).durable = true
		}
	}
	return after
}

func (c *CrashFS) apply(links ...link) *change {
	for _, l := range links {
		if l.to == nil {
			delete(l.dir.entries, l.name)
		} else {
			l.dir.entries[l.name] = l.to
		}
	}
	c.journal = append(c.journal, &change{links: links})
	return c.journal[len(c.journal)-1]
}

// do runs one operation on a name, whose parent must exist; n is nil if the name does not.
func (c *CrashFS) do(op, name string, run func(dir *node, base string, n *node) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var err error
	if c.Before != nil {
		err = c.Before(op)
	}
	if dir := c.find(path.Dir(name)); err == nil && (dir == nil || dir.entries == nil) {
		err = fs.ErrNotExist
	} else if err == nil {
		err = run(dir, path.Base(name), c.find(name))
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: name, Err: err}
	}
	return nil
}

// on is do for a name that must exist.
func (c *CrashFS) on(op, name string, run func(dir *node, base string, n *node) error) error {
	return c.do(op, name, func(dir *node, base string, n *node) error {
		if n == nil {
			return fs.ErrNotExist
		}
		return run(dir, base, n)
	})
}

func (c *CrashFS) find(name string) *node {
	n := c.root
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		if n = n.entries[part]; n == nil {
			return nil
		}
	}
	return n
}

func (c *CrashFS) add(op, name string, fresh *node) error {
	return c.do(op, name, func(dir *node, base string, n *node) error {
		if n != nil {
			return fs.ErrExist
		}
		c.clock++
		fresh.modified = c.clock
		c.apply(link{dir, base, fresh})
		return nil
	})
}

// Create makes an empty file.
func (c *CrashFS) Create(name string, _ fs.FileMode, _ int64) (store.File, error) {
	n := &node{}
	return crashFile{c, n}, c.add("create", name, n)
}

// Mkdir makes a directory.
func (c *CrashFS) Mkdir(dir string, _ fs.FileMode) error {
	return c.add("mkdir", dir, &node{entries: map[string]*node{}})
}

// Open returns a file's present contents.
func (c *CrashFS) Open(name string) (o store.Object, err error) {
	err = c.on("open", name, func(_ *node, _ string, n *node) error {
		if n.entries != nil {
			return store.ErrNotFile
		}
		o = crashObject{bytes.NewReader(n.data), time.Unix(0, n.modified)}
		return nil
	})
	return o, err
}

// ReadDir lists a directory.
func (c *CrashFS) ReadDir(dir string) (entries []store.Entry, err error) {
	err = c.on("readdir", dir, func(_ *node, _ string, n *node) error {
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			isDir := n.entries[name].entries != nil
			entries = append(entries, store.Entry{Name: name, Dir: isDir, File: !isDir})
		}
		return nil
	})
	return entries, err
}

// Rename moves a file or a directory.
func (c *CrashFS) Rename(from, to string) error {
	return c.on("rename", from, func(dir *node, base string, n *node) error {
		target := c.find(path.Dir(to))
		if target == nil {
			return fs.ErrNotExist
		}
		c.apply(link{dir, base, nil}, link{target, path.Base(to), n})
		return nil
	})
}

// Remove deletes a file or an empty directory.
func (c *CrashFS) Remove(name string) error {
	return c.on("remove", name, func(dir *node, base string, n *node) error {
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		c.apply(link{dir, base, nil})
		return nil
	})
}

// Sync flushes a file or a directory.
func (c *CrashFS) Sync(name string) error {
	return c.on("sync", name, func(_ *node, _ string, n *node) error {
		c.flush(n)
		return nil
	})
}

func (c *CrashFS) flush(n *node) {
	if n.entries == nil && !c.IgnoreFileSync {
		n.synced = bytes.Clone(n.data)
	}
	for _, ch := range c.journal {
		if !c.IgnoreDirSync && slices.ContainsFunc(ch.links, func(l link) bool { return l.dir == n }) {
			ch.durable = true
		}
	}
}

// Lock has nobody to keep out.
func (*CrashFS) Lock(context.Context, string) (func(), error) { return func() {}, nil }

type crashFile struct {
	fs   *CrashFS
	node *node
}

func (f crashFile) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), f.fs.do("write", "/", func(*node, string, *node) error {
		f.node.data = append(f.node.data, make([]byte, max(0, int(offset)+len(p)-len(f.node.data)))...)
		copy(f.node.data[offset:], p)
		return nil
	})
}

func (f crashFile) Sync() error {
	return f.fs.do("sync", "/", func(*node, string, *node) error {
		f.fs.flush(f.node)
		return nil
	})
}

func (f crashFile) Close() error { return nil }

type crashObject struct {
	*bytes.Reader
	modified time.Time
}

func (o crashObject) Info() store.Info { return store.Info{Size: o.Size(), ModTime: o.modified} }
func (o crashObject) Close() error     { return nil }
