// Package probe is gpufeed's end of the Python probe: it puts the probe where a
// job will load it, and reads what each of the job's processes writes.
package probe

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/python"
)

// Folder is a private folder that holds the Python package and the job's rings.
type Folder struct {
	path   string
	reader *os.File
}

// Install makes the folder in the first place that works. Memory comes first,
// because writing to a mapped file on a disk can wait for that disk.
func Install() (*Folder, error) {
	var errs []error
	for _, place := range []string{"/dev/shm", os.TempDir(), "."} {
		place, _ = filepath.Abs(place)
		path, err := os.MkdirTemp(place, "gpufeed-run-")
		if err == nil {
			f := &Folder{path: path}
			if err = f.fill(); err == nil {
				return f, nil
			}
			f.Remove()
		}
		errs = append(errs, err)
	}
	return nil, fmt.Errorf("no writable folder for the probe; set TMPDIR to one: %w", errors.Join(errs...))
}

func (f *Folder) fill() error {
	site, err := python.Source("gpufeed/_probe/sitecustomize.py")
	err = errors.Join(err, python.Extract(f.python()), os.Mkdir(f.rings(), 0o700), os.WriteFile(filepath.Join(f.python(), "sitecustomize.py"), site, 0o644))
	if err != nil {
		return err
	}
	// The probe goes quiet once this lock is free, which is once gpufeed has died.
	if f.reader, err = os.Create(filepath.Join(f.rings(), "reader")); err != nil {
		return err
	}
	return unix.Flock(int(f.reader.Fd()), unix.LOCK_EX)
}

func (f *Folder) python() string { return filepath.Join(f.path, "python") }
func (f *Folder) rings() string  { return filepath.Join(f.path, "rings") }

// Env is what the job's environment needs.
func (f *Folder) Env() []string {
	path := f.python()
	if own := os.Getenv("PYTHONPATH"); own != "" {
		path += ":" + own
	}
	env := []string{"PYTHONPATH=" + path, "GPUFEED_PROBE=" + f.rings()}
	if self, err := os.Executable(); err == nil && os.Getenv("GPUFEED_BIN") == "" {
		env = append(env, "GPUFEED_BIN="+self)
	}
	return env
}

// Loaded reports whether any Python has loaded the probe.
func (f *Folder) Loaded() bool {
	return unix.Access(filepath.Join(f.rings(), "loaded"), unix.F_OK) == nil
}

// NewRings opens the rings that have appeared since the last call.
func (f *Folder) NewRings() (rings []*Ring) {
	entries, _ := os.ReadDir(f.rings())
	for _, e := range entries {
		if path := filepath.Join(f.rings(), e.Name()); strings.HasSuffix(path, ".ring") {
			if ring, err := openRing(path); err == nil {
				rings = append(rings, ring)
			}
			_ = os.Remove(path) // both ends hold it open, so its memory goes when they do
		}
	}
	return rings
}

// Remove deletes the folder, if there is one.
func (f *Folder) Remove() {
	if f == nil {
		return
	}
	_ = f.reader.Close()
	_ = os.RemoveAll(f.path)
}
