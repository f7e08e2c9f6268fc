package pack_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func flipBit(t testing.TB, path string, offset int64) {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	data[offset] ^= 1
	write(t, path, string(data))
}

func firstEntries(t *testing.T, dir string) (entries []manifest.Entry) {
	testkit.Must(t, manifest.ReadIndex(filepath.Join(dir, "index/shard-000000.jsonl"), func(e manifest.Entry) error {
		entries = append(entries, e)
		return nil
	}))
	return entries
}

func TestVerifyFindsAFlippedBitInEveryFile(t *testing.T) {
	tree := classTree(6)
	tree["class0/.DS_Store"] = ""
	for format, files := range map[string]map[string]string{manifest.WebDataset: tree, manifest.Arrow: tree, manifest.Megatron: {"a.jsonl": idRows(9)}} {
		opts := options(t, testkit.Tree(t, files), format)
		mustPack(t, opts)
		for name, content := range contents(t, opts.Dir) {
			path := filepath.Join(opts.Dir, name)
			for _, offset := range []int{0, len(content) / 2, len(content) - 1} {
				flipBit(t, path, int64(offset))
				if v := verify(t, opts.Dir); v.OK || len(v.Problems) != 1 || v.Problems[0].File != name {
					t.Errorf("%s: a flip at %d of %s gave %+v", format, offset, name, v.Problems)
				}
				write(t, path, content)
			}
		}
		same(t, "once mended", verify(t, opts.Dir).OK, true)
	}
}

func TestDamageIsTracedToItsOriginals(t *testing.T) {
	const shard = "shard-000000.tar"
	for kind, c := range map[string]struct {
		damage func(path string, entries []manifest.Entry)
		lost   int
	}{
		"checksum": {func(path string, e []manifest.Entry) { flipBit(t, path, e[9].Offset) }, 1},
		"size":     {func(path string, e []manifest.Entry) { testkit.Must(t, os.Truncate(path, e[8].Offset-512)) }, 2}, // at a member boundary
		"missing":  {func(path string, _ []manifest.Entry) { testkit.Must(t, os.Remove(path)) }, 10},
	} {
		files := classTree(20)
		opts := options(t, testkit.Tree(t, files), manifest.WebDataset)
		opts.Layout.Count = 2
		mustPack(t, opts)
		entries := firstEntries(t, opts.Dir)
		c.damage(filepath.Join(opts.Dir, shard), entries)
		var lost []manifest.Path
		for _, entry := range entries[10-c.lost:] {
			lost = append(lost, entry.Path)
			delete(files, string(entry.Path))
		}
		problems := verify(t, opts.Dir).Problems
		same(t, kind, problems, []pack.Problem{{File: shard, Kind: kind, Detail: problems[0].Detail, Affected: c.lost, Originals: lost}})

		out := t.TempDir()
		result, err := pack.Unpack(t.Context(), opts.Dir, out, nil)
		testkit.Must(t, err)
		same(t, "lost", result.Lost, int64(c.lost))
		same(t, "what is intact", contents(t, out), files)
	}
}

func TestVerifyFindsAStrayShardAndAMissingManifest(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(5)), manifest.WebDataset)
	mustPack(t, opts)
	write(t, filepath.Join(opts.Dir, "README.md"), "harmless")
	write(t, filepath.Join(opts.Dir, "shard-000009.tar"), "")
	problems := verify(t, opts.Dir).Problems
	same(t, "stray", []any{len(problems), problems[0].Kind}, []any{1, "unexpected"})
	testkit.Must(t, os.Remove(filepath.Join(opts.Dir, manifest.Name)))
	same(t, "no manifest", verify(t, opts.Dir).Problems[0].Kind, "missing")
}

func TestUnpackStaysInsideItsTarget(t *testing.T) {
	home := t.TempDir()
	for _, path := range []string{"../escaped", home + "/escaped", "a/../../escaped"} {
		opts := options(t, testkit.Tree(t, map[string]string{"x.jpg": "x"}), manifest.WebDataset)
		mustPack(t, opts)
		// Edit the index and seal the pack again, so that only the path is wrong.
		m, err := manifest.Read(opts.Dir)
		testkit.Must(t, err)
		index := m.Shards[0].Index
		write(t, filepath.Join(opts.Dir, index), strings.Replace(contents(t, opts.Dir)[index], "x.jpg", path, 1))
		m.Artifacts[1], err = stage.Measure(t.Context(), opts.Dir, index, func(int64) {})
		testkit.Must(t, err)
		sealed, err := m.Encode()
		testkit.Must(t, err)
		write(t, filepath.Join(opts.Dir, manifest.Name), string(sealed))

		_, err = pack.Unpack(t.Context(), opts.Dir, filepath.Join(home, "out"), nil)
		wantError(t, err, "outside the target")
		same(t, "files written", contents(t, home), map[string]string{})
	}

	opts := options(t, testkit.Tree(t, map[string]string{"a/x.jpg": "x"}), manifest.WebDataset)
	mustPack(t, opts)
	testkit.Must(t, os.Symlink(t.TempDir(), filepath.Join(home, "out", "a")))
	_, err := pack.Unpack(t.Context(), opts.Dir, filepath.Join(home, "out"), nil)
	wantError(t, err, "not empty")
}

// The packs in testdata/v1 were written by the first release and must always open.
func TestVersion1Packs(t *testing.T) {
	files := map[string]string{"cat/a.pgm": "P2 1 1 255 7\n", "cat/a.txt": "caf\xe9", "dog/\xff.pgm": "P2 1 1 255 9\n", "dog/b.pgm": "P2 1 1 255 8\n"}
	for _, format := range []string{manifest.WebDataset, manifest.Arrow, manifest.Megatron} {
		dir := filepath.Join("testdata", "v1", format)
		same(t, format, verify(t, dir).OK, true)
		if format != manifest.Megatron {
			same(t, format, unpacked(t, dir), files)
		}
	}
	// A seed must keep its order, and a tar its bytes, from release to release.
	opts := options(t, testkit.Tree(t, files), manifest.WebDataset)
	mustPack(t, opts)
	same(t, "the shard", contents(t, opts.Dir)["shard-000000.tar"], contents(t, "testdata/v1/webdataset")["shard-000000.tar"])
}
