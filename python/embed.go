// Package python carries the gpufeed Python package inside the binary.
package python

import (
	"embed"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// Embedding a folder would drop the files whose names start with "_".
//
//go:embed gpufeed/*.py gpufeed/*/*.py gpufeed/py.typed
var files embed.FS

// Extract writes the package into dir, for use on PYTHONPATH.
func Extract(dir string) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(filepath.Join(dir, path.Dir(name)), 0o755); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, name), data, 0o644)
	})
}

// Source returns one file of the package, such as "gpufeed/packed.py".
func Source(name string) ([]byte, error) { return files.ReadFile(name) }
