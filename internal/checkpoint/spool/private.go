package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// UserDir is this user's directory under a parent that others may share.
func UserDir(parent string) string {
	return filepath.Join(parent, fmt.Sprintf("gpufeed-%d", os.Geteuid()))
}

// MakePrivate creates dir for this user alone, or checks that it is already so.
func MakePrivate(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return CheckPrivate(dir)
}

// CheckPrivate refuses a directory that another user could read or plant requests in.
func CheckPrivate(dir string) error {
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	switch owner := info.Sys().(*syscall.Stat_t).Uid; {
	case !info.IsDir():
		return fmt.Errorf("%s is not a plain directory; remove it", dir)
	case int(owner) != os.Geteuid():
		return fmt.Errorf("%s belongs to user %d; have it removed", dir, owner)
	case info.Mode().Perm()&0o077 != 0:
		return fmt.Errorf("%s is open to other users (mode %o); check its contents, then chmod it to 700", dir, info.Mode().Perm())
	}
	return nil
}

// All returns the spools in a user's directory.
func All(root string) ([]Spool, error) {
	if err := CheckPrivate(root); err != nil {
		if errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
		return nil, err
	}
	entries, err := os.ReadDir(root)
	var spools []Spool
	for _, entry := range entries {
		if entry.IsDir() {
			spools = append(spools, Spool{filepath.Join(root, entry.Name())})
		}
	}
	return spools, err
}
