// Package history is the agent's flight recorder: an ordinary recording of each job, under one cap on size.
//
//	STATE/history/UID-HASH/job.json         the job's labels
//	STATE/history/UID-HASH/*.gpufeed.jsonl  its parts
//
// Only the agent's user can open the folder. Other users get their own jobs through the agent.
package history

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/recording"
)

const (
	version    = 1
	folder     = "history"
	labelsFile = "job.json"
	block      = 4096
	// MinSize leaves room for a few jobs.
	MinSize = 1 << 20
)

// Labels name a job.
type Labels struct {
	// Workload is "slurm-123", "namespace/pod" or "train.py@PID".
	Workload  string `json:"workload"`
	User      string `json:"user"`
	UID       int    `json:"uid"`
	HPCJob    string `json:"hpc_job,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Pod       string `json:"pod,omitempty"`
}

type storedLabels struct {
	Version int `json:"version"`
	Labels
}

// Entry is a stretch of one job, from one source.
type Entry struct {
	Labels Labels
	// Source is any comparable value that is the same for the entries of one part.
	Source any
	Header recording.Header
	Facts  recording.Facts
	Window *recording.Window
}

// Store writes the history.
type Store struct {
	dir   string
	limit int64
	lock  *os.File

	mu    sync.Mutex
	used  int64
	parts map[any]*part
}

type part struct {
	*recording.Writer
	size int64
}

// Open takes the history under a state folder, making it if need be.
func Open(stateDir string, limit int64) (*Store, error) {
	dir := filepath.Join(stateDir, folder)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another agent is recording in %s", stateDir), lock.Close())
	}
	s := &Store{dir: stateDir, limit: limit, lock: lock, parts: map[any]*part{}}
	return s, s.prune(limit)
}

// Exists reports whether a state folder has a history that this user can read.
func Exists(stateDir string) bool {
	return unix.Access(filepath.Join(stateDir, folder), unix.R_OK) == nil
}

// Dir is the state folder.
func (s *Store) Dir() string { return s.dir }

// Append records entries, and ends the parts that have none.
func (s *Store) Append(entries []Entry) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for source, p := range s.parts {
		// Only whole files are deleted, so a long job is cut into several.
		if p.size > s.limit/16 || !slices.ContainsFunc(entries, func(e Entry) bool { return e.Source == source }) {
			s.end(source)
		}
	}
	for _, e := range entries {
		if failed := s.append(e); failed != nil {
			err = failed
			s.end(e.Source)
		}
		if s.used > s.limit {
			err = errors.Join(err, s.prune(s.limit*3/4)) // well under, since listing is slow
		}
	}
	return err
}

func (s *Store) end(source any) {
	if p := s.parts[source]; p != nil {
		_ = p.Close() // each line was written when it was appended
		delete(s.parts, source)
	}
}

func (s *Store) append(e Entry) error {
	p := s.parts[e.Source]
	if p == nil {
		writer, err := s.create(e)
		if err != nil {
			return err
		}
		p = &part{Writer: writer}
		s.parts[e.Source] = p
	}
	if err := p.Append(e.Window, &e.Facts); err != nil {
		return err
	}
	info, err := os.Stat(p.Path())
	if err == nil {
		s.used, p.size = s.used-p.size+onDisk(info), onDisk(info)
	}
	return err
}

func (s *Store) create(e Entry) (*recording.Writer, error) {
	dir := filepath.Join(s.dir, folder, fmt.Sprintf("%d-%.8x", e.Labels.UID, sha256.Sum256([]byte(e.Labels.Workload))))
	if info, err := os.Stat(filepath.Join(dir, labelsFile)); err != nil || info.Size() == 0 {
		labels, _ := json.Marshal(storedLabels{version, e.Labels})
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, labelsFile), labels, 0o600)); err != nil {
			return nil, err
		}
		s.used += 2 * block
	}
	for e.Header.Started = e.Window.Start; ; e.Header.Started += 1e-3 { // a part's name is its millisecond
		if writer, err := recording.Create(dir, e.Header); !errors.Is(err, fs.ErrExist) {
			return writer, err
		}
	}
}

func onDisk(info fs.FileInfo) int64 { return (info.Size() + block - 1) / block * block }

// stored is a part on disk.
type stored struct {
	job, name string
	size      int64
	changed   time.Time
}

// listParts returns the parts that the agent wrote, oldest first.
func listParts(stateDir string) (parts []stored, err error) {
	jobs, err := os.ReadDir(filepath.Join(stateDir, folder))
	for _, job := range jobs {
		if _, ours := owner(job.Name()); !ours || !job.IsDir() {
			continue
		}
		files, _ := os.ReadDir(filepath.Join(stateDir, folder, job.Name()))
		for _, file := range files {
			if info, err := file.Info(); err == nil && info.Mode().IsRegular() && recording.IsPart(file.Name()) {
				parts = append(parts, stored{job.Name(), file.Name(), onDisk(info), info.ModTime()})
			}
		}
	}
	slices.SortStableFunc(parts, func(a, b stored) int { return a.changed.Compare(b.changed) })
	return parts, err
}

func owner(job string) (uid int, ok bool) {
	var hash []byte
	_, err := fmt.Sscanf(job, "%d-%x", &uid, &hash)
	return uid, err == nil && len(hash) == 8
}

// prune deletes the oldest parts until the rest fit in a size.
func (s *Store) prune(size int64) error {
	for source := range s.parts {
		s.end(source)
	}
	parts, err := listParts(s.dir)
	left := map[string]int{}
	s.used = 0
	for _, p := range parts {
		if s.used += p.size; left[p.job] == 0 {
			s.used += 2 * block
		}
		left[p.job]++
	}
	for ; err == nil && s.used > size; parts = parts[1:] {
		p := parts[0]
		dir := filepath.Join(s.dir, folder, p.job)
		err = os.Remove(filepath.Join(dir, p.name))
		s.used -= p.size
		if left[p.job]--; left[p.job] == 0 {
			_, _ = os.Remove(filepath.Join(dir, labelsFile)), os.Remove(dir)
			s.used -= 2 * block
		}
	}
	return err
}
