package pack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// Unpacked is what Unpack restored.
type Unpacked struct {
	Schema int    `json:"schema"`
	Dir    string `json:"dir"`
	Out    string `json:"out"`
	Files  int64  `json:"files"`
	Bytes  int64  `json:"bytes"`
	// Lost counts the files that damage kept from being restored, and Damaged names the first of them.
	Lost    int64           `json:"lost"`
	Damaged []manifest.Path `json:"damaged,omitempty"`
	// Skipped and Ignored count what never entered the pack.
	Skipped int64 `json:"skipped"`
	Ignored int64 `json:"ignored"`
}

var errCorrupt = errors.New("does not match its checksum")

type unpacker struct {
	dir   string
	root  *os.Root // every write goes through it, so none can leave the target
	meter *meter

	mu     sync.Mutex
	result Unpacked
}

// Unpack restores a pack's original files into out, which must be new or empty.
// It restores all that is intact; a damaged file is counted and never written.
func Unpack(ctx context.Context, dir, out string, progress func(Progress)) (*Unpacked, error) {
	m, err := manifest.Read(dir)
	switch {
	case err != nil:
		return nil, err
	case m.Format == manifest.Megatron:
		return nil, fmt.Errorf("%s holds token ids, from which the text cannot be restored exactly; only packs of files unpack", dir)
	case IsRows(m.From):
		return nil, fmt.Errorf("%s was packed from rows, so it has no files to restore; read it with its own format's reader", dir)
	}
	if entries, _ := os.ReadDir(out); slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() != "lost+found" }) {
		return nil, fmt.Errorf("%s is not empty; unpack into a new or empty folder", out)
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return nil, err
	}
	u := &unpacker{dir: dir, result: Unpacked{Schema: 1, Dir: dir, Out: out, Skipped: m.Skipped, Ignored: m.Ignored}}
	if u.root, err = os.OpenRoot(out); err != nil {
		return nil, err
	}
	defer u.root.Close()
	if err := u.run(ctx, m, progress); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		return nil, fmt.Errorf("%w\n%s is incomplete; remove it before unpacking again", err, out)
	}
	u.result.Lost = m.Files - u.result.Files
	return &u.result, nil
}

func (u *unpacker) run(ctx context.Context, m *manifest.Manifest, progress func(Progress)) error {
	artifacts := make(map[string]manifest.Artifact, len(m.Artifacts))
	for _, artifact := range m.Artifacts {
		artifacts[artifact.Name] = artifact
	}
	u.meter = newMeter(progress, "Unpacking", "file", m.Files, m.FileBytes)
	for _, folder := range m.EmptyFolders {
		if err := u.root.MkdirAll(string(folder), 0o777); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, s := range m.Shards {
		group.Go(func() error { return u.unpackShard(ctx, s, artifacts[s.Index]) })
	}
	return group.Wait()
}

func (u *unpacker) unpackShard(ctx context.Context, s manifest.Shard, index manifest.Artifact) error {
	// A damaged index could put good bytes under a wrong name.
	if check(ctx, u.dir, index, func(int64) {}).Kind != "" {
		u.lose(manifest.Path("everything in " + s.Name))
		return ctx.Err()
	}
	data, openErr := os.Open(filepath.Join(u.dir, s.Name))
	if openErr != nil && !errors.Is(openErr, fs.ErrNotExist) {
		return openErr
	}
	defer data.Close()
	return manifest.ReadIndex(filepath.Join(u.dir, s.Index), func(entry manifest.Entry) error {
		err := errCorrupt
		if openErr == nil {
			err = u.restore(ctx, data, entry)
		}
		if errors.Is(err, errCorrupt) {
			u.lose(entry.Path)
			return nil
		}
		return err
	})
}

func (u *unpacker) restore(ctx context.Context, data io.ReaderAt, entry manifest.Entry) error {
	path := string(entry.Path)
	if !filepath.IsLocal(path) {
		return fmt.Errorf("the pack names %q, which lies outside the target; gpufeed did not write this pack", path)
	}
	mode := fs.FileMode(0o666)
	if entry.Executable {
		mode = 0o777
	}
	const flags = os.O_WRONLY | os.O_CREATE | os.O_EXCL
	file, err := u.root.OpenFile(path, flags, mode)
	if errors.Is(err, fs.ErrNotExist) {
		if err = u.root.MkdirAll(filepath.Dir(path), 0o777); err == nil {
			file, err = u.root.OpenFile(path, flags, mode)
		}
	}
	if err != nil {
		return err
	}
	var size int64
	err = extract(ctx, file, data, entry, func(n int64) { size += n; u.meter.add(0, n) })
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, u.root.Remove(path))
	}
	u.meter.add(1, 0)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.result.Files, u.result.Bytes = u.result.Files+1, u.result.Bytes+size
	return nil
}

func (u *unpacker) lose(path manifest.Path) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.result.Damaged = append(u.result.Damaged, path)
	slices.Sort(u.result.Damaged)
	u.result.Damaged = u.result.Damaged[:min(len(u.result.Damaged), shownOriginals)]
}

// extract copies an original file out of its shard and checks it.
func extract(ctx context.Context, dst io.Writer, data io.ReaderAt, entry manifest.Entry, progress func(int64)) error {
	content := io.NewSectionReader(data, entry.Offset, entry.Size)
	if entry.Original != nil {
		content = io.NewSectionReader(bytes.NewReader(entry.Original), 0, int64(len(entry.Original)))
	}
	hash := xxh3.New()
	if _, err := stage.Copy(ctx, io.MultiWriter(dst, hash), content, progress); err != nil {
		return err
	}
	if manifest.Digest(hash.Sum64()) != entry.XXH3 {
		return errCorrupt
	}
	return nil
}
