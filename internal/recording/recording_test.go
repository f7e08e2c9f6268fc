package recording

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const epoch = 1.7e9

// write records a window a second, each losing 0.25 s, with one long stall in the hundredth.
func write(t testing.TB, dir string, windows int) string {
	w, err := Create(dir, Header{Host: "node/1", Started: epoch})
	testkit.Must(t, err)
	for i := range windows {
		at := epoch + float64(i)
		window := Window{Start: at, End: at + 1, First: at, Last: at + 1, Stalls: []Stall{{At: at, Lost: 0.01}}}
		window.Lost.Add(Blame{StorageRead, "/my data"}, 0.25)
		window.Rank(0).Batches = 4
		window.StepTime.Record(250 * time.Millisecond)
		if i == 100 {
			window.Stalls[0].Lost = 9
		}
		testkit.Must(t, w.Append(&window, &Facts{Cores: i}))
	}
	testkit.Must(t, w.Close())
	return w.Path()
}

func TestRollingUpKeepsTotalsAndTheWorstStall(t *testing.T) {
	const windows = 6 * rollUpEvery
	dir := t.TempDir()
	write(t, dir, windows)
	rec, err := Open(dir)
	testkit.Must(t, err)
	part := rec.Parts[0]
	total := part.Total()
	if len(part.Windows) > windows/4 {
		t.Errorf("%d of %d windows remain", len(part.Windows), windows)
	}
	if total.Lost[Blame{StorageRead, "/my data"}] != windows/4 || total.Ranks[0].Batches != 4*windows || total.StepTime.Count() != windows || total.Last-total.First != windows {
		t.Errorf("totals changed: %+v", total)
	}
	if total.Stalls[0] != (Stall{At: epoch + 100, Lost: 9}) || part.Facts.Cores != windows-1 {
		t.Errorf("worst stall %+v, facts %+v", total.Stalls[0], part.Facts)
	}
	if whole, err := OpenLast(0, dir); err != nil || whole.Parts[0].Windows[0].StepTime.Count() != windows {
		t.Errorf("the histograms were not pooled: %v", err)
	}
	for _, age := range []float64{10, 1000, 3000} {
		since := rec.Between(rec.End()-age, math.Inf(1)).Parts[0].Total()
		if last, err := OpenLast(age, dir); err != nil || last.Parts[0].Total().Start != since.Start {
			t.Errorf("OpenLast(%v) differs from Between: %v", age, err)
		}
		if got := since.End - since.Start; got < age || got > age*(1+2*resolution) {
			t.Errorf("the last %v s came out as %v s", age, got)
		}
	}
}

func TestARecordingCutAnywhereKeepsItsWholeLines(t *testing.T) {
	data, err := os.ReadFile(write(t, t.TempDir(), 5))
	testkit.Must(t, err)
	rapid.Check(t, func(t *rapid.T) {
		cut := data[:rapid.IntRange(bytes.IndexByte(data, '\n'), len(data)).Draw(t, "length")]
		part, err := Read(bytes.NewReader(cut))
		whole := bytes.Count(cut[:bytes.LastIndexByte(cut, '\n')+1], []byte(`{"window"`))
		if err != nil || len(part.Windows) < whole || len(part.Facts.Gaps) > 0 {
			t.Fatalf("%d of %d windows, gaps %q, error %v", len(part.Windows), whole, part.Facts.Gaps, err)
		}
	})
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	data, err := os.ReadFile(write(t, t.TempDir(), 3))
	testkit.Must(t, err)
	clean := string(data)
	for name, c := range map[string]struct {
		text, problem string
		windows       int
	}{
		"BOM, CRLF and blank lines": {text: "\ufeff\r\n" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), windows: 3},
		"a damaged line":            {text: strings.Replace(clean, `{"window":{`, `{"window":[`, 1), windows: 2, problem: "1 damaged line"},
		"a later version":           {text: strings.Replace(clean, `"version":1`, `"version":99`, 1), problem: "upgrade gpufeed"},
		"something else":            {text: `{"schema": 1}`, problem: "not a gpufeed recording"},
	} {
		part, err := Read(strings.NewReader(c.text))
		said := strings.Join(part.Facts.Gaps, "")
		if err != nil {
			said = err.Error()
		}
		if len(part.Windows) != c.windows || !strings.Contains(said, c.problem) || c.problem == "" && said != "" {
			t.Errorf("%s: %d windows, and %q", name, len(part.Windows), said)
		}
	}
}

func TestOpenCountsAPartOnceAndNamesTheRunsBelow(t *testing.T) {
	runs := t.TempDir()
	path := write(t, filepath.Join(runs, "one"), 1)
	if rec, err := Open(path, filepath.Dir(path)); err != nil || len(rec.Parts) != 1 {
		t.Errorf("%d parts, %v", len(rec.Parts), err)
	}
	if _, err := Open(runs); err == nil || !strings.Contains(err.Error(), filepath.Dir(path)) {
		t.Errorf("got %v, want the run inside named", err)
	}
}
