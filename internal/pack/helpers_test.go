package pack_test

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpufeed/gpufeed/internal/pack"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

var shardFormats = []string{manifest.WebDataset, manifest.Arrow}

func options(t testing.TB, source, format string) pack.Options {
	return pack.Options{Source: source, Dir: filepath.Join(t.TempDir(), "pack"), Layout: shard.Layout{Format: format, Seed: new(uint64)}}
}

func mustPack(t testing.TB, opts pack.Options) *pack.Result {
	t.Helper()
	result, err := pack.Pack(t.Context(), opts)
	testkit.Must(t, err)
	return result
}

func wantError(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func wantFailure(t testing.TB, opts pack.Options, parts ...string) {
	t.Helper()
	_, err := pack.Pack(t.Context(), opts)
	wantError(t, err, parts...)
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// contents maps each file below dir to its content.
func contents(t testing.TB, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	testkit.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path[len(dir)+1:]] = string(data)
		return err
	}))
	return files
}

func unpacked(t testing.TB, dir string) map[string]string {
	t.Helper()
	out := t.TempDir()
	result, err := pack.Unpack(t.Context(), dir, out, nil)
	testkit.Must(t, err)
	same(t, "lost files", result.Lost, 0)
	return contents(t, out)
}

func verify(t testing.TB, dir string) *pack.Verification {
	t.Helper()
	v, err := pack.Verify(t.Context(), dir, nil)
	testkit.Must(t, err)
	return v
}

// classTree is n small files in three classes.
func classTree(n int) map[string]string {
	files := map[string]string{}
	for i := range n {
		files[fmt.Sprintf("class%d/%04d.jpg", i%3, i)] = strings.Repeat(fmt.Sprint(i, " "), 1+i%200)
	}
	return files
}

// tarSamples reads a WebDataset pack with the standard library: a map of fields for each sample.
func tarSamples(t testing.TB, dir string) (samples []map[string]string) {
	t.Helper()
	m, err := manifest.Read(dir)
	testkit.Must(t, err)
	for _, s := range m.Shards {
		file, err := os.Open(filepath.Join(dir, s.Name))
		testkit.Must(t, err)
		defer file.Close()
		for reader, last := tar.NewReader(file), ""; ; {
			header, err := reader.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			testkit.Must(t, err)
			key, field, _ := strings.Cut(header.Name, ".")
			if key != last {
				samples, last = append(samples, map[string]string{}), key
			}
			data, err := io.ReadAll(reader)
			testkit.Must(t, err)
			if _, twice := samples[len(samples)-1][field]; twice || header.Format != tar.FormatUSTAR {
				t.Fatalf("%s is repeated, or is %v", header.Name, header.Format)
			}
			samples[len(samples)-1][field] = string(data)
		}
	}
	return samples
}

func write(t testing.TB, path, content string) {
	t.Helper()
	testkit.Must(t, os.WriteFile(path, []byte(content), 0o644))
}
