package profile

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func closingTotals(t *testing.T, part recording.Part) recording.Recording {
	r := newRecorder([]string{t.TempDir()}, part.Header)
	for _, w := range part.Windows {
		var own recording.Window // the recorder may change what it is given
		own.Merge(&w)
		r.add(&own, part.Facts)
	}
	return r.close().Totals
}

// The GPU idles for 3 s before this job's first batch and 5 s after its last, and is 87% busy between.
func TestTheClosingReportIsThatOfTheRecording(t *testing.T) {
	rec, err := recording.Open(testkit.Repo("internal", "diagnose", "testdata", "h100", "trainer-fed.gpufeed.jsonl"))
	testkit.Must(t, err)
	want, got := diagnose.Diagnose(rec), diagnose.Diagnose(closingTotals(t, rec.Parts[0]))
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-6), cmpopts.IgnoreUnexported(diagnose.Finding{})); diff != "" || *got.GPU.Util < 0.85 {
		t.Errorf("GPU_UTIL is %.2f\n%s", *got.GPU.Util, diff)
	}
}

func TestALongRunIsHeldInAFewWindowsWithItsEndsApart(t *testing.T) {
	const second, idle, busy = 1.0, 0.0, 0.9
	var part recording.Part
	for i, util := range slices.Concat(slices.Repeat([]float64{idle}, 600), slices.Repeat([]float64{busy}, 900), slices.Repeat([]float64{idle}, 300)) {
		w := recording.Window{Start: float64(1000 + i), End: float64(1001 + i)}
		w.Metrics.Add(recording.GPUUtil, "0", util, second)
		if util == busy {
			w.First, w.Last, w.Rank(0).Batches, w.Loader("Images").Batches = w.Start, w.End, 10, 10
		}
		part.Windows = append(part.Windows, w)
	}
	totals := closingTotals(t, part)
	r := diagnose.Diagnose(totals)
	if held := len(totals.Parts[0].Windows); held > 40 || r.Steps != 9000 || *r.GPU.Util < busy-0.001 {
		t.Errorf("%d windows hold %d steps, at a GPU_UTIL of %.3f", held, r.Steps, *r.GPU.Util)
	}
}
