package spool

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Forget clears away a finished save. Its status stays a while beside the spool,
// which may go at any moment, for whoever is waiting to learn how it ended.
func (s Spool) Forget(id string) {
	_ = os.Link(s.Path(id+statusSuffix), s.outcomePath(id))
	if err := os.Remove(s.Path(id + saveSuffix)); err == nil || errors.Is(err, fs.ErrNotExist) {
		_ = os.Remove(s.Path(id + statusSuffix))
	}
}

func (s Spool) outcomePath(id string) string {
	return filepath.Join(filepath.Dir(s.Dir), id+statusSuffix)
}

// Outcome is the last status of a save that was forgotten lately.
func (s Spool) Outcome(id string) (status Status, err error) {
	err = Spool{filepath.Dir(s.Dir)}.readJSON(id+statusSuffix, &status)
	return status, err
}

// ForgetWriter clears away a dead writer's mark.
func (s Spool) ForgetWriter(writer string) { _ = os.Remove(s.Path(writer + writerSuffix)) }

// FreeSlot gives a slot's memory back, even if a forked loader worker still has it mapped.
func (s Spool) FreeSlot(slot string) {
	_ = os.Truncate(s.Path(slot), 0)
	_ = os.Remove(s.Path(slot))
}

// litterAge is how long a half-written file or an outcome may matter to a live process.
const litterAge = 10 * time.Minute

// Remove deletes the spool if nothing of value is in it.
func (s Spool) Remove() {
	s.sweep()
	Spool{filepath.Dir(s.Dir)}.sweep()
	_ = os.Remove(s.Dir)
}

func (s Spool) sweep() {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		name := entry.Name()
		id, isStatus := strings.CutSuffix(name, statusSuffix)
		_, err := os.Stat(s.Path(id + saveSuffix))
		litter := strings.HasSuffix(name, ".new") || isStatus && errors.Is(err, fs.ErrNotExist)
		if info, err := entry.Info(); err == nil && litter && time.Since(info.ModTime()) > litterAge {
			_ = os.Remove(s.Path(name))
		}
	}
}

// Reclaim frees the memory of jobs that were killed, drainer and all, with nothing pending.
func Reclaim(root string) {
	spools, _ := All(root)
	for _, s := range spools {
		s.reclaim()
	}
}

func (s Spool) reclaim() {
	lock, err := os.Open(s.Dir)
	if err != nil {
		return
	}
	defer lock.Close()
	if unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil || !s.is(lock) {
		return
	}
	c, err := s.Read()
	if err != nil || c.Attended() {
		return
	}
	entries, err := s.Entries()
	if err != nil || slices.ContainsFunc(entries, func(e Entry) bool { return !e.Status.State.Final() }) {
		return
	}
	for _, id := range c.Saves {
		s.Forget(id)
	}
	for slot, writer := range c.Slots {
		if !s.Alive(writer) {
			s.FreeSlot(slot)
		}
	}
	for writer := range c.Writers {
		s.ForgetWriter(writer)
	}
	_ = os.Remove(s.Path(bellName))
	s.Remove()
}

// Attended reports whether any of the spool's trainers is alive.
func (c Contents) Attended() bool {
	return slices.Contains(slices.Collect(maps.Values(c.Writers)), true)
}
