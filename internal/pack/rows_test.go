package pack_test

import (
	"bytes"
	"encoding/binary"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func gzipped(content string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(content))
	_ = w.Close()
	return out.String()
}

func littleEndian(values ...any) string {
	var out []byte
	for _, v := range values {
		out, _ = binary.Append(out, binary.LittleEndian, v)
	}
	return string(out)
}

func TestMegatronBytes(t *testing.T) {
	src := testkit.Tree(t, map[string]string{"a.jsonl": `{"ids": [1, 2]}` + "\n" + `{"ids": []}` + "\n" + `{"ids": [[3], [], [4, 5]]}`})
	for vocab, c := range map[int64]struct {
		bin   any
		code  uint8
		width int64
	}{
		65499: {[]uint16{1, 2, 9, 3, 4, 5, 9}, 8, 2},
		65500: {[]int32{1, 2, 9, 3, 4, 5, 9}, 4, 4},
	} {
		opts := options(t, src, manifest.Megatron)
		opts.Megatron.VocabSize, opts.Megatron.AppendEOD, opts.Megatron.EODID = vocab, true, new(int64(9))
		mustPack(t, opts)
		files := contents(t, opts.Dir)
		same(t, ".bin", files["data_ids_document.bin"], littleEndian(c.bin))
		same(t, ".idx", files["data_ids_document.idx"], "MMIDIDX\x00\x00"+littleEndian(
			uint64(1), c.code, uint64(3), uint64(4), []int32{3, 1, 3}, []int64{0, 3 * c.width, 4 * c.width}, []int64{0, 1, 1, 3}))
	}
}

func TestRowsAsPeopleSaveThem(t *testing.T) {
	plain := idRows(50) + `{"input_ids": [7` + strings.Repeat(", 7", 200_000) + "]}\n" // longer than any buffer
	encoder, err := zstd.NewWriter(nil)
	testkit.Must(t, err)
	tokens := func(name, content string) string {
		opts := options(t, filepath.Join(testkit.Tree(t, map[string]string{name: content}), name), manifest.Megatron)
		mustPack(t, opts)
		files := contents(t, opts.Dir)
		return files["data_input_ids_document.bin"] + files["data_input_ids_document.idx"]
	}
	want := tokens("a.jsonl", plain)
	for name, content := range map[string]string{
		"windows.JSONL":    "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n\r\n"),
		"utf16.ndjson":     "\xff\xfe" + strings.Join(strings.Split(plain, ""), "\x00") + "\x00",
		"unended.json":     strings.TrimSpace(plain),
		"joined.jsonl.gz":  gzipped(plain[:100]) + gzipped(plain[100:]),
		"a.json.zst":       string(encoder.EncodeAll([]byte(plain), nil)),
		"mislabeled.jsonl": gzipped(plain),
	} {
		if tokens(name, content) != want {
			t.Errorf("%s gave other tokens", name)
		}
	}
}

func TestBadRowsAreNamedOrSkipped(t *testing.T) {
	const good = `{"ids": [1]}` + "\n"
	for line, reason := range map[string]string{
		`{"ids": [1,]}`:       "bad JSON at column",
		`{"ids": [1`:          "the line ends before",
		`{"ids": [1]} {}`:     "more text after",
		`[{"ids": [1]}]`:      "jq -c",
		`7`:                   "not a JSON object",
		`{"other": 1}`:        `no field "ids"; it has other`,
		`{"ids": null}`:       "is null",
		`{"ids": [1, -100]}`:  "-100 is not a token id",
		`{"ids": [1.5]}`:      "1.5 is not a token id",
		`{"ids": [[1], 100]}`: "is 100",
		`{"ids": [100]}`:      "outside the vocabulary",
	} {
		opts := options(t, testkit.Tree(t, map[string]string{"a.jsonl": good + "\n" + line + "\n" + good}), manifest.Megatron)
		opts.Megatron.VocabSize = 100
		wantFailure(t, opts, "a.jsonl, line 3", reason)
		opts.Skip = true
		result := mustPack(t, opts)
		same(t, line, []int64{result.Samples, result.Tokens.Count, result.Omitted.Skipped, result.Omitted.First[0].Line}, []int64{2, 2, 1, 3})
	}

	for _, format := range shardFormats {
		opts := options(t, testkit.Tree(t, map[string]string{"a.jsonl": good + "{\"t\": \"\xff\"}\n{\n"}), format)
		wantFailure(t, opts, "a.jsonl, line 2", "UTF-8")
		opts.Skip = true
		same(t, "skipped", mustPack(t, opts).Omitted.Skipped, 2)
	}
}

func TestRowsThatCannotBeUsed(t *testing.T) {
	whole := gzipped(idRows(5000))
	for reason, files := range map[string]map[string]string{
		"cut short":                 {"a.jsonl.gz": whole[:len(whole)/2]},
		"not a whole Parquet file":  {"a.parquet": "PAR1 and no more"},
		"other than gzip or zstd":   {"a.jsonl": "\xfd7zXZ"},
		"pass --tokenizer":          {"a.jsonl": `{"text": "words"}`},
		"every document is empty":   {"a.jsonl": `{"ids": []}`},
		"holds nothing to pack":     {"a.jsonl": "\n"},
		"no readable files to pack": {},
	} {
		wantFailure(t, options(t, testkit.Tree(t, files), manifest.Megatron), reason)
	}
}

func TestRowsAreShuffledIntoSamples(t *testing.T) {
	lines := strings.Split(strings.TrimSpace(idRows(300)), "\n")
	opts := options(t, testkit.Tree(t, map[string]string{"a.jsonl.gz": gzipped(idRows(300))}), manifest.WebDataset)
	mustPack(t, opts)
	got, want, inPlace := map[string]bool{}, map[string]bool{}, 0
	for i, sample := range tarSamples(t, opts.Dir) {
		if got[sample["json"]], want[lines[i]] = true, true; sample["json"] == lines[i] {
			inPlace++
		}
	}
	same(t, "rows", got, want)
	if len(got) != 300 || inPlace > 10 {
		t.Errorf("%d rows, with %d in their old place", len(got), inPlace)
	}
}
