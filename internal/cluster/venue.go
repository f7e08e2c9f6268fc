package cluster

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpufeed/gpufeed/internal/host"
)

// venue is the private folder in which the ranks of one launch find each other.
// Rank 0 leaves an invitation there, and each other rank a card with its host's
// name. It is removed when the meeting ends.
type venue struct {
	dir, path string
}

func newVenue(c Config) venue {
	name := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %d", os.Getuid(), c.Purpose, c.Job, c.Size))
	return venue{c.Dir, filepath.Join(c.Dir, fmt.Sprintf(".gpufeed-ranks-%x", name[:8]))}
}

// invitation says how to reach rank 0. Whoever can read it may join.
type invitation struct {
	Token     string
	Host      string
	Network   string // see thisNetwork
	Addresses []string
	Port      int
}

const (
	invitationName = "invitation"
	cardPrefix     = "rank-"
)

func (v venue) write(name string, content []byte) error {
	err := os.Mkdir(v.path, 0o700)
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = os.WriteFile(filepath.Join(v.path, name), content, 0o600)
	}
	if err != nil {
		return fmt.Errorf("ranks meet in %s, which must be a folder that all of them can write to: %w", v.dir, errors.Unwrap(err))
	}
	return nil
}

func (v venue) post(i invitation) error {
	content, _ := json.Marshal(i)
	// A new file, so that no client keeps the old one's content or another's mode.
	_ = os.Remove(filepath.Join(v.path, invitationName))
	return v.write(invitationName, content)
}

func card(rank int) string { return cardPrefix + strconv.Itoa(rank) }

// read returns the invitation, if there is a whole one from the owner of the named file.
// Owners are compared as the file system shows them, since it may map users.
func (v venue) read(own string) (i invitation, ok bool) {
	// Opening the folder makes an NFS client forget that the file was missing.
	if folder, err := os.Open(v.path); err == nil {
		_ = folder.Close()
	}
	path := filepath.Join(v.path, invitationName)
	theirs, err := os.Lstat(path)
	if err != nil || !theirs.Mode().IsRegular() || theirs.Size() > 1<<20 {
		return i, false
	}
	mine, err := os.Lstat(filepath.Join(v.path, own))
	if err != nil || owner(mine) != owner(theirs) {
		return i, false
	}
	content, err := os.ReadFile(path)
	return i, err == nil && json.Unmarshal(content, &i) == nil
}

func owner(info fs.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// cards returns the hosts of those of the ranks that left a card.
func (v venue) cards(ranks []int) map[int]string {
	hosts := map[int]string{}
	entries, _ := os.ReadDir(v.path)
	for _, entry := range entries {
		rank, err := strconv.Atoi(strings.TrimPrefix(entry.Name(), cardPrefix))
		if _, wanted := slices.BinarySearch(ranks, rank); err == nil && wanted {
			name, _ := os.ReadFile(filepath.Join(v.path, entry.Name()))
			hosts[rank] = string(name)
		}
	}
	return hosts
}

// withdraw removes a rank's card, and the folder if that was the last thing in it.
func (v venue) withdraw(rank int) {
	_ = os.Remove(filepath.Join(v.path, card(rank)))
	_ = os.Remove(v.path)
}

// unshared words the likeliest reason why ranks do not see each other's files.
func (v venue) unshared(otherwise string) string {
	path, _ := filepath.Abs(v.dir)
	path, _ = filepath.EvalSymlinks(path)
	mounts, _ := host.Live.Mounts(0)
	if m, ok := mounts.Containing(path); ok && slices.Contains(strings.Fields("ext2 ext3 ext4 xfs btrfs f2fs zfs tmpfs ramfs overlay"), m.Type) {
		return fmt.Sprintf("%s is not shared: it is on %s, which other nodes cannot see (or else %s)", v.dir, m.Type, otherwise)
	}
	return fmt.Sprintf("%s is not shared between the nodes, or %s", v.dir, otherwise)
}
