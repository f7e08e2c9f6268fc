package commit_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/store/storetest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1")
	m.Run()
}

type run struct {
	*testing.T
	store.Dir
}

func newRun(t *testing.T) run { return run{t, store.Dir{FS: storetest.NewCrashFS("/run")}} }

func (r run) deliver(s commit.Save) commit.Outcome {
	r.Helper()
	image := checkpointtest.Sealed(r.T, &s, fmt.Sprint(s.Time))
	outcome, err := commit.Deliver(r.Context(), r.Dir, s, image.Reader(), store.Options{})
	testkit.Must(r.T, err)
	return outcome
}

func (r run) put(name string, data []byte) {
	testkit.Must(r.T, r.Put(r.Context(), "/run/"+name, store.Bytes(data), store.Options{ID: "other"}))
}

func (r run) holds(dir string, want ...string) {
	r.Helper()
	entries, _ := r.List(r.Context(), dir)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		r.Error(diff)
	}
}

func TestTheNewestSaveWinsInAnyOrder(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		r := newRun(t)
		order := rapid.SliceOfN(rapid.IntRange(1, 6), 1, 12).Draw(rt, "order")
		sharded, newest := rapid.Bool().Draw(rt, "sharded"), 0
		for _, step := range order {
			s := newSave(step, step%2, "last")
			if sharded {
				s = shards(step, "last", 1)[0]
			}
			if state := r.deliver(s).State; (state == commit.Superseded) != (step < newest) {
				rt.Fatalf("step %d after step %d is %s", step, newest, state)
			}
			newest = max(newest, step)
		}
		found, err := commit.List(t.Context(), r.Dir, "/run", func(string) bool { return true })
		if err != nil || len(found) != 1 || found[0].Stamp.Time != int64(newest) {
			rt.Fatalf("found %+v, %v", found, err)
		}
	})
}

func TestAFileThatTheJobSawIsReplacedWhateverTheClocksSay(t *testing.T) {
	r := newRun(t)
	version := func() string {
		o, err := r.Open(t.Context(), "/run/a.pt")
		testkit.Must(t, err)
		return o.Info().Version()
	}
	r.deliver(newSave(100, 0, "a.pt"))
	slowClock := newSave(5, 1, "a.pt")
	slowClock.Replaces = version()
	if state := r.deliver(slowClock).State; state != commit.Committed {
		t.Errorf("over a save from a faster clock: %s", state)
	}

	r.put("a.pt", []byte("torch.save, before"))
	s := newSave(200, 0, "a.pt")
	s.Replaces = version()
	r.put("a.pt", []byte("torch.save, after"))
	if state := r.deliver(s).State; state != commit.Superseded {
		t.Errorf("over a file written since: %s", state)
	}
	s.Replaces = version()
	if state := r.deliver(s).State; state != commit.Committed {
		t.Errorf("over a file written before: %s", state)
	}
}

func TestRetentionDeletesOnlyItsOwnSeries(t *testing.T) {
	r := newRun(t)
	keep := func(step, rank int, name, series string) {
		s := newSave(step, rank, name)
		s.Keep, s.Series = 2, series
		r.deliver(s)
	}
	r.put("step-0.pt", checkpointtest.Blank([]byte("by torch.save")))
	r.deliver(newSave(1, 0, "step-1.pt")) // a milestone, saved without keep
	keep(2, 0, "step-2.pt", "")
	copied, err := store.ReadFile(t.Context(), r.Dir, "/run/step-2.pt", 1<<20)
	testkit.Must(t, err)
	r.put("step-22.pt", copied)
	keep(3, 0, "optimizer-3.pt", "")
	keep(3, 1, "step-3.pt", "")
	for step, name := range []string{"ant", "bee", "cat"} {
		keep(4+step, 0, name, "animals")
	}
	for step := 9; step <= 11; step++ {
		keep(step, 0, fmt.Sprintf("step-%d.pt", step), "")
	}
	r.holds("/run", "bee", "cat", "optimizer-3.pt", "step-0.pt", "step-1.pt", "step-10.pt", "step-11.pt", "step-22.pt", "step-3.pt")
}

func TestRetentionCountsOnlyCommittedShards(t *testing.T) {
	r := newRun(t)
	for _, s := range shards(1, "step-1", 3) {
		r.deliver(s)
	}
	r.put("step-1/notes.txt", []byte("mine"))
	next := shards(2, "step-2", 3)
	r.deliver(next[0])
	if got := r.deliver(next[2]); got.State != commit.Waiting || !strings.Contains(got.Note, "2 of 3 ranks' parts are in; missing [1]") {
		t.Errorf("two parts of three: %+v", got)
	}
	r.holds("/run/step-1", ".metadata", "__0_gf-1.distcp", "__1_gf-1.distcp", "__2_gf-1.distcp", "notes.txt")

	r.deliver(next[1])
	if got, err := commit.Resume(t.Context(), r.Dir, next[2], false); got.State != commit.Committed {
		t.Errorf("a waiting rank learns %+v, %v", got, err)
	}
	r.holds("/run/step-1", "notes.txt")
	r.holds("/run/step-2", ".metadata", "__0_gf-2.distcp", "__1_gf-2.distcp", "__2_gf-2.distcp")
}

func TestPartsOfDifferentAttemptsNeverMix(t *testing.T) {
	r := newRun(t)
	dead, live := shards(1, "last", 2), shards(2, "last", 2)
	r.deliver(dead[0])
	if got := r.deliver(live[1]); got.State != commit.Waiting {
		t.Fatalf("committed with a dead run's part: %+v", got)
	}
	r.deliver(live[0])
	r.holds("/run/last", ".metadata", "__0_gf-2.distcp", "__1_gf-2.distcp")
	if got, err := commit.Resume(t.Context(), r.Dir, dead[0], true); got.State != commit.Superseded {
		t.Errorf("the dead run's part is %+v, %v", got, err)
	}
}

func TestSaveRecords(t *testing.T) {
	data, err := os.ReadFile("../testdata/v1.save")
	testkit.Must(t, err)
	s, err := commit.ParseSave(data)
	if err != nil || s.Path != "/checkpoints/step-7.pt" || s.Keep != 3 || s.Mode != 0o644 || s.Rate != 2e8 || s.S3.Region != "eu-west-1" {
		t.Fatalf("the version 1 record reads as %+v, %v", s, err)
	}
	for old, replacement := range map[string]string{
		`"version": 1`: `"version": 2`, `"/checkpoints`: `"checkpoints`, `"slot": "`: `"slot": "../`, `"keep": 3`: `"keep": -1`, "}": "",
	} {
		if _, err := commit.ParseSave([]byte(strings.Replace(string(data), old, replacement, 1))); err == nil {
			t.Errorf("a record with %s was accepted", replacement)
		}
	}
}

// stalling runs meanwhile just before the marker's Put.
type stalling struct {
	store.Dir
	meanwhile func()
}

func (s stalling) Put(ctx context.Context, name string, src *io.SectionReader, opts store.Options) error {
	if strings.HasSuffix(name, commit.ShardMarker) {
		s.meanwhile()
	}
	return s.Dir.Put(ctx, name, src, opts)
}

func TestASlowRankDoesNotReviveARetiredCheckpoint(t *testing.T) {
	r := newRun(t)
	old := shards(1, "step-1", 2)
	r.deliver(old[0])
	r.put("step-1/notes.txt", nil)
	slow := stalling{r.Dir, func() {
		_, err := commit.Resume(t.Context(), r.Dir, old[0], true)
		testkit.Must(t, err)
		r.deliver(shards(2, "step-2", 1)[0])
	}}
	_, err := commit.Deliver(t.Context(), slow, old[1], checkpointtest.Sealed(t, &old[1], "1").Reader(), store.Options{})
	testkit.Must(t, err)
	r.holds("/run/step-1", "notes.txt")
}
