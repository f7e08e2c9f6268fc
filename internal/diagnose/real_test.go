package diagnose

import (
	"math"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// recorded diagnoses a recording made on a GPU. Only its paths have been changed.
func recorded(t *testing.T, name string) Result {
	rec, err := recording.Open("testdata/" + name + ".gpufeed.jsonl")
	testkit.Must(t, err)
	return Diagnose(rec)
}

func gainsAsPredicted(t *testing.T, before, after Result) {
	t.Helper()
	if gain := after.BatchRate() / before.BatchRate(); math.Abs(before.Speedup/gain-1) > 0.05 {
		t.Errorf("predicted %.2fx, measured %.2fx", before.Speedup, gain)
	}
}

// Another job kept the tensor cores busy while this one started.
func TestARealPrefetcherThatKeepsUp(t *testing.T) {
	r := recorded(t, "h200/prefetcher")
	if r.Verdict != None || *r.HostWaitRatio < 0.9 || *r.GPU.Util < 0.95 || *r.GPU.TensorActive > 0 || strings.Contains(r.Answer, "run nothing") {
		t.Errorf("%s %+v", r.Answer, r.GPU)
	}
}

// With its data already on the GPU, the job ran 2.16 times as fast.
func TestRealPageableCopies(t *testing.T) {
	r := recorded(t, "h200/pageable")
	if says(t, r.Answer, "copying batches to the GPU", "pin_memory=True"); math.Abs(*r.LostRatio-(1-1/2.16)) > 0.03 {
		t.Error(r.Answer)
	}
}

func TestARealGainIsPredicted(t *testing.T) {
	before, after := recorded(t, "h200/four-workers"), recorded(t, "h200/nine-workers")
	says(t, before.Answer, "raise num_workers from 4 to 9")
	gainsAsPredicted(t, before, after)
}

func TestPackingRealImagesGainsWhatWasPredicted(t *testing.T) {
	before, after := recorded(t, "h100/fashion-loose"), recorded(t, "h100/fashion-packed")
	says(t, before.Answer, "GPUs idle 61% of the time: opening small files on /slow")
	gainsAsPredicted(t, before, after)
}

func TestARealJAXLoaderThatIsHidden(t *testing.T) {
	r := recorded(t, "h100/jax-hidden")
	if says(t, r.Answer, "queued GPU work hides it"); r.Verdict != None || !r.Bounded || !strings.Contains(r.GPU.Model, "H100") {
		t.Errorf("%s %+v", r.Answer, r.GPU)
	}
}

// The two share a GPU, and work for 30 ms a step. A batch takes one of them 1 ms, and the other 100 ms.
func TestARealStragglerGetsTheWorkersThatItNeeds(t *testing.T) {
	r := recorded(t, "h100/two-ranks")
	if says(t, r.Causes[0].Advice, "raise num_workers from 0 to 4"); r.GPU.Count != 1 {
		t.Errorf("%d GPUs", r.GPU.Count)
	}
}
