package commit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

// FolderMarker holds the stamp of a directory that was committed by renaming it.
const FolderMarker = ".gpufeed"

// publishFolder commits a directory that a framework filled under a temporary name,
// for frameworks that resume from whichever directory has the highest number.
func publishFolder(ctx context.Context, st store.Store, s Save) (Outcome, error) {
	dir, ok := st.(store.Dir)
	if !ok {
		return Outcome{}, errors.New("a folder can be committed only on a file system")
	}
	parent, _ := store.Split(s.Path)
	stamp, _, err := readStamp(ctx, dir, store.Join(s.Path, FolderMarker))
	if err != nil && !absent(err) {
		return Outcome{}, err
	}
	if stamp.ID != s.ID {
		if taken, _ := dir.List(ctx, s.Path); len(taken) > 0 {
			return Outcome{Superseded, fmt.Sprintf("%v; this one is left in %s", errNewerFile, s.Folder.From)}, nil
		}
		if missing, err := sealFolder(ctx, dir, s); err != nil || missing != "" {
			return Outcome{Waiting, missing + " is not written yet"}, err
		}
		if err := dir.FS.Rename(s.Folder.From, s.Path); err != nil {
			return Outcome{}, err
		}
	}
	if err := dir.Sync(ctx, parent); err != nil {
		return Outcome{}, err
	}
	if holder := path.Dir(s.Folder.From); store.IsTemp(path.Base(holder)) {
		_ = dir.Remove(ctx, holder) // empty by now, unless the job left something there
	}
	return Outcome{State: Committed}, nil
}

// sealFolder makes the directory durable and stamps it, or names a file that it still lacks.
func sealFolder(ctx context.Context, dir store.Dir, s Save) (missing string, err error) {
	entries, err := dir.List(ctx, s.Folder.From)
	if err != nil {
		return "", err
	}
	for _, name := range s.Folder.Files {
		if !slices.Contains(entries, store.Entry{Name: name, File: true}) {
			return name, nil
		}
	}
	if err := syncTree(dir.FS, s.Folder.From); err != nil {
		return "", err
	}
	marker, err := format.AppendStamp(nil, s.Stamp())
	if err != nil {
		return "", err
	}
	return "", dir.Put(ctx, store.Join(s.Folder.From, FolderMarker), store.Bytes(marker), store.Options{ID: s.ID, Mode: s.Mode})
}

func syncTree(fsys store.FS, dir string) error {
	entries, err := fsys.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := store.Join(dir, entry.Name); {
		case entry.Dir:
			err = syncTree(fsys, name)
		case entry.File:
			err = fsys.Sync(name)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fsys.Sync(dir)
}
