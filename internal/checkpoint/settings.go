// Package checkpoint is the Go half of gpufeed.save: it sets a job up, runs its drainer,
// and answers for the saves that are pending and the checkpoints that are committed.
package checkpoint

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Schema is the version of this package's JSON results.
const Schema = 1

// Settings is what the Python package needs to know, from the environment and the host.
type Settings struct {
	Schema int    `json:"schema"`
	Spool  string `json:"spool"` // empty if there can be none; Room says why
	Room   Room   `json:"room"`
	// ArenaSize is the user's bound on this process's arena, or zero.
	ArenaSize int64          `json:"arena_bytes"`
	Rank      int            `json:"rank"`
	Buffer    string         `json:"buffer"`
	Rate      float64        `json:"bytes_per_second"`
	Grace     float64        `json:"grace_seconds"`
	Timeout   float64        `json:"timeout_seconds"`
	S3        store.S3Config `json:"s3"`
}

// DefaultTimeout bounds a wait for which the user has set no deadline.
const DefaultTimeout = 30 * time.Minute

// defaultGrace is Slurm's KillWait and Kubernetes' termination grace period.
const defaultGrace = 30 * time.Second

// Configure reads the settings of the trainer with this process ID and makes its directories.
func Configure(pid int) (Settings, error) {
	s := Settings{Schema: Schema, S3: store.S3Config{}.WithEnvironment()}
	grace, timeout := defaultGrace, DefaultTimeout
	if err := errors.Join(
		setting("GPUFEED_ARENA_SIZE", &s.ArenaSize, units.ParseBytes),
		setting("GPUFEED_DRAIN_RATE", &s.Rate, units.ParseRate),
		setting("GPUFEED_GRACE", &grace, units.ParseDuration),
		setting("GPUFEED_TIMEOUT", &timeout, units.ParseDuration),
		setting("GPUFEED_BUFFER_DIR", &s.Buffer, makeBuffer),
	); err != nil {
		return Settings{}, err
	}
	if timeout <= 0 {
		return Settings{}, errors.New("GPUFEED_TIMEOUT must be more than zero: every wait has a deadline")
	}
	s.Grace, s.Timeout = grace.Seconds(), timeout.Seconds()
	if place, err := cluster.Find(os.Getenv); err == nil {
		s.Rank = place.Rank
	}
	root := arenaRoot()
	if err := spool.MakePrivate(root); err != nil {
		s.Room.Limit = fmt.Sprintf("the arena cannot be used (%v); GPUFEED_ARENA_DIR can name another place", err)
		return s, nil
	}
	spool.Reclaim(root)
	s.Spool = filepath.Join(root, jobName(os.Getenv, pid))
	s.Room = findRoom(host.Live, s.Spool, localRanks(os.Getenv))
	if os.Getenv("GPUFEED_ARENA_SIZE") != "" && s.ArenaSize < s.Room.Bytes {
		s.Room = Room{s.ArenaSize, "GPUFEED_ARENA_SIZE is " + units.BinaryBytes(s.ArenaSize)}
	}
	return s, nil
}

func setting[T any](name string, into *T, parse func(string) (T, error)) (err error) {
	if value := strings.TrimSpace(os.Getenv(name)); value != "" {
		if *into, err = parse(value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func arenaRoot() string {
	parent, _ := filepath.Abs(cmp.Or(os.Getenv("GPUFEED_ARENA_DIR"), "/dev/shm"))
	return spool.UserDir(parent)
}

var unsafeInName = regexp.MustCompile(`[^0-9A-Za-z]+`)

// jobName is the same for all of a job's ranks on a node, so that they share a drainer.
func jobName(getenv func(string) string, pid int) string {
	label := fmt.Sprint("pid", pid)
	for _, name := range []string{"GPUFEED_JOB", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PMIX_NAMESPACE", "MASTER_PORT"} {
		if value := getenv(name); value != "" {
			label = value
			break
		}
	}
	// A drainer must see the files as its trainers do, and end with them: containers that
	// share the host's /dev/shm, and the steps of one Slurm job, each get their own.
	mounts, _ := os.Readlink("/proc/self/ns/mnt")
	sum := sha256.Sum256([]byte(strings.Join([]string{label, getenv("SLURM_STEP_ID"), mounts}, "\x00")))
	return fmt.Sprintf("%.40s-%.4x", unsafeInName.ReplaceAllString(label, "_"), sum)
}
