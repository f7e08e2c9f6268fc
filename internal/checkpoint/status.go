package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Node is where one user's saves are on one host.
type Node struct {
	Root    string   // the user's directory in the arena
	Buffers []string // and in each burst buffer
	Start   func(spoolDir string) error
}

// ThisNode finds the current user's saves.
func ThisNode() Node { return Node{Root: arenaRoot(), Buffers: knownBuffers(), Start: StartDrainer} }

// Report lists saves, oldest first.
type Report struct {
	Schema       int    `json:"schema"`
	Pending      int    `json:"pending"`
	PendingBytes int64  `json:"pending_bytes"` // still to be written
	Failed       int    `json:"failed"`
	Saves        []Save `json:"saves"`
	// Problems are places that could not be searched.
	Problems []string `json:"problems,omitempty"`
}

// Save is one save as the user sees it.
type Save struct {
	ID    string    `json:"id"`
	Job   string    `json:"job"`
	Path  string    `json:"path"`
	Rank  *int      `json:"rank,omitempty"` // for a part of a sharded checkpoint
	Bytes int64     `json:"bytes"`
	Time  time.Time `json:"time"`
	spool.Status
	TrainerAlive bool `json:"trainer_alive"`
	DrainerAlive bool `json:"drainer_alive"`

	spool spool.Spool
	file  bool // a plain file, which can be sent elsewhere
}

// Filter selects saves by identifier, or by a path at or above their destination. Empty selects all.
type Filter []string

func (f Filter) resolve() Filter {
	resolved := slices.Clone(f)
	for _, name := range f {
		resolved = append(resolved, Resolve(name))
	}
	return resolved
}

func (f Filter) match(s commit.Save) bool {
	return len(f) == 0 || slices.ContainsFunc(f, func(name string) bool {
		return name == s.ID || name == s.Path || strings.HasPrefix(s.Path, store.Join(name, ""))
	})
}

// Resolve names a location as saves do: absolute and through its links, whether or not it exists yet.
func Resolve(location string) string {
	if store.IsS3(location) {
		return strings.TrimSuffix(location, "/")
	}
	path, err := filepath.Abs(location)
	if real, linkErr := filepath.EvalSymlinks(path); linkErr == nil {
		return real
	}
	if err != nil || path == "/" {
		return location
	}
	return filepath.Join(Resolve(filepath.Dir(path)), filepath.Base(path))
}

// Status reports the pending saves, and the last few that live trainers have finished.
func (n Node) Status(ctx context.Context, filter Filter) (Report, error) {
	spool.Reclaim(n.Root)
	problems := n.restoreBuffered(ctx)
	saves, err := n.saves(filter.resolve())
	return newReport(saves, problems), err
}

func (n Node) saves(filter Filter) ([]Save, error) {
	spools, err := spool.All(n.Root)
	var saves []Save
	for _, sp := range spools {
		entries, readErr := sp.Entries()
		err = errors.Join(err, readErr)
		served := len(entries) > 0 && sp.Ring(spool.Look)
		for _, e := range entries {
			if !filter.match(e.Save) {
				continue
			}
			s := Save{
				ID: e.Save.ID, Job: sp.Job(), Path: e.Save.Path, Bytes: e.Save.Size, Time: time.Unix(0, e.Save.Time).UTC(),
				Status: e.Status, TrainerAlive: sp.Alive(e.Save.Writer), DrainerAlive: served,
				spool: sp, file: !e.Unreadable && e.Save.Shard == nil && e.Save.Folder == nil,
			}
			if e.Save.Shard != nil {
				s.Rank = &e.Save.Rank
			}
			saves = append(saves, s)
		}
	}
	return saves, err
}

func newReport(saves []Save, problems error) Report {
	r := Report{Schema: Schema, Saves: append([]Save{}, saves...)}
	slices.SortFunc(r.Saves, func(a, b Save) int { return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID)) })
	for _, s := range r.Saves {
		if !s.State.Final() {
			r.Pending++
			r.PendingBytes += s.Bytes - s.Written
		}
		if s.Failed {
			r.Failed++
		}
	}
	if problems != nil {
		r.Problems = strings.Split(problems.Error(), "\n")
	}
	return r
}
