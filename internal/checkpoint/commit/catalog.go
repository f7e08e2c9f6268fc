package commit

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Checkpoint is a committed file or directory.
type Checkpoint struct {
	Name  string
	Dir   bool
	Stamp format.Stamp
}

// List returns the committed checkpoints in dir whose names match, newest first.
func List(ctx context.Context, st store.Store, dir string, match func(name string) bool) ([]Checkpoint, error) {
	entries, err := st.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	found := make([]Checkpoint, len(entries))
	var group errgroup.Group
	group.SetLimit(16)
	for i, entry := range entries {
		if store.IsTemp(entry.Name) || shardName.MatchString(entry.Name) || entry.Name == ShardMarker || entry.Name == FolderMarker || !match(entry.Name) {
			continue
		}
		group.Go(func() error {
			stamp, err := stampOf(ctx, st, dir, entry)
			// Any other error may hide the newest checkpoint, so it is not passed over.
			if absent(err) || errors.Is(err, fs.ErrPermission) {
				return nil
			}
			found[i] = Checkpoint{entry.Name, entry.Dir, stamp}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(c Checkpoint) bool { return c.Name == "" })
	slices.SortFunc(found, func(a, b Checkpoint) int {
		return cmp.Or(cmp.Compare(b.Stamp.Time, a.Stamp.Time), cmp.Compare(b.Stamp.ID, a.Stamp.ID), cmp.Compare(b.Name, a.Name))
	})
	return found, nil
}

func stampOf(ctx context.Context, st store.Store, dir string, entry store.Entry) (format.Stamp, error) {
	location := store.Join(dir, entry.Name)
	switch {
	case entry.File:
		stamp, _, err := readStamp(ctx, st, location)
		return stamp, err
	case entry.Dir:
		return DirStamp(ctx, st, location)
	}
	return format.Stamp{}, format.ErrNoStamp
}

// DirStamp reads the marker of a sharded checkpoint or a committed folder.
func DirStamp(ctx context.Context, st store.Store, dir string) (format.Stamp, error) {
	stamp, _, err := readStamp(ctx, st, store.Join(dir, ShardMarker))
	if absent(err) {
		stamp, _, err = readStamp(ctx, st, store.Join(dir, FolderMarker))
	}
	return stamp, err
}

// absent reports whether an error from readStamp only means that no stamp is there.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, format.ErrNoStamp) || errors.Is(err, store.ErrNotFile)
}

// prune keeps the newest s.Keep checkpoints of the save's series. One that the user has
// renamed or copied is theirs, and is neither counted nor removed.
func prune(ctx context.Context, st store.Store, s Save) error {
	if s.Keep == 0 {
		return nil
	}
	dir, _ := store.Split(s.Path)
	all, err := List(ctx, st, dir, func(string) bool { return true })
	if err != nil {
		return err
	}
	own := s.Stamp()
	series := slices.DeleteFunc(all, func(c Checkpoint) bool {
		return c.Stamp.Series != own.Series || c.Stamp.Name != digest(c.Name)
	})
	if len(series) > s.Keep {
		// Another writer may have renamed a checkpoint that we count and not yet flushed it.
		if err := st.Sync(ctx, dir); err != nil {
			return err
		}
	}
	for _, old := range series[min(s.Keep, len(series)):] {
		// Never the save just made: if this host's clock is behind, it only looks old.
		if old.Stamp.ID == own.ID {
			continue
		}
		if err := remove(ctx, st, store.Join(dir, old.Name), old); err != nil {
			return err
		}
	}
	return sweep(ctx, st, dir)
}

func remove(ctx context.Context, st store.Store, location string, c Checkpoint) error {
	if !c.Dir {
		return st.Remove(ctx, location)
	}
	// The marker goes first and durably, so that half a checkpoint is never taken for one.
	if err := st.Remove(ctx, store.Join(location, ShardMarker)); err != nil {
		return err
	}
	err := st.Sync(ctx, location)
	if err == nil {
		err = removeShards(ctx, st, location, func(attempt, _ string) bool { return attempt == c.Stamp.ID })
	}
	if left, _ := st.List(ctx, location); err == nil && len(left) == 0 {
		err = st.Remove(ctx, location)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil // another rank's drainer got there first
	}
	return err
}

// abandonedAfter is the age at which a temporary file is taken to be a dead node's.
const abandonedAfter = 24 * time.Hour

func sweep(ctx context.Context, st store.Store, dir string) error {
	entries, err := st.List(ctx, dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.File && store.IsTemp(entry.Name) {
			name := store.Join(dir, entry.Name)
			if _, info, _ := readStamp(ctx, st, name); !info.ModTime.IsZero() && time.Since(info.ModTime) > abandonedAfter {
				_ = st.Remove(ctx, name) // perhaps another user's
			}
		}
	}
	return nil
}
