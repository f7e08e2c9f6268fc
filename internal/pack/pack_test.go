package pack_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestOddTreesComeBackByteForByte(t *testing.T) {
	files := map[string]string{
		"cat/img.1.jpg": "one", "cat/img.2.jpg": "two", "cat/a.jpg": "lower", "cat/a.JPG": "upper", "cat/a.txt": "caf\xe9",
		"cat/empty.png": "", "cat/nothing.npy": "", "cat/no-dot": "bare", "cat/.hidden": "dot", "cat/trailing.": "end", "cat/x.cls": "own",
		"d\xffg/\xfe\xfd.jpg": "not UTF-8", "dog/new\nline $(x) *.jpg": "shell", "dog/__key__/a.__url__": "meta", "dog/猫.label": "column",
		"dog/" + strings.Repeat("n", 250) + ".jpg": "long", "README": "top", "dog/large.bin": strings.Repeat("streamed", 1<<20),
	}
	src := testkit.Tree(t, files)
	testkit.Must(t, os.MkdirAll(filepath.Join(src, "bird/none"), 0o755))
	testkit.Must(t, os.Chmod(filepath.Join(src, "README"), 0o755))
	for _, format := range shardFormats {
		opts := options(t, src, format)
		opts.Layout.Count = 3
		mustPack(t, opts)
		out := t.TempDir()
		_, err := pack.Unpack(t.Context(), opts.Dir, out, nil)
		testkit.Must(t, err)
		same(t, format, contents(t, out), files)
		same(t, "verified", verify(t, opts.Dir).OK, true)
		readme, _ := os.Stat(filepath.Join(out, "README"))
		if _, err := os.Stat(filepath.Join(out, "bird/none")); err != nil || readme.Mode()&0o100 == 0 {
			t.Errorf("lost the empty folder (%v) or the executable bit (%v)", err, readme.Mode())
		}
	}
	same(t, "the source", contents(t, src), files)
}

func TestGroupingAndLabels(t *testing.T) {
	src := testkit.Tree(t, map[string]string{
		"cat/a.jpg": "A", "cat/a.txt": "caption", "cat/a.png": "mask", "cat/a.png.json": "{}",
		"dog/img.1.jpg": "1", "dog/img.2.JPG": "2", "notes.md": "top", ".git/HEAD": "ref",
	})
	testkit.Must(t, os.Mkdir(filepath.Join(src, "bird"), 0o755)) // an empty class keeps its number
	opts := options(t, src, manifest.WebDataset)
	opts.Layout.Seed = nil
	mustPack(t, opts)
	same(t, "samples", tarSamples(t, opts.Dir), []map[string]string{
		{"md": "top"}, {"noext": "ref"},
		{"jpg": "A", "txt": "caption", "cls": "1"}, {"png": "mask", "json": "{}", "cls": "1"},
		{"jpg": "1", "cls": "2"}, {"jpg": "2", "cls": "2"},
	})

	opts.Dir, opts.Grouping, opts.NoLabels, opts.Filter.Include = t.TempDir(), shard.Stem, true, []string{"cat"}
	mustPack(t, opts)
	same(t, "by stem", tarSamples(t, opts.Dir), []map[string]string{{"jpg": "A", "txt": "caption", "png": "mask", "json": "{}"}})
	opts.Dir, opts.Grouping = t.TempDir(), shard.Alone
	same(t, "ungrouped", mustPack(t, opts).Samples, 4)
}

func TestACompressedFileKeepsItsSidecar(t *testing.T) {
	opts := options(t, testkit.Tree(t, map[string]string{"scan.NII.gz": "A", "scan.json": "B", "log.2.gz": "C"}), manifest.WebDataset)
	opts.Layout.Seed = nil
	mustPack(t, opts)
	same(t, "samples", tarSamples(t, opts.Dir), []map[string]string{{"gz": "C"}, {"nii.gz": "A", "json": "B"}})
}

func TestWhatStrangersBring(t *testing.T) {
	src := testkit.Tree(t, map[string]string{"images/a.jpg": "A", "labels/a.txt": "0", "train.txt": "images/a.jpg 7\n"})
	t.Chdir(src)
	if notes := mustPack(t, options(t, ".", manifest.Arrow)).Notes; len(notes) != 1 || !strings.HasPrefix(notes[0], "labels was taken for a class") {
		t.Errorf("the notes are %q", notes)
	}
	wantFailure(t, options(t, "train.txt", manifest.Arrow), "train.txt, line 1", "not even a label")
	wantFailure(t, options(t, "images/*.jpg", manifest.Arrow), "--include")
	for dir, want := range map[string]string{"s3://bucket/packed": "not on s3:// URLs", "train.txt": "is a file"} {
		opts := options(t, "images", manifest.Arrow)
		opts.Dir = dir
		wantFailure(t, opts, want)
	}
}

func TestOwnLabelsAreKept(t *testing.T) {
	opts := options(t, testkit.Tree(t, map[string]string{"part0/a.jpg": "A", "part0/a.cls": "7"}), manifest.WebDataset)
	mustPack(t, opts)
	same(t, "samples", tarSamples(t, opts.Dir), []map[string]string{{"jpg": "A", "cls": "7"}})
}

func TestSameInputAndSeedGiveTheSameBytes(t *testing.T) {
	files := classTree(500)
	first, copied := testkit.Tree(t, files), testkit.Tree(t, files)
	testkit.Must(t, os.Chtimes(filepath.Join(copied, "class0/0000.jpg"), time.Time{}, time.Unix(1, 0)))
	for _, format := range shardFormats {
		a, b, c := options(t, first, format), options(t, copied, format), options(t, first, format)
		b.Workers, c.Layout.Seed = 1, new(uint64(1))
		name := mustPack(t, a).Shards[0].Name
		mustPack(t, b)
		mustPack(t, c)
		same(t, format, contents(t, b.Dir), contents(t, a.Dir))
		if contents(t, c.Dir)[name] == contents(t, a.Dir)[name] {
			t.Error("another seed gave the same shard")
		}
	}
}

func TestShardsAreEvenAndMixed(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(500)), manifest.WebDataset)
	opts.Layout.Count = 7
	for _, s := range mustPack(t, opts).Shards {
		if s.Samples != 71 && s.Samples != 72 {
			t.Errorf("%s has %d samples", s.Name, s.Samples)
		}
	}
	classes := map[string]bool{}
	for _, sample := range tarSamples(t, opts.Dir)[:20] {
		classes[sample["cls"]] = true
	}
	same(t, "classes among the first samples", len(classes), 3)
	opts.Dir, opts.Layout.Count = t.TempDir(), 501
	wantFailure(t, opts, "lower --shards")
}

func TestDaliIndexPointsAtThePayloads(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(30)), manifest.WebDataset)
	mustPack(t, opts)
	files := contents(t, opts.Dir)
	lines := strings.Split(strings.TrimSuffix(files["index/shard-000000.idx"], "\n"), "\n")
	same(t, "header", lines[0], "v1.2 30")
	var indexed []map[string]string
	for _, line := range lines[1:] {
		sample := map[string]string{}
		for group := range slices.Chunk(strings.Split(line, " "), 4) {
			var offset, size int
			_, err := fmt.Sscan(group[1]+" "+group[2], &offset, &size)
			testkit.Must(t, err)
			sample[group[0]] = files["shard-000000.tar"][offset : offset+size]
			same(t, "member name", files["shard-000000.tar"][offset-512:][:len(group[3])], group[3])
		}
		indexed = append(indexed, sample)
	}
	same(t, "samples", indexed, tarSamples(t, opts.Dir))
}

func TestLitterLoopsAndSpecialFilesAreListed(t *testing.T) {
	outside := testkit.Tree(t, map[string]string{"far.jpg": "far"})
	src := testkit.Tree(t, map[string]string{"a/x.jpg": "x", "a/.DS_Store": "", "a/._x.jpg": "", "__MACOSX/a/y": "", "a/THUMBS.DB": ""})
	for link, target := range map[string]string{"a/up": "..", "a/self": "self", "a/above": "../..", "a/same.jpg": "x.jpg", "b": outside} {
		testkit.Must(t, os.Symlink(target, filepath.Join(src, link)))
	}
	testkit.Must(t, syscall.Mkfifo(filepath.Join(src, "a/pipe"), 0o600))
	opts := options(t, src, manifest.WebDataset)
	result := mustPack(t, opts)
	same(t, "files", unpacked(t, opts.Dir), map[string]string{"a/x.jpg": "x", "a/same.jpg": "x", "b/far.jpg": "far"})
	same(t, "ignored and skipped", []int64{result.Omitted.Ignored, result.Omitted.Skipped}, []int64{8, 0})
	same(t, "lines in the list", strings.Count(contents(t, opts.Dir)[manifest.OmittedName], "\n"), 8)

	opts.Dir, opts.Filter.KeepLitter = t.TempDir(), true
	same(t, "files with litter", mustPack(t, opts).Files, 7)

	testkit.Must(t, os.Symlink("gone", filepath.Join(src, "a/dangling.jpg")))
	opts.Dir = t.TempDir()
	wantFailure(t, opts, "a/dangling.jpg", "does not exist", "--skip-errors")
}

func TestOutputInsideTheSource(t *testing.T) {
	files := classTree(20)
	opts := options(t, testkit.Tree(t, files), manifest.WebDataset)
	mustPack(t, opts)
	want := contents(t, opts.Dir)

	opts.Dir = filepath.Join(opts.Source, "packs", "first")
	testkit.Must(t, os.MkdirAll(opts.Dir, 0o755))
	mustPack(t, opts)
	same(t, "the pack", contents(t, opts.Dir), want)

	opts.Dir = filepath.Join(opts.Source, "packs", "second")
	mustPack(t, opts)
	same(t, "files beside an earlier pack", unpacked(t, opts.Dir), files)

	opts.Dir = opts.Source
	wantFailure(t, opts, "not empty")
}

func TestPatterns(t *testing.T) {
	src := testkit.Tree(t, map[string]string{"a/1.jpg": "", "a/1.txt": "", "a/raw/2.jpg": "", "b/3.jpg": "", "b/a/4.png": ""})
	for want, filter := range map[string]source.Filter{
		"a/1.jpg a/raw/2.jpg b/3.jpg": {Include: []string{"*.jpg"}},
		"a/1.jpg b/3.jpg b/a/4.png":   {Include: []string{"*.{jpg,png}"}, Exclude: []string{"raw/"}},
		"b/3.jpg":                     {Exclude: []string{"a"}},
		"b/3.jpg b/a/4.png":           {Exclude: []string{"./a"}},
		"a/1.jpg a/raw/2.jpg":         {Include: []string{"a/**/*.jpg"}},
	} {
		opts := options(t, src, manifest.WebDataset)
		opts.Filter = filter
		mustPack(t, opts)
		same(t, fmt.Sprint(filter), strings.Join(slices.Sorted(maps.Keys(unpacked(t, opts.Dir))), " "), want)
	}
	opts := options(t, src, manifest.WebDataset)
	opts.Filter.Include = []string{"*.JPG"}
	wantFailure(t, opts, "letter case")
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	home := testkit.Tree(t, map[string]string{"data/cat/1.jpg": "1", "data/cat/unlisted.jpg": "", "data/dog/2 b.jpg": "2"})
	want := map[string]string{"cat/1.jpg": "1", "dog/2 b.jpg": "2"}
	const plain = "data/cat/1.jpg\ndata/dog/2 b.jpg\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00"
	opts := options(t, filepath.Join(home, "files.TXT"), manifest.WebDataset)
	for _, list := range []string{
		plain, utf16, "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n\r\n"), strings.ReplaceAll(plain, "\n", "\x00"), plain + plain,
		strings.ReplaceAll(plain, "\n", " \n  "), `"data/cat/1.jpg"` + "\n" + `"data/dog/2 b.jpg"`,
		strings.ReplaceAll(plain, "data/", home+"/data/"), "./data\n./data/cat\n" + strings.TrimSpace(plain),
	} {
		write(t, opts.Source, list)
		opts.Dir = t.TempDir()
		mustPack(t, opts)
		same(t, fmt.Sprintf("%q", list), unpacked(t, opts.Dir), want)
	}

	opts.Dir, opts.Source, opts.Stdin, opts.Root = t.TempDir(), "-", strings.NewReader(plain), home
	mustPack(t, opts)
	same(t, "with a root", unpacked(t, opts.Dir), map[string]string{"data/cat/1.jpg": "1", "data/dog/2 b.jpg": "2"})
	opts.Dir, opts.Stdin = t.TempDir(), strings.NewReader(plain+"../escape.jpg\n")
	wantFailure(t, opts, "line 3", "outside --root")
	opts.Stdin = strings.NewReader(plain + "\ndata/absent.jpg\n")
	wantFailure(t, opts, "line 4", "absent.jpg", "no such file")
	opts.Stdin, opts.Skip = strings.NewReader(plain+"data/absent.jpg\n"+plain), true
	omitted := mustPack(t, opts).Omitted
	same(t, "skipped and repeated", []int64{omitted.Skipped, omitted.Ignored}, []int64{1, 2})
}

func TestDryRunPlansWhatIsThenWritten(t *testing.T) {
	opts := options(t, testkit.Tree(t, classTree(450)), manifest.WebDataset)
	opts.DryRun = true
	plan := mustPack(t, opts)
	if _, err := os.Stat(opts.Dir); err == nil {
		t.Error("a dry run made the folder")
	}
	same(t, "groups", plan.Groups, []shard.Group{{Fields: []string{"jpg", "cls"}, Samples: 450, Example: []manifest.Path{"class0/0000.jpg"}}})
	same(t, "sizes", plan.Sizes.Buckets, []source.Bucket{{Below: 1}, {Below: 1000, Count: 450}})
	opts.DryRun = false
	done := mustPack(t, opts)
	same(t, "shards", len(plan.Shards), 4)
	for i, s := range plan.Shards {
		s.Bytes = done.Shards[i].Bytes
		same(t, "shard", done.Shards[i], s)
	}
	wantFailure(t, opts, "already holds a finished pack")
}

func TestWhatAFolderIsTakenFor(t *testing.T) {
	const row = `{"input_ids": [1, 2, 3, 4, 5]}` + "\n"
	for want, files := range map[string]map[string]string{
		pack.FromJSONL: {"a.jsonl": row, "b.jsonl": row, "README.md": strings.Repeat("prose ", 100), ".gitattributes": ""},
		pack.FromTree:  {"metadata.jsonl": row, "a.png": "a", "b.png": "b"},
	} {
		same(t, "kind", mustPack(t, options(t, testkit.Tree(t, files), manifest.WebDataset)).From, want)
	}

	src := testkit.Tree(t, map[string]string{"a.jsonl": `{"ids": [1]}`, "b.jsonl": `{"ids": [2]}`, "order.txt": "b.jsonl\na.jsonl\n", "c/rows.json": row})
	opts := options(t, filepath.Join(src, "order.txt"), manifest.Megatron)
	mustPack(t, opts)
	same(t, "listed rows", contents(t, opts.Dir)["data_ids_document.bin"], littleEndian([]int32{2, 1}))
	opts = options(t, filepath.Join(src, "c"), manifest.Megatron)
	wantFailure(t, opts, "rows.json", "--from jsonl")
	opts.From = pack.FromJSONL
	same(t, "tokens", mustPack(t, opts).Tokens.Count, 5)
}
