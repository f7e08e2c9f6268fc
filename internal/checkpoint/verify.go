package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Verification is the result of Verify.
type Verification struct {
	Schema int         `json:"schema"`
	Kind   string      `json:"kind"` // always "checkpoint"
	Path   string      `json:"path"`
	OK     bool        `json:"ok"`
	Files  []FileCheck `json:"files"`
}

// FileCheck is one file's result. Bytes without a checksum are not in CheckedBytes.
type FileCheck struct {
	Path         string      `json:"path"`
	Format       format.Kind `json:"format,omitempty"`
	Bytes        int64       `json:"bytes"`
	CheckedBytes int64       `json:"checked_bytes"`
	// Unchecked is set when some tensor data has no checksum to compare with.
	Unchecked bool     `json:"unchecked"`
	Problems  []string `json:"problems,omitempty"`
}

var suffixes = []string{".pt", ".pth", ".ckpt", ".safetensors", ".distcp"}

func namedLikeOne(name string) bool {
	return slices.Contains(suffixes, strings.ToLower(path.Ext(name)))
}

// Recognise reports whether Verify has anything to check at location: a checkpoint
// file, or a directory with checkpoints in it or one level down.
func Recognise(ctx context.Context, location string) bool {
	st, err := storeOf(location)
	if err != nil {
		return store.IsS3(location) // so that Verify gets to say what is wrong
	}
	files, _, err := collect(ctx, st, location)
	return len(files) > 0 || err != nil && store.IsS3(location)
}

// Verify reads the checkpoints at location and compares them with their checksums.
// Damage is in the result; the error is for what could not be examined.
func Verify(ctx context.Context, location string) (Verification, error) {
	v := Verification{Schema: Schema, Kind: "checkpoint", Path: location, OK: true}
	st, err := storeOf(location)
	if err != nil {
		return v, err
	}
	files, uncommitted, err := collect(ctx, st, location)
	if err != nil {
		return v, err
	}
	if len(files) == 0 {
		return v, fmt.Errorf("%s holds no torch.save, safetensors or sharded checkpoint", location)
	}
	for _, dir := range uncommitted {
		v.Files = append(v.Files, FileCheck{Path: dir, Problems: []string{"not committed: it has parts but no " + commit.ShardMarker}})
	}
	for _, name := range files {
		check, err := verifyFile(ctx, st, name)
		if err != nil {
			return v, err
		}
		v.Files = append(v.Files, check)
	}
	v.OK = !slices.ContainsFunc(v.Files, func(f FileCheck) bool { return len(f.Problems) > 0 })
	return v, nil
}

// collect lists the files to verify, and the sharded directories that lack their marker.
func collect(ctx context.Context, st store.Store, location string) (files, uncommitted []string, err error) {
	o, err := st.Open(ctx, location)
	if err == nil {
		defer o.Close()
		if _, err := format.Parse(store.Reader(o)); errors.Is(err, format.ErrUnknown) && !namedLikeOne(location) {
			return nil, nil, nil
		}
		return []string{location}, nil, nil
	}
	if !errors.Is(err, store.ErrNotFile) && (!store.IsS3(location) || !errors.Is(err, fs.ErrNotExist)) {
		return nil, nil, err
	}
	var walk func(dir string, depth int) error
	walk = func(dir string, depth int) error {
		entries, err := st.List(ctx, dir)
		if err != nil {
			return err
		}
		if stamp, _ := commit.DirStamp(ctx, st, dir); stamp.Ranks > 0 {
			files = append(files, store.Join(dir, commit.ShardMarker))
			for rank := range stamp.Ranks {
				files = append(files, store.Join(dir, commit.ShardFile(stamp.ID, rank)))
			}
			return nil
		}
		sharded := false
		for _, entry := range entries {
			switch name := store.Join(dir, entry.Name); {
			case store.IsTemp(entry.Name):
			case entry.Dir && depth == 0:
				if err := walk(name, 1); err != nil && !errors.Is(err, fs.ErrPermission) {
					return err
				}
			case !entry.Dir && (namedLikeOne(name) || entry.File && stamped(ctx, st, name)):
				files = append(files, name)
				sharded = sharded || strings.HasSuffix(name, ".distcp")
			}
		}
		if sharded && !slices.ContainsFunc(entries, func(e store.Entry) bool { return strings.HasSuffix(e.Name, commit.ShardMarker) }) {
			uncommitted = append(uncommitted, dir)
		}
		return nil
	}
	err = walk(location, 0)
	return files, uncommitted, err
}

func stamped(ctx context.Context, st store.Store, name string) bool {
	o, err := st.Open(ctx, name)
	if err != nil {
		return false
	}
	defer o.Close()
	if _, err := format.Detect(store.Reader(o)); err != nil {
		return false
	}
	_, err = format.ReadStamp(store.Reader(o))
	return err == nil
}

const maxProblems = 10

func verifyFile(ctx context.Context, st store.Store, name string) (FileCheck, error) {
	check := FileCheck{Path: name}
	o, err := st.Open(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		check.Problems = []string{"missing"}
		return check, nil
	}
	if err != nil {
		return check, err
	}
	defer o.Close()
	check.Bytes = o.Info().Size
	layout, err := layoutOf(name, store.Reader(o))
	if errors.Is(err, format.ErrUnknown) && isLegacy(o) {
		check.Format, check.Unchecked = format.Torch, true
		return check, nil
	}
	if errors.Is(err, format.ErrDamaged) || errors.Is(err, format.ErrUnknown) {
		check.Problems = []string{err.Error()}
		return check, nil
	}
	if err != nil {
		return check, err
	}
	check.Format = layout.Kind
	for _, section := range layout.Sections {
		if section.HasCRC {
			check.CheckedBytes += section.Size
		} else {
			check.Unchecked = true
		}
	}
	bad, err := layout.Check(ctx, store.Reader(o))
	for _, section := range bad[:min(len(bad), maxProblems)] {
		check.Problems = append(check.Problems, fmt.Sprintf("%q does not match its checksum", section.Name))
	}
	if len(bad) > maxProblems {
		check.Problems = append(check.Problems, fmt.Sprintf("nor do %d more", len(bad)-maxProblems))
	}
	return check, err
}

func layoutOf(name string, r *io.SectionReader) (format.Layout, error) {
	if base := path.Base(name); base == commit.ShardMarker || commit.IsShardFile(base) {
		stamp, err := format.ReadStamp(r)
		if errors.Is(err, format.ErrNoStamp) {
			err = fmt.Errorf("%w: its stamp is missing, so it was cut short", format.ErrDamaged)
		}
		if err != nil || base == commit.ShardMarker {
			return stamp.Appended(r.Size()), err
		}
	}
	return format.Parse(r)
}

// isLegacy recognises the bare pickle that torch.save wrote before version 1.6, by its magic number.
func isLegacy(o store.Object) bool {
	head := make([]byte, 32)
	n, _ := o.ReadAt(head, 0)
	return strings.Contains(string(head[:n]), "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19")
}
