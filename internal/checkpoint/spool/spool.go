// Package spool is the directory in shared memory through which a job's trainers and
// its drainer talk. Everything is a file, so either side can die and be replaced, and
// the directory's permissions are all the access control there is to get right.
//
//	W.writer   flocked by trainer W for as long as it lives
//	W-slot-N   the arena: one checkpoint image, reused once its save is no longer staged
//	ID.save    a request, renamed into place when its image is complete
//	ID.status  the drainer's answer
//	ID.order   a user's instruction about a stuck save
//	bell       a pipe that the drainer listens to
//
// The drainer holds a flock on the directory itself.
package spool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
)

// Spool is one job's directory.
type Spool struct{ Dir string }

// Status is what the drainer says about a save.
type Status struct {
	State commit.State `json:"state"`
	Note  string       `json:"note,omitempty"`
	// Error is the last try's failure. Failed is set once it has outlasted the quick
	// retries; the staged copy is kept and tried again all the same.
	Error    string   `json:"error,omitempty"`
	Failed   bool     `json:"failed,omitempty"`
	Failures int      `json:"failures,omitempty"`
	Written  int64    `json:"written_bytes"`
	Warnings []string `json:"warnings,omitempty"`
	// MovedTo replaces the save's path after an Order.
	MovedTo string `json:"moved_to,omitempty"`
	// How long after the save was asked for it reached each state.
	DurableSeconds   float64 `json:"durable_seconds,omitempty"`
	CommittedSeconds float64 `json:"committed_seconds,omitempty"`
}

// Entry is a save with its status.
type Entry struct {
	Save   commit.Save
	Status Status
	// Unreadable is set for a record that this gpufeed cannot use; only Save.ID is known.
	Unreadable bool
}

// Order redirects or drops a save.
type Order struct {
	To      string `json:"to,omitempty"`
	Discard bool   `json:"discard,omitempty"`
}

const (
	saveSuffix   = ".save"
	statusSuffix = ".status"
	orderSuffix  = ".order"
	writerSuffix = ".writer"
	slotInfix    = "-slot-"
)

// Job is the name that the spool shares with its directory in a burst buffer.
func (s Spool) Job() string { return filepath.Base(s.Dir) }

// Path names a file in the spool.
func (s Spool) Path(name string) string { return filepath.Join(s.Dir, name) }

// Contents is a look at a spool.
type Contents struct {
	Saves, Orders []string        // identifiers, sorted
	Writers       map[string]bool // whether each is alive
	Slots         map[string]string
}

// Read lists the spool. Writers are probed before the saves are listed, so every
// save of a writer that is reported dead is in the result.
func (s Spool) Read() (Contents, error) {
	c := Contents{Writers: map[string]bool{}, Slots: map[string]string{}}
	entries, err := os.ReadDir(s.Dir)
	if err != nil {
		return c, err
	}
	for _, entry := range entries {
		if writer, ok := strings.CutSuffix(entry.Name(), writerSuffix); ok {
			c.Writers[writer] = locked(s.Path(entry.Name()))
		} else if writer, _, ok := strings.Cut(entry.Name(), slotInfix); ok {
			c.Slots[entry.Name()] = writer
		}
	}
	if entries, err = os.ReadDir(s.Dir); err != nil {
		return c, err
	}
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), saveSuffix); ok {
			c.Saves = append(c.Saves, id)
		} else if id, ok := strings.CutSuffix(entry.Name(), orderSuffix); ok {
			c.Orders = append(c.Orders, id)
		}
	}
	slices.Sort(c.Saves)
	return c, nil
}

// Alive reports whether a writer still runs. In doubt it does, since a dead one's memory is freed.
func (s Spool) Alive(writer string) bool { return locked(s.Path(writer + writerSuffix)) }

func locked(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer f.Close()
	return unix.Flock(int(f.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}

// Load reads one save. It fails with fs.ErrNotExist if the save has been cleared away.
func (s Spool) Load(id string) (Entry, error) {
	// The status is read first and removed last. A finished save that was seen without
	// its status would be drained again, from a slot that now holds something else.
	e := Entry{Status: Status{State: commit.Staged}}
	if err := s.readJSON(id+statusSuffix, &e.Status); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Entry{}, err
	}
	data, err := os.ReadFile(s.Path(id + saveSuffix))
	if err != nil {
		return Entry{}, err
	}
	if e.Save, err = commit.ParseSave(data); err != nil {
		e.Save, e.Unreadable = commit.Save{ID: id}, true
		e.Status.Error, e.Status.Failed = err.Error(), !e.Status.State.Final()
	}
	return e, nil
}

// Entries loads every save.
func (s Spool) Entries() ([]Entry, error) {
	c, err := s.Read()
	var entries []Entry
	for _, id := range c.Saves {
		switch e, err := s.Load(id); {
		case err == nil:
			entries = append(entries, e)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, err
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // the drainer has finished and left
	}
	return entries, err
}

// Restore puts back a save that is in a burst buffer but, as after a reboot, not here.
func (s Spool) Restore(save commit.Save) error {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return err
	}
	if _, err := os.Stat(s.Path(save.ID + saveSuffix)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := s.SetStatus(save.ID, Status{State: commit.Durable}); err != nil {
		return err
	}
	return s.writeJSON(save.ID+saveSuffix, save)
}

// SetStatus publishes a save's status.
func (s Spool) SetStatus(id string, status Status) error { return s.writeJSON(id+statusSuffix, status) }

// Give leaves an order for the drainer.
func (s Spool) Give(id string, order Order) error { return s.writeJSON(id+orderSuffix, order) }

// Take reads an order and removes it.
func (s Spool) Take(id string) (order Order, err error) {
	err = s.readJSON(id+orderSuffix, &order)
	return order, errors.Join(err, os.Remove(s.Path(id+orderSuffix)))
}

func (s Spool) readJSON(name string, into any) error {
	data, err := os.ReadFile(s.Path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w", s.Path(name), err)
	}
	return nil
}

// writeJSON is atomic but not flushed: the spool does not outlive the node.
func (s Spool) writeJSON(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	temp := s.Path(fmt.Sprintf("%s.%d.new", name, os.Getpid()))
	if err = os.WriteFile(temp, data, 0o600); err == nil {
		err = os.Rename(temp, s.Path(name))
	}
	if err != nil {
		_ = os.Remove(temp)
	}
	return err
}
