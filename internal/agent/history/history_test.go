package history_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

const (
	midnight = 1_800_000_000
	step     = 10 // seconds a window
)

func at(minute float64) time.Time { return recording.Time(midnight + 60*minute) }

// entry is the i-th window of a job that loses a share of its time to reading, and writes at some rate.
func entry(uid int, workload string, i int, share, writes float64) history.Entry {
	start := float64(midnight + step*i)
	w := &recording.Window{Start: start, End: start + step, First: start, Last: start + step, HostWait: share * step}
	w.Lost.Add(recording.Blame{Cause: recording.StorageRead, Where: "/data"}, share*step)
	w.Metrics.Add(recording.JobRunning, "", 0, step)
	w.Metrics.Add(recording.JobWrite, "", writes, step)
	return history.Entry{Labels: history.Labels{UID: uid, Workload: workload}, Source: workload, Facts: recording.Facts{Estimated: true}, Window: w}
}

func open(t *testing.T) *history.Store {
	store, err := history.Open(t.TempDir(), history.MinSize)
	testkit.Must(t, err)
	return store
}

func everyone(int) bool { return true }

func load(dir string, allowed func(uid int) bool) ([]history.Job, error) {
	var stream bytes.Buffer
	if err := history.Export(&stream, dir, time.Time{}, allowed); err != nil {
		return nil, err
	}
	return history.Import(&stream)
}

func mustLoad(t *testing.T, dir string, allowed func(uid int) bool) []history.Job {
	t.Helper()
	jobs, err := load(dir, allowed)
	testkit.Must(t, err)
	return jobs
}

// night is a job of ten hours whose sampled loss is noisy.
func night(share func(minute float64) float64) []history.Job {
	random, part := rand.New(rand.NewPCG(1, 2)), recording.Part{Facts: recording.Facts{Estimated: true}}
	for i := range 10 * 3600 / step {
		hits, p := 0, share(float64(i*step)/60)
		for range 100 {
			if random.Float64() < p {
				hits++
			}
		}
		part.Windows = append(part.Windows, *entry(0, "", i, float64(hits)/100, 0).Window)
	}
	return []history.Job{{Recording: recording.Recording{Parts: []recording.Part{part}}}}
}

func TestTheDipIsWhatStandsOutFromTheJobsUsualLoss(t *testing.T) {
	for name, c := range map[string]struct{ usual, during, from, to float64 }{
		"a healthy job's dip":         {0.01, 0.6, 300, 320},
		"a healthy job's shallow dip": {0, 0.1, 300, 320},
		"a slow job's dip":            {0.2, 0.8, 300, 320},
		"a steady stall":              {0.5, 0.5, 0, 600},
		"no stall":                    {0.02, 0.02, 0, 0},
	} {
		jobs := night(func(minute float64) float64 {
			if minute >= 300 && minute < 320 {
				return c.during
			}
			return c.usual
		})
		r := history.Explain(jobs, at(0), at(600), "")
		if dip := r.Jobs[0].Dip; c.to == 0 && (dip != nil || r.Verdict != "none") ||
			c.to > 0 && (dip == nil || dip.From.Sub(at(c.from)).Abs() > time.Minute || dip.To.Sub(at(c.to)).Abs() > time.Minute) {
			t.Errorf("%s: %s", name, r.Answer)
		}
		if earlier := history.Explain(jobs, at(0), at(290), ""); c.usual < 0.05 && earlier.Verdict != "none" {
			t.Errorf("%s, before it: %s", name, earlier.Answer)
		}
	}
}

func TestTheHistoryNamesTheWriterAndShowsUsersOnlyTheirOwn(t *testing.T) {
	store := open(t)
	for i := range 30 {
		share, writes := 0.0, 1e3
		if i >= 12 && i < 18 {
			share, writes = 0.7, 2e9
		}
		testkit.Must(t, store.Append([]history.Entry{entry(7, "victim", i, share, 0), entry(8, "../culprit", i, 0, writes)}))
	}
	all := history.Explain(mustLoad(t, store.Dir(), everyone), at(0), at(5), "victim")
	if dip := all.Jobs[0].Dip; len(all.Jobs) != 1 || !dip.From.Equal(at(2)) || !dip.To.Equal(at(3)) || !strings.Contains(all.Answer, "../culprit wrote 2 GB/s") {
		t.Errorf("got: %s", all.Answer)
	}
	own := mustLoad(t, store.Dir(), func(uid int) bool { return uid == 8 })
	if r := history.Explain(own, at(0), at(5), "victim"); len(own) != 1 || r.Verdict != "unknown" || !strings.Contains(r.Answer, "no job named victim") {
		t.Errorf("user 8 got %d jobs, and: %s", len(own), r.Answer)
	}
}

func TestTheOldestGoAtTheCapAndNothingElseDoes(t *testing.T) {
	store := open(t)
	foreign := filepath.Join(store.Dir(), "history", "notes.txt")
	testkit.Must(t, os.WriteFile(foreign, nil, 0o600))
	const windows = 500
	for i := range windows {
		testkit.Must(t, store.Append([]history.Entry{entry(7, "long", i, 0.1, 0), entry(7, fmt.Sprint("short", i), i, 0, 0)}))
	}
	var size int64
	testkit.Must(t, filepath.Walk(store.Dir(), func(_ string, info fs.FileInfo, err error) error {
		size += info.Size()
		return err
	}))
	kept := map[string]float64{}
	for _, job := range mustLoad(t, store.Dir(), everyone) {
		kept[job.Workload] = job.End()
	}
	if _, err := os.Stat(foreign); err != nil || size > history.MinSize || kept["short0"] > 0 || kept["long"] != midnight+step*windows {
		t.Errorf("%d bytes hold %v (%v)", size, kept, err)
	}
}

func fixture(t *testing.T) (dir, labels, part string) {
	dir = t.TempDir()
	testkit.Must(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	parts, _ := filepath.Glob(filepath.Join(dir, "history", "*", "*.jsonl"))
	return dir, filepath.Join(filepath.Dir(parts[0]), "job.json"), parts[0]
}

func edit(t *testing.T, path string, change func(string) string) {
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(path, []byte(change(string(data))), 0o600))
}

func explainFixture(t *testing.T, dir string) history.Report {
	return history.Explain(mustLoad(t, dir, everyone), time.Unix(0, 0), time.Unix(1<<32, 0), "")
}

func TestVersion1OpensWhole(t *testing.T) {
	r := explainFixture(t, "testdata/v1")
	if len(r.Jobs) != 2 || r.Verdict != "storage-metadata" || !strings.HasPrefix(r.Jobs[0].Workload, "when_ready.py@") ||
		r.Jobs[0].Dip.Writer != r.Jobs[1].Workload || r.Jobs[1].Verdict != "none" {
		t.Errorf("%d jobs: %s", len(r.Jobs), r.Answer)
	}
}

func TestALaterVersionIsRefused(t *testing.T) {
	for i := range 2 {
		dir, labels, part := fixture(t)
		edit(t, []string{labels, part}[i], func(s string) string { return strings.Replace(s, `"version":1`, `"version":99`, 1) })
		if _, err := load(dir, everyone); err == nil || !strings.Contains(err.Error(), "upgrade gpufeed") {
			t.Errorf("got %v", err)
		}
	}
}

func TestACrashCostsOnlyWhatWasBeingWritten(t *testing.T) {
	dir, labels, part := fixture(t)
	edit(t, part, func(s string) string { return s[:len(s)-20] })
	edit(t, labels, func(string) string { return "" })
	testkit.Must(t, os.WriteFile(filepath.Join(filepath.Dir(part), "empty.gpufeed.jsonl"), nil, 0o600))
	if r := explainFixture(t, dir); len(r.Jobs) != 2 || r.Verdict != "storage-metadata" {
		t.Errorf("%d jobs: %s", len(r.Jobs), r.Answer)
	}
}
