package view

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// A real run of a small mixed scenario, which was stopped once for 0.6 s.
const fixture = "testdata/version1.json"

func load(t *testing.T) *result.Result {
	r, err := result.Load(fixture)
	testkit.Must(t, err)
	return r
}

func wantText(t *testing.T, d report.Document, wanted ...string) {
	t.Helper()
	var out bytes.Buffer
	testkit.Must(t, report.WriteText(&out, d, report.Style{Width: 110}))
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}

func TestVersion1ResultIsShown(t *testing.T) {
	r := load(t)
	r.Summary = Summary(r)
	wantText(t, Document(r), "reads keep 21% of their bandwidth", "dataset waited up to 606 ms", "During checkpoint bursts", "Pauses over 500 ms", "fsync", "What saturated first")
}

func TestSavedTalliesAddUpAcrossNodes(t *testing.T) {
	one, both := load(t).Phases[0].Roles[0].Tally, load(t).Phases[0].Roles[0].Tally
	both.Merge(&one)
	both.Finish(both.Seconds)
	if both.BytesPerSecond != 2*one.BytesPerSecond || both.Latency.P95 != one.Latency.P95 || both.Histogram.Count() != uint64(2*one.Ops) {
		t.Errorf("one node: %v, %+v; two: %v, %+v", one.BytesPerSecond, one.Latency, both.BytesPerSecond, both.Latency)
	}
}

func TestCompare(t *testing.T) {
	before, after := load(t), load(t)
	c, _, err := Compare(before, after)
	if err != nil || len(c.Roles) != 3 || len(c.Caveats) > 0 || !strings.Contains(c.Summary, "No role's throughput changed") {
		t.Errorf("a result against itself: %+v, %v", c, err)
	}
	after.Phases[0].Roles[0].BytesPerSecond *= 3
	after.Phases[0].Roles[0].Workers = 9
	after.Phases[0].PageCache = &result.PageCache{Served: true}
	_, d, err := Compare(before, after)
	testkit.Must(t, err)
	wantText(t, d, "changed most for dataset in alone", "3x", "differs in workers: 2, then 9", "page cache served phase alone in only one")
	if _, _, err := Compare(before, &result.Result{}); err == nil {
		t.Error("results with nothing in common were compared")
	}
}

func TestLoadTellsResultsFromOtherThings(t *testing.T) {
	saved, err := os.ReadFile(fixture)
	testkit.Must(t, err)
	dir := testkit.Tree(t, map[string]string{
		"pasted": "\ufeff$ gpufeed bench --format json\r\n" + string(saved) + "$ ",
		"other":  `{"schema": 1, "verdict": "none"}`,
		"cut":    string(saved[:len(saved)/2]),
		"newer":  `{"schema": 2, "kind": "bench", "phases": {}}`,
	})
	for name, want := range map[string]string{"pasted": "", "other": "not a saved", ".": "not a saved", "cut": "cut short", "newer": "use a newer one"} {
		_, err := result.Load(dir + "/" + name)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) || errors.Is(err, result.ErrNotResult) != (want == "not a saved") {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

// Whatever loads can be shown and compared.
func FuzzDocument(f *testing.F) {
	saved, err := os.ReadFile(fixture)
	testkit.Must(f, err)
	var compact bytes.Buffer
	testkit.Must(f, json.Compact(&compact, saved))
	f.Add(compact.Bytes())
	f.Add([]byte(`{"schema":1,"kind":"bench","train":{},"job":{"loaded":{"mfu":1}},"phases":[{"steps":{}},{"name":"path-x","timeline_edges":[0,0],
		"roles":[{"operations":{"read":null},"cufile":{"read":{}},"inside_bursts":{},"timeline":{"ops":[1]}}]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := result.Decode(data)
		if err != nil {
			return
		}
		Summary(r)
		documents := []report.Document{Document(r)}
		if _, d, err := Compare(r, r); err == nil {
			documents = append(documents, d)
		}
		for _, d := range documents {
			if err := report.WriteText(io.Discard, d, report.Style{}); err != nil {
				t.Fatal(err)
			}
			_ = report.WriteHTML(io.Discard, d) // it may refuse absurd numbers, but not panic
		}
	})
}
