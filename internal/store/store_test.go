package store_test

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/store/storetest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

// conform checks what every store promises, in an empty directory.
func conform(t *testing.T, st store.Store, dir string) {
	ctx, name := t.Context(), store.Join(dir, "a b+é.pt")
	holds := func(want []byte) {
		t.Helper()
		got, err := store.ReadFile(ctx, st, name, 1<<30)
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("read %d bytes (%v), want the %d that were put", len(got), err, len(want))
		}
	}
	if _, err := st.Open(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("opening a missing file: %v", err)
	}
	large := noise(17<<20 + 4097)
	for _, data := range [][]byte{{}, large, large[:4096], large[5:100]} {
		var paced, written atomic.Int64
		testkit.Must(t, st.Put(ctx, name, store.Bytes(data), store.Options{
			ID:       "1",
			Pace:     func(_ context.Context, n int) error { paced.Add(int64(n)); return nil },
			Progress: func(n int) { written.Add(int64(n)) },
		}))
		holds(data)
		if size := int64(len(data)); paced.Load() != size || written.Load() != size {
			t.Errorf("paced %d and reported %d of %d bytes", paced.Load(), written.Load(), size)
		}
	}

	refusal := errors.New("refused")
	for _, data := range [][]byte{large, large[:1]} {
		for _, opts := range []store.Options{
			{ID: "2", Check: func() error { return refusal }},
			{ID: "3", Pace: func(context.Context, int) error { return refusal }},
		} {
			if err := st.Put(ctx, name, store.Bytes(data), opts); !errors.Is(err, refusal) {
				t.Errorf("an abandoned Put gave %v", err)
			}
			holds(large[5:100])
		}
	}
	entries, err := st.List(ctx, dir)
	testkit.Must(t, err)
	if diff := cmp.Diff([]store.Entry{{Name: "a b+é.pt", File: true}}, entries); diff != "" {
		t.Error(diff)
	}
	parent, base := store.Split(dir)
	if entries, err = st.List(ctx, parent); !slices.Contains(entries, store.Entry{Name: base, Dir: true}) {
		t.Errorf("the parent lists %v, %v", entries, err)
	}
	for range 2 {
		testkit.Must(t, st.Remove(ctx, name))
	}
	if _, err := st.Open(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("opening a removed file: %v", err)
	}
}

func TestDirectory(t *testing.T) { conform(t, store.Dir{FS: store.OS{}}, t.TempDir()) }

func TestCrashFS(t *testing.T) { conform(t, store.Dir{FS: storetest.NewCrashFS("/run")}, "/run") }

func TestS3(t *testing.T) {
	config := storetest.StartS3(t)
	st, err := store.For("s3://", config)
	testkit.Must(t, err)
	conform(t, st, "s3://"+storetest.Bucket+"/run")
}

func TestS3ConfigurationMistakes(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_ACCESS_KEY_ID", "a")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "b")
	for _, endpoint := range []string{"127.0.0.1:9000", "ftp://127.0.0.1"} {
		if _, err := store.NewS3(store.S3Config{Endpoint: endpoint}); err == nil {
			t.Errorf("endpoint %q was accepted", endpoint)
		}
	}
}

func TestARetryStartsAFreshFile(t *testing.T) {
	disk := storetest.NewCrashFS("/run")
	st, creates := store.Dir{FS: disk}, 0
	disk.Before = func(op string) error {
		if op == "create" {
			creates++
		}
		if creates == 1 && op == "sync" {
			creates++
			return syscall.EIO
		}
		return nil
	}
	if err := st.Put(t.Context(), "/run/a", store.Bytes([]byte("one")), store.Options{ID: "1"}); !errors.Is(err, syscall.EIO) {
		t.Fatalf("a failed fsync gave %v", err)
	}
	if _, err := disk.Open("/run/a"); err == nil {
		t.Fatal("a file that failed its fsync got its final name")
	}
	testkit.Must(t, st.Put(t.Context(), "/run/a", store.Bytes([]byte("one")), store.Options{ID: "1"}))
	if creates != 3 {
		t.Error("the retry did not create a new file")
	}
}

func TestAWrittenFileIsMovedNotCopied(t *testing.T) {
	dir := t.TempDir()
	written, name := filepath.Join(dir, "written"), filepath.Join(dir, "a")
	testkit.Must(t, os.WriteFile(written, []byte("data"), 0o600))
	before, _ := os.Stat(written)
	testkit.Must(t, store.Dir{FS: store.OS{}}.Put(t.Context(), name, store.Bytes([]byte("data")), store.Options{ID: "1", Written: written}))
	if after, _ := os.Stat(name); !os.SameFile(before, after) {
		t.Error("the file was copied")
	}
}
