package cluster

import (
	"cmp"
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

// FolderPrefix starts the name of each such folder. A killed run may leave one behind.
const FolderPrefix = ".gpufeed-ranks-"

func newVenue(c Config) venue {
	name := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %d", os.Getuid(), c.Purpose, c.Job, c.Size))
	return venue{c.Dir, filepath.Join(c.Dir, fmt.Sprintf("%s%x", FolderPrefix, name[:8]))}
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

// enter makes sure that the folder exists and is this user's, and leaves the rank's card in it.
// Opening the folder also makes an NFS client forget which files were missing there.
func (v venue) enter(rank int) error {
	var folder *os.File
	var theirs, mine fs.FileInfo
	err := os.Mkdir(v.path, 0o700)
	if err == nil || errors.Is(err, fs.ErrExist) {
		folder, err = os.OpenFile(v.path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	}
	if err == nil {
		defer folder.Close()
		theirs, err = folder.Stat()
	}
	if err == nil {
		mine, err = v.write(card(rank), []byte(NodeName()))
	}
	switch {
	case err != nil:
		return fmt.Errorf("ranks meet in %s, which must be a folder that all of them can write to: %w", v.dir, cmp.Or(errors.Unwrap(err), err))
	case owner(theirs) != owner(mine): // as the file system shows them, since it may map users
		return fmt.Errorf("%s belongs to another user; set GPUFEED_JOB to meet elsewhere", v.path)
	}
	return nil
}

// write makes a new file, so that it follows no link and no client has its old content.
func (v venue) write(name string, content []byte) (fs.FileInfo, error) {
	path := filepath.Join(v.path, name)
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	_, err = file.Write(content)
	info, statErr := file.Stat()
	return info, cmp.Or(err, statErr, file.Close())
}

func (v venue) post(i invitation) error {
	content, _ := json.Marshal(i)
	_, err := v.write(invitationName, content)
	return err
}

func card(rank int) string { return cardPrefix + strconv.Itoa(rank) }

// read returns the invitation, if there is a whole one.
func (v venue) read() (i invitation, ok bool) {
	content, err := os.ReadFile(filepath.Join(v.path, invitationName))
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
