package megatron

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func init() { _ = flag.Set("rapid.seed", "1") }

// Pieces that did not meet would still give the right bytes, but rank 0 would do their work again.
func TestSharesMeetExactlyAndAreEven(t *testing.T) {
	const slack = 600 << 10 // offsets move a buffer at a time
	dir, row := t.TempDir(), fmt.Sprintf(`{"text": "%s"}`+"\n", strings.Repeat("x", 20_000))
	for _, count := range []int{0, 1, 40, 150} {
		testkit.Must(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(count)), []byte(strings.Repeat(row, count)), 0o644))
	}
	files, err := source.Walk(t.Context(), dir, source.Options{Workers: 1, Found: func(int64) {}})
	testkit.Must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		tree := &source.Tree{Root: dir, Files: rapid.SliceOfN(rapid.SampledFrom(files.Files), 1, 5).Draw(t, "files")}
		defer tree.Close()
		j := &Job{Options: Options{Field: "text"}, Tree: tree, TextFiles: rapid.Bool().Draw(t, "text files"), Progress: func(int64, int64) {}}
		j.begin()
		j.whole = j.newWriter(wholeName)
		ranks := rapid.IntRange(1, 5).Draw(t, "ranks")
		var at Mark
		documents := 0
		for _, share := range j.Deal(ranks) {
			from := at.Offset
			for _, span := range share {
				begun := false
				for b := range j.batches(t.Context(), span) {
					if len(b.documents) > 0 {
						if !begun && documents > 0 && b.start != at {
							t.Fatalf("a piece ends at %v and the next starts at %v", at, b.start)
						}
						begun, at, documents = true, b.documents[len(b.documents)-1].Mark, documents+len(b.documents)
					}
					if begun {
						at = later(at, b.end)
					}
				}
			}
			if got := at.Offset - from; !j.TextFiles && got > tree.Bytes()/int64(ranks)+slack {
				t.Fatalf("one of %d ranks got %d of %d bytes", ranks, got, tree.Bytes())
			}
		}
		want := int(tree.Bytes()) / len(row)
		if j.TextFiles {
			want = len(tree.Files)
		}
		if documents != want {
			t.Fatalf("the shares hold %d documents of %d", documents, want)
		}
	})
}
