// Package stage writes a pack so that it is either complete or plainly not.
//
// Files are written in a hidden folder, where no trainer's glob finds them.
// Once all are on disk they move up, and the manifest moves last. Notes kept
// beside them let a later run reuse whatever still matches its checksum.
package stage

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/durable"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

const (
	notesFolder = "notes"
	markerText  = "This pack is not finished. Run the same gpufeed pack command again to finish it.\n"
)

// Stage is a pack being written.
type Stage struct {
	dir, work string
	created   bool
	marker    *os.File // locked while this run owns the folder
}

// Check reports why dir cannot be packed into, and changes nothing.
func Check(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if errors.Is(err, unix.ENOTDIR) {
		return fmt.Errorf("%s is a file; a pack is a folder, so name a new or empty one", dir)
	} else if err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" || isMeeting(e) })
	switch {
	case has(manifest.Name):
		return fmt.Errorf("%s already holds a finished pack; choose another folder or remove this one", dir)
	case has(manifest.WorkName), len(entries) == 0:
		return nil
	}
	return fmt.Errorf("%s is not empty; pack into a new or empty folder", dir)
}

// isMeeting recognises the folder in which ranks find each other, which a killed run may leave behind.
func isMeeting(entry fs.DirEntry) bool { return strings.HasPrefix(entry.Name(), cluster.FolderPrefix) }

// Open claims dir for a new pack, or for finishing an interrupted one.
func Open(dir string) (*Stage, error) {
	if err := Check(dir); err != nil {
		return nil, err
	}
	s := Join(dir)
	_, err := os.Stat(dir)
	s.created = err != nil
	if err := os.MkdirAll(s.Path(notesFolder), 0o777); err != nil {
		return nil, err
	}
	if s.marker, err = os.OpenFile(filepath.Join(dir, manifest.UnfinishedName), os.O_RDWR|os.O_CREATE, 0o666); err != nil {
		return nil, err
	}
	// Some cluster filesystems have no locks; only a lock that is held says anything.
	if errors.Is(unix.Flock(int(s.marker.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
		_ = s.marker.Close()
		return nil, fmt.Errorf("another gpufeed pack is writing to %s; wait for it or stop it", dir)
	}
	_, err = s.marker.WriteString(markerText)
	if err = errors.Join(err, Check(dir)); err == nil { // another run may have finished before the lock was ours
		err = s.recall()
	}
	if err != nil {
		_ = s.marker.Close()
		return nil, err
	}
	return s, nil
}

// Join returns the stage that another rank has opened. It is that rank's to publish and close.
func Join(dir string) *Stage { return &Stage{dir: dir, work: filepath.Join(dir, manifest.WorkName)} }

// recall takes back the files of a run that died while moving them up.
func (s *Stage) recall() error {
	m, err := manifest.Read(s.work)
	if errors.Is(err, manifest.ErrNotPack) {
		return nil
	} else if err != nil {
		return err
	}
	for _, a := range m.Artifacts {
		if err := os.Rename(filepath.Join(s.dir, a.Name), s.Path(a.Name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return os.Remove(s.Path(manifest.Name))
}

// Path is where the named file lies until the pack is published.
func (s *Stage) Path(name string) string { return filepath.Join(s.work, name) }

func (s *Stage) notePath(name string) string { return s.Path(filepath.Join(notesFolder, name)) }

// Note saves v for a later run. It is not synced: a note is only ever believed
// together with the checksums in it, so losing one costs time and nothing else.
func (s *Stage) Note(name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	temp := s.Path(name + ".note")
	if err := os.WriteFile(temp, data, 0o666); err != nil {
		return err
	}
	return os.Rename(temp, s.notePath(name))
}

// Noted loads what an earlier run saved, and reports whether there was anything.
func (s *Stage) Noted(name string, v any) bool {
	data, err := os.ReadFile(s.notePath(name))
	return err == nil && json.Unmarshal(data, v) == nil
}

// Notes lists the notes whose names begin with prefix.
func (s *Stage) Notes(prefix string) (names []string) {
	entries, _ := os.ReadDir(s.Path(notesFolder))
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// Drop removes the note and the file or folder of this name. Whatever it misses goes when the pack is published.
func (s *Stage) Drop(name string) { _, _ = os.Remove(s.notePath(name)), os.RemoveAll(s.Path(name)) }

// Holds reports whether the artifacts are staged and intact.
func (s *Stage) Holds(ctx context.Context, artifacts []manifest.Artifact, progress func(bytes int64)) bool {
	for _, a := range artifacts {
		if found, err := Measure(ctx, s.work, a.Name, progress); err != nil || found != a {
			return false
		}
	}
	return true
}

// Sync waits until the artifacts are on disk. On a cluster filesystem, only the host that wrote them can see to that.
func (s *Stage) Sync(artifacts []manifest.Artifact) error {
	var syncs errgroup.Group
	syncs.SetLimit(32) // concurrent syncs share a journal commit
	for _, a := range artifacts {
		syncs.Go(func() error { return syncFile(s.Path(a.Name)) })
	}
	return syncs.Wait()
}

// Publish makes the pack durable and then visible. Staged files that m does not name are dropped.
func (s *Stage) Publish(m *manifest.Manifest) error {
	folders := []string{"."}
	for _, a := range m.Artifacts {
		if folder := filepath.Dir(a.Name); !slices.Contains(folders, folder) {
			folders = append(folders, folder)
		}
	}
	data, err := m.Encode()
	if err = errors.Join(err, s.Sync(m.Artifacts)); err != nil {
		return err
	}
	if err := durable.WriteFile(s.Path(manifest.Name), data, 0o666); err != nil {
		return err
	}

	for _, folder := range folders {
		if err := os.MkdirAll(filepath.Join(s.dir, folder), 0o777); err != nil {
			return err
		}
	}
	for _, a := range m.Artifacts {
		if err := os.Rename(s.Path(a.Name), filepath.Join(s.dir, a.Name)); err != nil {
			return err
		}
	}
	for _, folder := range folders {
		if err := durable.SyncDir(filepath.Join(s.dir, folder)); err != nil {
			return err
		}
	}
	if err := os.Rename(s.Path(manifest.Name), filepath.Join(s.dir, manifest.Name)); err != nil {
		return err
	}
	return errors.Join(s.clear(), durable.SyncDir(s.dir))
}

func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

func (s *Stage) clear() error {
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		if isMeeting(entry) {
			_ = os.RemoveAll(filepath.Join(s.dir, entry.Name()))
		}
	}
	return errors.Join(os.Remove(s.marker.Name()), os.RemoveAll(s.work))
}

// Close gives up the folder. A run that failed before it had anything worth resuming leaves nothing behind.
func (s *Stage) Close() {
	notes, err := os.ReadDir(s.Path(notesFolder))
	_, moving := os.Stat(s.Path(manifest.Name))
	abandoned := err == nil && len(notes) == 0 && moving != nil && s.clear() == nil
	_ = s.marker.Close()
	if abandoned && s.created {
		_ = os.Remove(s.dir)
	}
}
