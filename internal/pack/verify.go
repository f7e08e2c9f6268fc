package pack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Verification is the state of a pack.
type Verification struct {
	Schema int    `json:"schema"`
	Kind   string `json:"kind"`
	Dir    string `json:"dir"`
	OK     bool   `json:"ok"`
	Format string `json:"format,omitempty"`
	// Samples and Skipped are the manifest's counts; Files and Bytes are those of the pack's own files.
	Samples  int64     `json:"samples"`
	Skipped  int64     `json:"skipped"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	Problems []Problem `json:"problems"`
}

// Problem is something wrong with one file of a pack.
type Problem struct {
	File string `json:"file"`
	// Kind is unfinished, missing, unreadable, size, checksum or unexpected.
	Kind   string `json:"kind"`
	Detail string `json:"detail"`
	// Affected counts the original files that the damage reaches, and Originals names the first of them.
	Affected  int             `json:"affected,omitempty"`
	Originals []manifest.Path `json:"originals,omitempty"`
}

const (
	shownOriginals = 10
	// parallelFiles is how many of a pack's files are read at once.
	parallelFiles = 8
)

// IsPack reports whether dir is a pack, or what is left of one.
func IsPack(dir string) bool {
	if manifest.Present(dir) {
		return true
	}
	indexes, _ := fs.Glob(os.DirFS(dir), "index/*-*.jsonl")
	return len(indexes) > 0 && len(strangers(dir, nil)) > 0
}

// Verify reads every byte of a pack and compares it with the manifest. Damage is a result and not an error.
func Verify(ctx context.Context, dir string, progress func(Progress)) (*Verification, error) {
	v := &Verification{Schema: 1, Kind: "pack", Dir: dir, Problems: []Problem{}}
	m, err := manifest.Read(dir)
	switch {
	case errors.Is(err, manifest.ErrUnfinished):
		v.Problems = []Problem{{File: manifest.Name, Kind: "unfinished", Detail: "the pack was never finished"}}
		return v, nil
	case errors.Is(err, manifest.ErrDamaged):
		v.Problems = []Problem{{File: manifest.Name, Kind: "checksum", Detail: "the manifest itself is damaged"}}
		return v, nil
	case errors.Is(err, manifest.ErrNotPack) && IsPack(dir):
		v.Problems = []Problem{{File: manifest.Name, Kind: "missing", Detail: "the manifest is missing, so nothing can be checked"}}
		return v, nil
	case err != nil:
		return nil, err
	}
	v.Format, v.Samples, v.Skipped, v.Files = m.Format, m.Samples, m.Skipped, len(m.Artifacts)
	for _, artifact := range m.Artifacts {
		v.Bytes += artifact.Bytes
	}

	meter := newMeter(progress, "Verifying", "file", 0, v.Bytes)
	problems := make([]Problem, len(m.Artifacts))
	var group errgroup.Group
	group.SetLimit(parallelFiles)
	for i, want := range m.Artifacts {
		group.Go(func() error {
			problems[i] = check(ctx, dir, want, func(n int64) { meter.add(0, n) })
			meter.add(1, 0)
			return ctx.Err()
		})
	}
	if group.Wait() != nil {
		return nil, errors.New("interrupted before the pack was verified")
	}
	v.Problems = slices.DeleteFunc(problems, func(p Problem) bool { return p.Kind == "" })
	for _, s := range m.Shards {
		at := slices.IndexFunc(v.Problems, func(p Problem) bool { return p.File == s.Name })
		if at >= 0 && s.Index != "" && !slices.ContainsFunc(v.Problems, func(p Problem) bool { return p.File == s.Index }) {
			nameOriginals(ctx, dir, s, &v.Problems[at])
		}
	}
	for _, name := range strangers(dir, m.Shards) {
		v.Problems = append(v.Problems, Problem{File: name, Kind: "unexpected", Detail: "not part of the pack, but a glob would take it for a shard"})
	}
	v.OK = len(v.Problems) == 0
	return v, nil
}

func check(ctx context.Context, dir string, want manifest.Artifact, progress func(int64)) Problem {
	problem := func(kind, format string, args ...any) Problem {
		return Problem{File: want.Name, Kind: kind, Detail: fmt.Sprintf(format, args...)}
	}
	info, err := os.Stat(filepath.Join(dir, want.Name))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return problem("missing", "missing")
	case err != nil:
		return problem("unreadable", "%v", err)
	case !info.Mode().IsRegular():
		return problem("unreadable", "not a regular file")
	case info.Size() < want.Bytes:
		return problem("size", "cut short: %s of %s bytes", units.Count(info.Size()), units.Count(want.Bytes))
	case info.Size() > want.Bytes:
		return problem("size", "too long: %s bytes where %s were written", units.Count(info.Size()), units.Count(want.Bytes))
	}
	found, err := stage.Measure(ctx, dir, want.Name, progress)
	switch {
	case err != nil:
		return problem("unreadable", "%v", err)
	case found != want:
		return problem("checksum", "its bytes have changed")
	}
	return Problem{}
}

// nameOriginals finds which files a damaged shard no longer holds.
func nameOriginals(ctx context.Context, dir string, s manifest.Shard, problem *Problem) {
	data, openErr := os.Open(filepath.Join(dir, s.Name))
	if openErr == nil {
		defer data.Close()
	}
	_ = manifest.ReadIndex(filepath.Join(dir, s.Index), func(entry manifest.Entry) error { // the index has just been verified
		if openErr != nil || extract(ctx, io.Discard, data, entry, func(int64) {}) != nil {
			if problem.Affected++; problem.Affected <= shownOriginals {
				problem.Originals = append(problem.Originals, entry.Path)
			}
		}
		return ctx.Err()
	})
}

var shardName = regexp.MustCompile(`^(shard-\d+\.tar|data-\d+-of-\d+\.arrow)$`)

// strangers lists the files that are named like shards but are not among those given.
func strangers(dir string, shards []manifest.Shard) (names []string) {
	known := make(map[string]bool, len(shards))
	for _, s := range shards {
		known[s.Name] = true
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if shardName.MatchString(entry.Name()) && !known[entry.Name()] {
			names = append(names, entry.Name())
		}
	}
	return names
}
