package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/host"
)

// The arenas belong to users, and the agent may be root. So it follows no link
// out of them, opens only plain files, and bounds all that it lists and reads.
const (
	defaultArena = "/dev/shm"
	mostEntries  = 4096
	// These two are for one user.
	mostSpoolsRead = 256
	mostSpools     = 16
)

// drainCollector looks in the host's arena, where a drain may outlive its job, and in each job's own.
func (a *Agent) drainCollector() func() error {
	users := userNames{}
	return func() error {
		drains := readArena(a.Root.Path(), cmp.Or(os.Getenv("GPUFEED_ARENA_DIR"), defaultArena), time.Now())
		for _, f := range a.running() {
			drains = append(drains, readArena(a.Root.Path(host.Proc(f.PIDs[0], "root")), cmp.Or(f.arena, defaultArena), time.Now())...)
		}
		order := func(a, b Drain) int { return cmp.Or(a.uid-b.uid, cmp.Compare(a.Spool, b.Spool)) }
		slices.SortFunc(drains, order)
		drains = slices.CompactFunc(drains, func(a, b Drain) bool { return order(a, b) == 0 })
		for i := range drains {
			drains[i].User = users.of(drains[i].uid)
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		a.drains = drains
		return nil
	}
}

func readArena(top, arena string, now time.Time) (drains []Drain) {
	root, err := os.OpenRoot(top)
	if err != nil {
		return nil
	}
	defer root.Close()
	arena = strings.TrimPrefix(filepath.Clean(arena), "/")
	for _, name := range list(root, arena) {
		number, isOurs := strings.CutPrefix(name, "gpufeed-")
		uid, err := strconv.Atoi(number)
		if !isOurs || err != nil {
			continue
		}
		dir := filepath.Join(arena, name)
		if info, err := root.Lstat(dir); err != nil || !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != uid {
			continue // anyone can make a folder with another's number
		}
		own, err := root.OpenRoot(dir)
		if err != nil {
			continue
		}
		drains = append(drains, readSpools(own, uid, now)...)
		_ = own.Close()
	}
	return drains
}

// readSpools returns those of one user's drains that have waited longest.
func readSpools(own *os.Root, uid int, now time.Time) (drains []Drain) {
	for _, name := range list(own, ".") {
		if info, err := own.Lstat(name); err == nil && info.IsDir() && len(drains) < mostSpoolsRead {
			d := readSpool(own, name, now)
			d.uid = uid
			drains = append(drains, d)
		}
	}
	slices.SortStableFunc(drains, func(a, b Drain) int { return cmp.Compare(b.Age, a.Age) })
	return drains[:min(len(drains), mostSpools)]
}

func readSpool(root *os.Root, dir string, now time.Time) Drain {
	d := Drain{Spool: label(dir)}
	for _, name := range list(root, dir) {
		id, isSave := strings.CutSuffix(name, ".save")
		if !isSave {
			continue
		}
		var status spool.Status // first, since it is removed last
		if data, err := readPlain(root, filepath.Join(dir, id+".status")); err == nil {
			_ = json.Unmarshal(data, &status)
		}
		var save commit.Save // of any version, since a user may have a later gpufeed than the node
		data, _ := readPlain(root, filepath.Join(dir, name))
		if _ = json.Unmarshal(data, &save); save.Time == 0 || status.State.Final() {
			continue
		}
		d.Bytes += max(save.Size-status.Written, 0)
		d.Age = max(d.Age, now.Sub(time.Unix(0, save.Time)).Seconds())
		if status.Failed {
			d.Failed++
		}
	}
	return d
}

func list(root *os.Root, dir string) []string {
	f, err := root.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	names, _ := f.Readdirnames(mostEntries)
	slices.Sort(names)
	return names
}

func readPlain(root *os.Root, name string) ([]byte, error) {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(err, os.ErrInvalid)
	}
	return io.ReadAll(io.LimitReader(f, 4<<20))
}
