package scratch

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var ourName = regexp.MustCompile(`^` + prefix + `[0-9]+$`)

// clearAbandoned removes the folders that dead runs left in dir.
func clearAbandoned(dir string) (cleared []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if entry.IsDir() && ourName.MatchString(entry.Name()) && abandoned(path) && empty(path) == nil && os.RemoveAll(path) == nil {
			cleared = append(cleared, path)
		}
	}
	return cleared
}

// abandoned reports whether a folder is this user's scratch, and its run is dead.
func abandoned(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || !ours(path, info) {
		return false
	}
	file, err := os.OpenFile(filepath.Join(path, markerName), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		// Killed before it made the marker? Then this removes it, and never anything with content.
		if errors.Is(err, fs.ErrNotExist) && time.Since(info.ModTime()) > heartbeat {
			_ = unix.Rmdir(path)
		}
		return false
	}
	defer file.Close()
	if info, err = file.Stat(); err != nil || !info.Mode().IsRegular() {
		return false
	}
	var m marker
	if info.Size() > 0 && (json.NewDecoder(io.LimitReader(file, 4096)).Decode(&m) != nil || m.Version != 1) {
		return false
	}
	lock := unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	if errors.Is(lock, unix.EWOULDBLOCK) {
		return false
	}
	sameKernel := m.Boot != "" && m.Boot == bootID()
	return sameKernel && m.Locked && lock == nil || time.Since(info.ModTime()) > silence
}

// ours reports whether this user made a folder. Root may be squashed to another
// user by the server, and then owns what it is allowed into.
func ours(path string, info fs.FileInfo) bool {
	const nobody = 65534
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && (int(stat.Uid) == os.Geteuid() || os.Geteuid() == 0 && stat.Uid == nobody && unix.Access(path, unix.W_OK) == nil)
}
