package drain_test

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/drain"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// hooked calls before ahead of each Put.
type hooked struct {
	store.Dir
	before func(name string) error
}

func (h hooked) Put(ctx context.Context, name string, src *io.SectionReader, opts store.Options) error {
	if err := h.before(name); err != nil {
		return err
	}
	return h.Dir.Put(ctx, name, src, opts)
}

type job struct {
	*checkpointtest.Trainer
	t   *testing.T
	out string
}

func newJob(t *testing.T) job {
	return job{checkpointtest.Attach(t, filepath.Join(t.TempDir(), "job"), "w"), t, t.TempDir()}
}

func (j job) path(name string) string { return filepath.Join(j.out, name) }

// serve runs a drainer. Its end is awaited by done and forced by stop.
func (j job) serve(before func(name string) error) (done, stop func()) {
	ctx, cancel := context.WithCancel(j.t.Context())
	st := store.Store(store.Dir{FS: store.OS{}})
	if before != nil {
		st = hooked{store.Dir{FS: store.OS{}}, before}
	}
	var ended atomic.Bool
	go func() {
		defer ended.Store(true)
		err := drain.Run(ctx, j.Spool, drain.Options{Stores: func(string, store.S3Config) (store.Store, error) { return st, nil }})
		if err != nil && !errors.Is(err, context.Canceled) {
			j.t.Error(err)
		}
	}()
	done = func() { testkit.Eventually(j.t, "the drainer to end", ended.Load) }
	stop = func() { cancel(); done() }
	j.t.Cleanup(stop)
	return done, stop
}

func TestSavesLandInOrderAndTheSpoolGoesWithItsTrainer(t *testing.T) {
	j := newJob(t)
	want := []string{j.path("c"), j.path("a"), j.path("b"), j.path("a")}
	for i, path := range want {
		j.Stage(commit.Save{Path: path}, strings.Repeat("x", i))
	}
	j.Die()
	var mu sync.Mutex
	var got []string
	done, _ := j.serve(func(name string) error {
		mu.Lock()
		defer mu.Unlock()
		got = append(got, name)
		return nil
	})
	done()
	if !slices.Equal(got, want) || checkpointtest.FileContent(t, j.path("a")) != "xxx" {
		t.Errorf("wrote %v, want %v", got, want)
	}
	if _, err := os.Stat(j.Spool.Dir); err == nil {
		t.Error("the spool is still there")
	}
}

func TestAFailingSaveIsKeptAndDoesNotHoldUpOthers(t *testing.T) {
	j := newJob(t)
	var full atomic.Bool
	full.Store(true)
	broken := func(name string) error {
		if full.Load() && name == j.path("a") {
			return syscall.ENOSPC
		}
		return nil
	}
	done, _ := j.serve(broken)
	first, second := j.Stage(commit.Save{Path: j.path("a")}, "a"), j.Stage(commit.Save{Path: j.path("b")}, "b")
	j.AwaitState(second, commit.Committed)
	status := j.Await(first, "the failure", func(s spool.Status) bool { return s.Failed })
	if status.State != commit.Staged || status.Failures < 3 || !strings.Contains(status.Error, "no space") {
		t.Errorf("status %+v", status)
	}
	j.Die()
	done()

	full.Store(false)
	done, _ = j.serve(broken)
	done()
	if status, _ := j.Spool.Outcome(first); status.State != commit.Committed || checkpointtest.FileContent(t, j.path("a")) != "a" {
		t.Errorf("the next drainer left it %+v", status)
	}
}

func TestTheRateLimitHoldsADeliveryBack(t *testing.T) {
	j := newJob(t)
	j.serve(nil)
	started := time.Now()
	j.AwaitState(j.Stage(commit.Save{Path: j.path("a"), Rate: 1e6}, strings.Repeat("x", 200_000)), commit.Committed)
	if took := time.Since(started); took < 200*time.Millisecond { // a slow machine only takes longer
		t.Errorf("200 kB at 1 MB/s took %v", took)
	}
}

func TestOrdersReachASaveThatIsBeingWritten(t *testing.T) {
	j := newJob(t)
	j.serve(nil)
	id := j.Stage(commit.Save{Path: j.path("a"), Rate: 1, Grace: 1e-9}, "a")
	j.Await(id, "the grace warning", func(s spool.Status) bool { return len(s.Warnings) == 1 })
	testkit.Must(t, j.Spool.Give(id, spool.Order{Discard: true}))
	j.AwaitState(id, commit.Discarded)
	if left, _ := os.ReadDir(j.out); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestADamagedBufferCopyIsNeverCommitted(t *testing.T) {
	j := newJob(t)
	buffer := filepath.Join(t.TempDir(), "mine")
	_, stop := j.serve(nil)
	id := j.Stage(commit.Save{Path: j.path("a"), Buffer: buffer, Rate: 1}, "precious")
	j.AwaitState(id, commit.Durable)
	stop()
	image := filepath.Join(buffer, "job", id+".image")
	data, err := os.ReadFile(image)
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(image, []byte(strings.Replace(string(data), "precious", "specious", 1)), 0o600))
	j.serve(nil)
	status := j.Await(id, "the damage to be found", func(s spool.Status) bool { return s.Error != "" })
	if _, err := os.Stat(j.path("a")); err == nil || !strings.Contains(status.Error, "checksum") {
		t.Errorf("status %+v", status)
	}
}

func TestAnUnusableBufferIsSkipped(t *testing.T) {
	j := newJob(t)
	j.serve(nil)
	status := j.AwaitState(j.Stage(commit.Save{Path: j.path("a"), Buffer: j.path("no/such")}, "a"), commit.Committed)
	if len(status.Warnings) != 1 || !strings.Contains(status.Warnings[0], "burst buffer was skipped") {
		t.Errorf("status %+v", status)
	}
}

func TestAMissingRankIsNamedAtTheDeadline(t *testing.T) {
	j := newJob(t)
	j.serve(nil)
	part := commit.Save{Path: j.path("step"), Timeout: 1e-9, Shard: &commit.Shard{Attempt: "gf-1", Ranks: 2, Items: []byte("[]")}}
	first := j.Stage(part, "0")
	status := j.Await(first, "the deadline", func(s spool.Status) bool { return s.Failed })
	if status.State != commit.Waiting || !strings.Contains(status.Error, "missing [1]") {
		t.Errorf("status %+v", status)
	}
	part.Rank = 1
	j.AwaitState(j.Stage(part, "1"), commit.Committed)
	j.Spool.Ring(spool.Retry)
	j.AwaitState(first, commit.Committed)
}

func TestOneDrainerServesASpool(t *testing.T) {
	j := newJob(t)
	j.serve(nil)
	testkit.Eventually(t, "the bell", func() bool { return j.Spool.Ring(spool.Look) })
	if err := drain.Run(t.Context(), j.Spool, drain.Options{}); !errors.Is(err, spool.ErrServed) {
		t.Errorf("a second drainer got %v", err)
	}
}

func TestARecordFromANewerVersionKeepsItsData(t *testing.T) {
	j := newJob(t)
	id := j.Stage(commit.Save{Path: j.path("a")}, "a")
	testkit.Must(t, os.WriteFile(j.Spool.Path(id+".save"), []byte(`{"version": 99}`), 0o600))
	j.Die()
	done, _ := j.serve(nil)
	done()
	entry, _ := j.Spool.Load(id)
	if contents, _ := j.Spool.Read(); len(contents.Slots) != 1 || !strings.Contains(entry.Status.Error, "version 99") {
		t.Errorf("spool %+v, status %+v", contents, entry.Status)
	}
}
