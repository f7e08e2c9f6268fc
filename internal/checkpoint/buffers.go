package checkpoint

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/durable"
	"github.com/gpufeed/gpufeed/internal/store"
)

// A reboot empties the arena, and with it every record of where the burst buffers are.
// So each buffer in use is also noted, as a link, in the user's state directory.

func bufferLinks() string {
	state := os.Getenv("XDG_STATE_HOME")
	if home, err := os.UserHomeDir(); !filepath.IsAbs(state) {
		if err != nil {
			return ""
		}
		state = filepath.Join(home, ".local", "state")
	}
	return filepath.Join(state, "gpufeed", "buffers")
}

// makeBuffer returns this user's directory in a burst buffer.
func makeBuffer(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	buffer := spool.UserDir(parent)
	if err := spool.MakePrivate(buffer); err != nil {
		return "", fmt.Errorf("%w; it must name a directory on a local disk that you can write to", err)
	}
	// Without the link, recovery needs GPUFEED_BUFFER_DIR set; a read-only home is no reason to fail.
	if links := bufferLinks(); links != "" && os.MkdirAll(links, 0o700) == nil {
		if os.Symlink(buffer, filepath.Join(links, fmt.Sprintf("%.8x", sha256.Sum256([]byte(buffer))))) == nil {
			_ = durable.SyncDir(links)
		}
	}
	return buffer, nil
}

func knownBuffers() []string {
	var buffers []string
	if parent := os.Getenv("GPUFEED_BUFFER_DIR"); parent != "" {
		parent, _ = filepath.Abs(parent)
		buffers = append(buffers, spool.UserDir(parent))
	}
	links := bufferLinks()
	entries, _ := os.ReadDir(links)
	for _, entry := range entries {
		if target, err := os.Readlink(filepath.Join(links, entry.Name())); err == nil && !slices.Contains(buffers, target) {
			buffers = append(buffers, target)
		}
	}
	return buffers
}

// restoreBuffered gives the saves in burst buffers a place in the arena again.
func (n Node) restoreBuffered(ctx context.Context) (problems error) {
	for _, buffer := range n.Buffers {
		jobs, err := spool.All(buffer)
		problems = errors.Join(problems, err)
		for _, job := range jobs {
			sp := spool.Spool{Dir: filepath.Join(n.Root, job.Job())}
			saves, err := commit.Buffer{Store: store.Dir{FS: store.OS{}}, Dir: job.Dir}.Saves(ctx)
			problems = errors.Join(problems, err)
			if len(saves) == 0 {
				continue
			}
			if err := spool.MakePrivate(n.Root); err != nil {
				return err
			}
			for _, save := range saves {
				save.Buffer = buffer // the disk may be mounted elsewhere now
				problems = errors.Join(problems, sp.Restore(save))
			}
		}
	}
	return problems
}
