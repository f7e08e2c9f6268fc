package history

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// Job is what the history holds of one job.
type Job struct {
	Labels
	recording.Recording
}

// Export writes, as a tar stream, the allowed users' files that reach past a moment.
// It parses nothing, so the agent needs no memory for a long history.
func Export(w io.Writer, stateDir string, from time.Time, allowed func(uid int) bool) error {
	parts, err := listParts(stateDir)
	if err != nil {
		return err
	}
	archive, sent := tar.NewWriter(w), map[string]bool{}
	for _, p := range parts {
		if uid, _ := owner(p.job); !allowed(uid) || p.changed.Before(from) {
			continue
		}
		for _, name := range []string{path.Join(p.job, labelsFile), path.Join(p.job, p.name)} {
			if sent[name] {
				continue
			}
			if sent[name] = true; err == nil {
				err = send(archive, filepath.Join(stateDir, folder), name)
			}
		}
	}
	return errors.Join(err, archive.Close())
}

func send(archive *tar.Writer, dir, name string) error {
	f, err := os.Open(filepath.Join(dir, name))
	if errors.Is(err, os.ErrNotExist) {
		return nil // pruned since it was listed
	} else if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: 0o600})
	}
	if err == nil {
		_, err = io.CopyN(archive, f, info.Size())
	}
	return err
}

// Import reads what Export wrote. A file that a crash damaged costs only itself.
func Import(r io.Reader) ([]Job, error) {
	var jobs []Job
	places := map[string]int{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("the history was cut short: %w", err)
		}
		dir, name := path.Split(header.Name)
		if _, known := places[dir]; !known {
			places[dir], jobs = len(jobs), append(jobs, Job{Labels: Labels{Workload: path.Clean(dir)}})
		}
		job := &jobs[places[dir]]
		var labels storedLabels
		if name != labelsFile {
			content := bufio.NewReader(archive)
			later := isLater(content)
			if part, err := recording.Read(content); err == nil {
				job.Parts = append(job.Parts, part)
			} else if later {
				return nil, err
			}
		} else if json.NewDecoder(archive).Decode(&labels) == nil {
			if labels.Version > version {
				return nil, fmt.Errorf("the history has version %d and this gpufeed reads up to %d: upgrade gpufeed", labels.Version, version)
			}
			job.Labels = labels.Labels
		}
	}
	for _, job := range jobs {
		slices.SortFunc(job.Parts, func(a, b recording.Part) int { return cmp.Compare(a.Started, b.Started) })
	}
	return jobs, nil
}

// isLater tells a part that a later release wrote from one that is only damaged.
func isLater(part *bufio.Reader) bool {
	var header recording.Header
	start, _ := part.Peek(part.Size())
	return json.NewDecoder(bytes.NewReader(start)).Decode(&header) == nil && header.Version > recording.Version
}
