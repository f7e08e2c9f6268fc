package run_test

import (
	"math"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/browser"
)

func fixture(verdict string) string {
	return testkit.Repo("internal", "diagnose", "testdata", "v1", verdict+".gpufeed.jsonl")
}

func TestTheJSONKeepsItsNames(t *testing.T) {
	var r map[string]any
	testkit.Gpufeed(t, "report", fixture("checkpoint"), "--format", "JSON").Want(t, 0).JSON(t, &r)
	for _, name := range strings.Fields("schema steps wall_seconds host_wait_ratio lost_ratio verdict slowest_rank") {
		if r[name] == nil {
			t.Errorf("no %s", name)
		}
	}
	for _, name := range strings.Fields("cause lost_seconds evidence advice") {
		if r["causes"].([]any)[0].(map[string]any)[name] == nil {
			t.Errorf("no %s in a cause", name)
		}
	}
}

func TestChecksAndMistakesHaveTheirExitCodes(t *testing.T) {
	path := fixture("checkpoint")
	testkit.Gpufeed(t, "report", path, "--fail-above", "5%").Want(t, 3)
	testkit.Gpufeed(t, "report", path, "--fail-above", "95%").Want(t, 0)
	testkit.Gpufeed(t, "report", path, "--fail-above", "5").Want(t, 2)
	testkit.Gpufeed(t, "report", path, "--format", "xml").Want(t, 2)
	testkit.Gpufeed(t, "report", t.TempDir()).Want(t, 1)
}

func TestSinceTakesTheEndOfARecording(t *testing.T) {
	whole, end := reportOf(t, fixture("storage-metadata")), reportOf(t, fixture("storage-metadata"), "--since", "2s")
	if end.Verdict != whole.Verdict || end.Steps >= whole.Steps || end.WallSeconds > 3.1 || end.StartupSeconds != nil {
		t.Errorf("%d of %d batches in %v s: %s", end.Steps, whole.Steps, end.WallSeconds, end.Answer)
	}
}

func TestThePageShowsTheAnswerAndATimeline(t *testing.T) {
	page := browser.Open(t, testkit.Gpufeed(t, "report", fixture("checkpoint"), "--format", "html").Want(t, 0).Stdout)
	if got := page.Eval(`document.querySelector("h1").textContent`); got != reportOf(t, fixture("checkpoint")).Answer {
		t.Errorf("the heading is %q", got)
	}
	lanes := page.Eval(`[...document.querySelectorAll(".Timeline .legend > b")].map(b => b.textContent)`)
	saves := page.Eval(`[...document.querySelectorAll(".legend")].find(l => l.textContent == "Checkpoints").nextSibling.querySelectorAll("rect[y]").length`)
	if !strings.Contains(lanes, "Time lost,") || !strings.Contains(lanes, "Storage") || saves != "5" {
		t.Errorf("lanes %s, with %s checkpoints", lanes, saves)
	}
}

func TestTheTraceHasEachSaveAsASlice(t *testing.T) {
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			Dur      float64
		}
	}
	testkit.Gpufeed(t, "report", fixture("checkpoint"), "--format", "perfetto").Want(t, 0).JSON(t, &trace)
	var saving float64
	for _, e := range trace.TraceEvents {
		if e.Name == "checkpoint" && e.Ph == "X" {
			saving += e.Dur / 1e6
		}
	}
	if want := reportOf(t, fixture("checkpoint")).Causes[0].LostSeconds; math.Abs(saving-want) > 1e-3 {
		t.Errorf("the slices add up to %v s, want %v", saving, want)
	}
}

func TestCompareShowsTheGain(t *testing.T) {
	var c diagnose.Comparison
	before, after := fixture("storage-metadata"), fixture("checkpoint")
	testkit.Gpufeed(t, "compare", before, after, "--format", "json").Want(t, 0).JSON(t, &c)
	if want := c.Before.WallSeconds / c.After.WallSeconds; math.Abs(c.Speedup-want) > 1e-9 {
		t.Errorf("speed-up %v, want %v", c.Speedup, want)
	}
	if text := testkit.Gpufeed(t, "compare", before, after).Want(t, 0).Stdout; !strings.Contains(text, "Predicted") {
		t.Error(text)
	}
}
