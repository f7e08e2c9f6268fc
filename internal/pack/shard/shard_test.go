package shard

import (
	"archive/tar"
	"bytes"
	"flag"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func TestEveryFileIsInOneSampleUnderItsOwnField(t *testing.T) {
	part := rapid.SampledFrom([]string{"a", "b", "1", "", "jpg", "JPG", "png", "txt", "json", "cls", "noext", "gz", "é"})
	name := rapid.Map(rapid.SliceOfN(part, 1, 4), func(parts []string) string { return "f" + strings.Join(parts, ".") })
	rapid.Check(t, func(t *rapid.T) {
		tree := &source.Tree{}
		for _, folder := range []*source.Folder{{}, {Path: "x/"}} {
			for _, name := range rapid.SliceOfDistinct(name, rapid.ID).Draw(t, "names") {
				tree.Files = append(tree.Files, source.File{Folder: folder, Name: name})
			}
		}
		rule := rapid.SampledFrom([]Grouping{Sidecars, Stem, Alone}).Draw(t, "rule")
		d, err := NewFiles(tree, manifest.WebDataset, rule, true)
		if err != nil {
			t.Fatal(err)
		}
		seen := map[int32]bool{}
		for id := range d.Len() {
			fields, images := map[string]bool{LabelField: d.label(id) != noLabel}, 0
			for _, file := range d.filesOf(id) {
				field := d.fields[d.fieldOf[file]]
				if IsImage(field) {
					images++
				}
				if seen[file] || fields[field] || images > 1 && rule != Stem || tree.Files[file].Folder != tree.Files[d.filesOf(id)[0]].Folder {
					t.Fatalf("%s does not belong in sample %d", tree.Files[file].Path(), id)
				}
				seen[file], fields[field] = true, true
			}
		}
		if len(seen) != len(tree.Files) {
			t.Fatalf("%d of %d files are in a sample", len(seen), len(tree.Files))
		}
	})
}

func TestShardCount(t *testing.T) {
	for _, c := range []struct {
		samples     int
		bytes, size int64
		want        int
	}{
		{1, 0, 0, 1}, {999, 1e6, 0, 8}, {70_000, 35e6, 0, 64}, {200, 5e9, 0, 16}, {1_281_167, 147e9, 0, 320}, {1000, 2500, 1000, 3},
	} {
		if got := shardCount(c.samples, c.bytes, c.size); got != c.want {
			t.Errorf("%+v gave %d", c, got)
		}
	}
}

func TestTarHeadersOfAnySize(t *testing.T) {
	for _, size := range []int64{0, 1<<33 - 1, 1 << 33, 1<<36 - 1, 1 << 36, 1 << 50} {
		var block [blockSize]byte
		fillHeader(&block, "000000001.mp4", size)
		header, err := tar.NewReader(bytes.NewReader(block[:])).Next()
		if err != nil || header.Size != size || header.Name != "000000001.mp4" || header.Typeflag != tar.TypeReg {
			t.Errorf("size %d read back as %+v, %v", size, header, err)
		}
	}
}

// Whatever two rows are accepted, the schema inferred from them must take both.
func FuzzRowsFitTheirSchema(f *testing.F) {
	f.Add(`{"a": 1, "b": [{"c": null}], "d": {}}`, `{"a": 2.5, "b": [{"c": "x", "e": [true]}], "d": null}`)
	f.Add(`{"a": 1, "a": "twice", "n": 99999999999999999999}`, `{"a": [[1], 2], "n": 1e999, "z": [null]}`)
	f.Add(`{"deep": `+strings.Repeat("[", 40)+strings.Repeat("]", 40)+`}`, `{}`)
	f.Fuzz(func(t *testing.T, first, second string) {
		spool := NewSpool(nil, manifest.Arrow)
		accepted := slices.DeleteFunc([]string{first, second}, func(line string) bool {
			row := rows.Row{JSON: bytes.TrimSpace([]byte(line))}
			return spool.Check(row) != nil || spool.Add(row) != nil
		})
		if len(accepted) == 0 || spool.Settle(nil) != nil {
			return
		}
		builder := array.NewRecordBuilder(memory.DefaultAllocator, spool.schema)
		for _, line := range accepted {
			spool.shape.appendFields(builder.Field, &spool.parsers, bytes.TrimSpace([]byte(line)), 0)
		}
		if got := builder.NewRecordBatch().NumRows(); got != int64(len(accepted)) {
			t.Fatalf("%d rows of %d", got, len(accepted))
		}
	})
}
