package pack_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// packTogether returns rank 0's result and every rank's error.
func packTogether(ctx context.Context, t *testing.T, opts pack.Options, ranks int) (result *pack.Result, err error) {
	t.Helper()
	testkit.Must(t, pack.MakeMeetingPlace(opts))
	results, errs := make([]*pack.Result, ranks), make([]error, ranks)
	var all sync.WaitGroup
	for rank := range ranks {
		all.Go(func() {
			opts, place := opts, cluster.Place{Rank: rank, Size: ranks, OneHost: true}
			if opts.Group, errs[rank] = cluster.Meet(t.Context(), cluster.Config{Place: place, Dir: opts.Dir, Patience: testkit.Patience}); errs[rank] == nil {
				defer opts.Group.Close()
				results[rank], errs[rank] = pack.Pack(ctx, opts)
			}
		})
	}
	all.Wait()
	return results[0], errors.Join(errs...)
}

// roughRows has files that are cut among ranks, bad lines, and files that are empty or end too soon.
func roughRows(t *testing.T) string {
	var zipped bytes.Buffer
	w, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	fmt.Fprint(w, idRows(4000))
	testkit.Must(t, w.Close())
	return testkit.Tree(t, map[string]string{
		"a.jsonl": idRows(2000) + "bad\n" + `{"input_ids": [[1], [], [2, 3]]}` + "\n" + idRows(2000), "b.jsonl": "", "c.jsonl": "bad",
		"d.jsonl.gz": zipped.String()[:zipped.Len()/2] + strings.Repeat("x", zipped.Len()/2), "e.jsonl": idRows(1000), "README": "",
	})
}

func TestRanksGiveTheBytesOfOneProcess(t *testing.T) {
	files := classTree(700)
	files["class0/\xff.txt"], files["class1/.DS_Store"] = "\xfe", ""
	tree, rows := testkit.Tree(t, files), roughRows(t)
	testkit.Must(t, os.Symlink("nowhere", filepath.Join(tree, "class2/broken.jpg")))
	for _, c := range []struct {
		source, format string
		ranks          []int
	}{
		{tree, manifest.WebDataset, []int{3}}, {tree, manifest.Arrow, []int{6}}, // more ranks than shards
		{rows, manifest.WebDataset, []int{2}}, {rows, manifest.Arrow, []int{3}}, {rows, manifest.Megatron, []int{2, 7}},
	} {
		opts := options(t, c.source, c.format)
		opts.Skip = true
		alone := mustPack(t, opts)
		want := contents(t, opts.Dir)
		for _, ranks := range c.ranks {
			testkit.Must(t, os.RemoveAll(opts.Dir))
			result, err := packTogether(t.Context(), t, opts, ranks)
			testkit.Must(t, err)
			same(t, fmt.Sprint(c.format, " by ", ranks), contents(t, opts.Dir), want)
			same(t, "ranks", result.Ranks, ranks)
			result.Ranks, result.Seconds = alone.Ranks, alone.Seconds
			same(t, "the result", result, alone)
		}
	}
}

func TestAPackResumesWithAnyNumberOfRanks(t *testing.T) {
	for format, src := range map[string]string{manifest.WebDataset: testkit.Tree(t, classTree(1600)), manifest.Megatron: roughRows(t)} {
		opts := options(t, src, format)
		opts.Skip, opts.Workers = true, 1
		mustPack(t, opts)
		want := contents(t, opts.Dir)
		for _, launches := range [][]int{{1, 3}, {4, 1}, {2, 3, 5}} {
			opts.Dir = t.TempDir()
			last := len(launches) - 1
			for _, ranks := range launches[:last] {
				ctx, cancel := context.WithCancel(t.Context())
				opts.Progress = func(p pack.Progress) {
					if strings.HasPrefix(p.Stage, "Packing") && p.Items > 150 {
						cancel()
					}
				}
				_, err := packTogether(ctx, t, opts, ranks)
				wantError(t, err, "interrupted")
				wantUnfinished(t, opts.Dir)
				cancel()
			}
			opts.Progress = nil
			result, err := packTogether(t.Context(), t, opts, launches[last])
			testkit.Must(t, err)
			same(t, fmt.Sprint(format, " by ", launches), contents(t, opts.Dir), want)
			if result.Resumed == 0 {
				t.Errorf("%s by %v kept none of the work", format, launches)
			}
		}
	}
}

func TestAnotherRanksBadLineIsNamed(t *testing.T) {
	opts := options(t, testkit.Tree(t, map[string]string{"a.jsonl": idRows(4000) + "bad\n"}), manifest.Megatron)
	_, err := packTogether(t.Context(), t, opts, 2)
	wantError(t, err, "rank 1 on", "a.jsonl, line 4001", "--skip-errors")
	wantUnfinished(t, opts.Dir)
}
