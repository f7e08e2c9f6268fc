package pack_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// interrupt cancels a pack once it has packed so many samples.
func interrupt(t *testing.T, opts pack.Options, after int64) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	opts.Progress = func(p pack.Progress) {
		if p.Stage == "Packing" && p.Items >= after {
			cancel()
		}
	}
	_, err := pack.Pack(ctx, opts)
	wantError(t, err, "interrupted")
	wantUnfinished(t, opts.Dir)
}

func wantUnfinished(t *testing.T, dir string) {
	t.Helper()
	visible, _ := filepath.Glob(filepath.Join(dir, "[^.]*"))
	same(t, "visible files", visible, []string{filepath.Join(dir, manifest.UnfinishedName)})
	same(t, "verdict", verify(t, dir).Problems[0].Kind, "unfinished")
	_, err := pack.Unpack(t.Context(), dir, t.TempDir(), nil)
	wantError(t, err, "unfinished")
}

// wantAsIfFresh finishes a pack and compares it with one made in one go.
func wantAsIfFresh(t *testing.T, opts pack.Options) (resumed int64) {
	t.Helper()
	resumed, dir := mustPack(t, opts).Resumed, opts.Dir
	opts.Dir = t.TempDir()
	mustPack(t, opts)
	same(t, "the resumed pack", contents(t, dir), contents(t, opts.Dir))
	return resumed
}

func TestResume(t *testing.T) {
	for name, c := range map[string]struct {
		between func(opts *pack.Options, firstShard string)
		resumed int64
	}{
		"untouched":     {func(*pack.Options, string) {}, 200},
		"another seed":  {func(opts *pack.Options, _ string) { opts.Layout.Seed = new(uint64(5)) }, 0},
		"fewer shards":  {func(opts *pack.Options, _ string) { opts.Layout.Count = 3 }, 0},
		"damaged shard": {func(_ *pack.Options, shard string) { flipBit(t, shard, 700) }, 100},
		"changed file": {func(opts *pack.Options, _ string) {
			write(t, filepath.Join(opts.Source, "class0/0000.jpg"), "edited")
		}, 100},
	} {
		for _, format := range shardFormats {
			t.Run(name+"/"+format, func(t *testing.T) {
				opts := options(t, testkit.Tree(t, classTree(400)), format)
				opts.Layout.Count, opts.Layout.Seed, opts.Workers = 4, nil, 1 // one shard at a time
				interrupt(t, opts, 201)
				staged, _ := filepath.Glob(filepath.Join(opts.Dir, manifest.WorkName, "*-0000*"))
				c.between(&opts, staged[0])
				same(t, "resumed samples", wantAsIfFresh(t, opts), c.resumed)
			})
		}
	}
}

func TestResumeAfterDyingWhileMovingShardsUp(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(400)), manifest.WebDataset)
	mustPack(t, opts)
	testkit.Must(t, os.MkdirAll(filepath.Join(opts.Dir, manifest.WorkName, "index"), 0o755))
	for _, name := range []string{manifest.Name, "shard-000003.tar"} {
		testkit.Must(t, os.Rename(filepath.Join(opts.Dir, name), filepath.Join(opts.Dir, manifest.WorkName, name)))
	}
	same(t, "verdict", verify(t, opts.Dir).Problems[0].Kind, "unfinished")
	opts.Layout.Count = 2 // the old third shard must not survive
	wantAsIfFresh(t, opts)
}

func idRows(n int) string {
	var rows strings.Builder
	for i := range n {
		fmt.Fprintf(&rows, `{"input_ids": [%d%s]}`+"\n", i, strings.Repeat(",12345", i%100))
	}
	return rows.String()
}

func TestResumeRows(t *testing.T) {
	src := testkit.Tree(t, map[string]string{"a.jsonl": idRows(3000), "b.jsonl": "bad\n" + idRows(3000)})
	for _, format := range []string{manifest.Megatron, manifest.Arrow} {
		opts := options(t, src, format)
		opts.Skip, opts.Workers = true, 1
		interrupt(t, opts, 1000)
		interrupt(t, opts, 4000)
		if resumed := wantAsIfFresh(t, opts); resumed < 3500 || resumed == 6000 {
			t.Errorf("%s resumed from %d", format, resumed)
		}
	}

	opts := options(t, src, manifest.Megatron)
	opts.Skip = true
	interrupt(t, opts, 4000)
	flipBit(t, filepath.Join(opts.Dir, manifest.WorkName, "data_input_ids_document.bin"), 100)
	same(t, "resumed from damaged tokens", wantAsIfFresh(t, opts), 0)

	opts.Dir = t.TempDir()
	interrupt(t, opts, 4000)
	opts.Skip = false
	wantFailure(t, opts, "b.jsonl, line 1")
}

func TestUnreadableFiles(t *testing.T) {
	files := classTree(50)
	files["class0/0000.txt"], files["class1/large.bin"] = "caption", strings.Repeat("x", 5<<20)
	for broken, c := range map[string]struct {
		op   slowfs.Op
		lost []string
	}{
		"class0/0000.jpg":  {slowfs.Open, []string{"class0/0000.jpg", "class0/0000.txt"}},
		"class1/0001.jpg":  {slowfs.Stat, []string{"class1/0001.jpg"}},
		"class1/large.bin": {slowfs.Read, []string{"class1/large.bin"}},
	} {
		mount := slowfs.Temp(t, testkit.Tree(t, files), slowfs.Faults{Fail: func(op slowfs.Op, path string) syscall.Errno {
			if op == c.op && path == broken {
				return syscall.EIO
			}
			return 0
		}})
		for _, format := range shardFormats {
			opts := options(t, mount.Dir, format)
			wantFailure(t, opts, broken, "input/output error", "--skip-errors")
			opts.Skip = true
			same(t, "skipped", mustPack(t, opts).Omitted.Skipped, int64(len(c.lost)))
			got := unpacked(t, opts.Dir)
			for _, path := range c.lost {
				if _, packed := got[path]; packed || !strings.Contains(contents(t, opts.Dir)[manifest.OmittedName], `"`+path+`"`) {
					t.Errorf("%s is packed, or is not listed", path)
				}
				got[path] = files[path]
			}
			same(t, "the other files", got, files)
		}
	}
}

func TestAFileThatChangesIsNamed(t *testing.T) {
	for _, content := range []string{"", "ab", "abcdef"} { // shorter, the same size, longer
		opts := options(t, testkit.Tree(t, map[string]string{"x.jpg": "xy"}), manifest.WebDataset)
		path := filepath.Join(opts.Source, "x.jpg")
		testkit.Must(t, syscall.Utimes(path, []syscall.Timeval{{Sec: 1}, {Sec: 1}}))
		edit := sync.OnceFunc(func() { write(t, path, content) })
		opts.Progress = func(pack.Progress) { edit() } // just after the scan has seen it
		wantFailure(t, opts, "x.jpg", "changed while it was being packed")
		if _, err := os.Stat(opts.Dir); err == nil {
			t.Error("a pack with nothing to resume left its folder")
		}
	}
}

func TestFullDisk(t *testing.T) {
	for format, src := range map[string]string{
		manifest.WebDataset: testkit.Tree(t, classTree(400)),
		manifest.Arrow:      testkit.Tree(t, classTree(400)),
		manifest.Megatron:   testkit.Tree(t, map[string]string{"a.jsonl": idRows(9000)}),
	} {
		var writes atomic.Int64
		mount := slowfs.Temp(t, t.TempDir(), slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
			if op == slowfs.Write && writes.Add(1) > 6 {
				return syscall.ENOSPC
			}
			return 0
		}})
		opts := options(t, src, format)
		opts.Dir, opts.Skip = filepath.Join(mount.Dir, "pack"), true // a full disk is never skipped
		wantFailure(t, opts, "is full", opts.Dir, "Make room")
		if _, err := manifest.Read(opts.Dir); err == nil {
			t.Error("the pack looks complete")
		}
		mount.Set(slowfs.Faults{})
		wantAsIfFresh(t, opts)
	}
}

func TestTwoPacksCannotShareAFolder(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(5)), manifest.WebDataset)
	first := opts
	var second error
	first.Progress = func(p pack.Progress) {
		if p.Stage == "Syncing" {
			_, second = pack.Pack(t.Context(), opts)
		}
	}
	mustPack(t, first)
	wantError(t, second, "another gpufeed pack")
	same(t, "verified", verify(t, opts.Dir).OK, true)
}
