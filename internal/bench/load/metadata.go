package load

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// A worker that creates files without end keeps only this many.
const keptCreations = 256

// metadata is the work of a metadata role: its operations in turn, each on the
// next of its files.
func (w *worker) metadata() error {
	var turn []operation
	for _, name := range w.Operations {
		for op := range operations {
			if op.String() == name {
				turn = append(turn, op)
			}
		}
	}
	m := &metadataWorker{worker: w, listing: make([]byte, 32<<10), prefix: w.rng.Uint32()}
	// Not MkdirAll: after an unmount, that would build the scratch folder on the disk beneath.
	var err error
	if w.waitFor(func() { err = os.Mkdir(m.folder(), 0o700) }); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	w.tidy = m.forget
	done := 0
	return w.repeat(turn[0], func(file int, due time.Duration) error {
		done++
		return m.operate(turn[(done-1)%len(turn)], file, due)
	})
}

type metadataWorker struct {
	*worker
	listing []byte
	prefix  uint32 // keeps apart the creations of different phases
	created int
}

func (m *metadataWorker) folder() string { return m.files.Dir + "/new" }

func (m *metadataWorker) creation(n int) string {
	return fmt.Sprintf("%s/%d-%08x-%d", m.folder(), m.index, m.prefix, n)
}

func (m *metadataWorker) operate(op operation, file int, due time.Duration) error {
	path := m.files.Path(file)
	var call func() error
	switch op {
	case opStat:
		call = func() error { return unix.Stat(path, new(unix.Stat_t)) }
	case opOpen:
		call = func() error { return touch(path, unix.O_RDONLY) }
	case opList:
		path = m.files.folder(file)
		call = func() error { return m.list(path) }
	default:
		path = m.creation(m.created)
		m.created++
		call = func() error { return touch(path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL) }
	}
	if m.pace == nil {
		due = m.run.now()
	}
	if err := m.timedFrom(due, op, call); err != nil {
		return &os.PathError{Op: op.String(), Path: path, Err: err}
	}
	if op == opCreate && m.Passes == 0 && m.created > keptCreations {
		path = m.creation(m.created - keptCreations - 1)
		if err := m.timed(opDelete, func() error { return unix.Unlink(path) }); err != nil {
			return &os.PathError{Op: "delete", Path: path, Err: err}
		}
	}
	return nil
}

// forget removes what an endless role still keeps, so that a soak's rounds leave nothing.
func (m *metadataWorker) forget() {
	for n := max(m.created-keptCreations-1, 0); m.Passes == 0 && n < m.created; n++ {
		m.waitFor(func() { _ = unix.Unlink(m.creation(n)) })
		m.run.Group.Progress()
	}
}

func touch(path string, flags int) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	return unix.Close(fd)
}

func (m *metadataWorker) list(folder string) error {
	fd, err := unix.Open(folder, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	for {
		if n, err := unix.Getdents(fd, m.listing); n <= 0 {
			return err
		}
	}
}
