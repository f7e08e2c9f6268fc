package format_test

import (
	"bytes"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

func fixtures(t testing.TB) map[string]checkpointtest.Image {
	parts, _ := filepath.Glob("../testdata/v1-sharded/*.distcp")
	images := map[string]checkpointtest.Image{}
	for _, name := range []string{"../testdata/v1.pt", "../testdata/v1.safetensors", parts[0]} {
		data, err := os.ReadFile(name)
		testkit.Must(t, err)
		images[name] = data
	}
	return images
}

func TestSealedImagesAreValidZipsWithTheirStamp(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		storages := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 1, 5).Draw(t, "storages")
		stamp := format.Stamp{ID: "a-1", Time: rapid.Int64().Draw(t, "time"), Name: "00ff", Ranks: rapid.IntRange(0, 9).Draw(t, "ranks")}
		image := checkpointtest.Blank(storages...)
		if _, err := format.ReadStamp(image.Reader()); !errors.Is(err, format.ErrNoStamp) {
			t.Fatalf("a blank image has a stamp: %v", err)
		}
		if err := format.Seal(ctx, image, int64(len(image)), stamp); err != nil {
			t.Fatal(err)
		}
		if content, err := checkpointtest.Content(image.Reader()); err != nil || content != string(storages[0]) {
			t.Fatalf("archive/zip read %q, %v", content, err)
		}
		if got, err := format.ReadStamp(image.Reader()); got != stamp {
			t.Fatalf("the stamp is %+v, %v", got, err)
		}
	})
}

// lateImage takes its time over each write, as a reader would find it to if the sections were large.
type lateImage struct{ checkpointtest.Image }

func (m lateImage) WriteAt(p []byte, offset int64) (int, error) {
	time.Sleep(time.Millisecond)
	return m.Image.WriteAt(p, offset)
}

func TestAReaderNeverSeesABlankChecksum(t *testing.T) {
	want, stamp := checkpointtest.Blank([]byte("one"), []byte("two")), format.Stamp{ID: "a-1"}
	blank, size := slices.Clone(want), int64(len(want))
	testkit.Must(t, format.Seal(t.Context(), want, size, stamp))
	got := make([]byte, size)
	testkit.Must(t, format.WhileSealing(t.Context(), lateImage{blank}, size, stamp, func(r *io.SectionReader) error {
		var readers errgroup.Group
		for at := range size { // every byte at once, so that no read hides behind another's wait
			readers.Go(func() error { _, err := r.ReadAt(got[at:at+1], at); return err })
		}
		return readers.Wait()
	}))
	if !bytes.Equal(got, want) {
		t.Errorf("read\n%q, want\n%q", got, want)
	}
}

func TestVersion1FilesAreSealedAsTheyWouldBeToday(t *testing.T) {
	for name, image := range fixtures(t) {
		stamp, err := format.ReadStamp(image.Reader())
		testkit.Must(t, err)
		again := slices.Clone(image)
		testkit.Must(t, format.Seal(t.Context(), again, int64(len(again)), stamp))
		if !bytes.Equal(image, again) {
			t.Errorf("sealing %s again changed it", name)
		}
	}
}

func TestEveryFlippedDataByteAndEveryCutIsNoticed(t *testing.T) {
	for name, image := range fixtures(t) {
		layout, err := format.Parse(image.Reader())
		testkit.Must(t, err)
		if bad, err := layout.Check(t.Context(), image.Reader()); len(bad) > 0 || err != nil {
			t.Fatalf("%s: %v, %v", name, bad, err)
		}
		for _, section := range layout.Sections {
			for at := section.Offset; at < section.Offset+section.Size; at++ {
				image[at] ^= 4
				if bad, _ := layout.Check(t.Context(), image.Reader()); len(bad) != 1 || bad[0].Name != section.Name {
					t.Fatalf("%s: a flip at byte %d of %s gave %v", name, at, section.Name, bad)
				}
				image[at] ^= 4
			}
		}
		for size := range len(image) {
			if _, err := format.ReadStamp(image[:size].Reader()); !errors.Is(err, format.ErrNoStamp) {
				t.Fatalf("%s cut to %d bytes still has its stamp", name, size)
			}
			// A part that is cut between two of its archives is known only by its missing stamp.
			if _, err := format.Parse(image[:size].Reader()); err == nil && !strings.HasSuffix(name, ".distcp") {
				t.Fatalf("%s cut to %d bytes still parses", name, size)
			}
		}
	}
}

func TestMetadataNeedsShardsThatAgreeAndCover(t *testing.T) {
	half := func(origin int64) format.Item {
		return format.Item{Key: "w", Path: []any{"w", 0.0}, DType: "float32", Shape: []int64{4, 2}, Origin: []int64{origin, 0}, Extent: []int64{2, 2}}
	}
	otherType := half(2)
	otherType.DType = "float16"
	for want, items := range map[string][]format.Item{
		"":                        {half(0), half(2), half(0)},
		"4 of its 8 elements":     {half(0), half(0)},
		`disagree about "w"`:      {half(0), otherType},
		"cannot pickle a bool":    {{Key: "b", Path: []any{true}}},
		"is not a name in torch.": {{Key: "b", DType: "a.b"}},
	} {
		var parts []format.Part
		for _, item := range items {
			parts = append(parts, format.Part{File: "f", Items: []format.Item{item}})
		}
		_, err := format.Metadata(parts)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error()+".", want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, image := range fixtures(f) {
		f.Add([]byte(image))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		r := checkpointtest.Image(data).Reader()
		_, _ = format.ReadStamp(r)
		layout, err := format.Parse(r)
		if err != nil {
			if !errors.Is(err, format.ErrDamaged) && !errors.Is(err, format.ErrUnknown) {
				t.Fatalf("bad bytes were reported as an I/O error: %v", err)
			}
			return
		}
		if _, err := layout.Check(t.Context(), r); err != nil {
			t.Fatalf("a section lies outside the file: %v", err)
		}
	})
}
