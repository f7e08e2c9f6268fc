package bench_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// trainingJob is a real PyTorch job over files of 50 KB, four to a batch.
func trainingJob(folder string, args ...string) []string {
	return append([]string{testkit.Python(), testkit.Repo("e2e", "bench", "jobs", "train.py"), folder}, args...)
}

func samples(t testing.TB) string {
	files := map[string]string{}
	for i := range 16 {
		files[fmt.Sprint(i)] = strings.Repeat("x", 50_000)
	}
	return testkit.Tree(t, files)
}

// Each read takes far longer than a step, so no machine could call this fed.
func TestSearchFindsThatSlowStorageFeedsNothing(t *testing.T) {
	var faults slowfs.Faults
	faults.Delay[slowfs.Read] = time.Second
	m, _ := mount(t, faults)
	scenario := file(t, "t.yaml", "train: {compute: 5ms, sample_size: 16KiB, batch: 1, readers: 1, target: 99%}")
	r := bench(t, scenario, m.Dir, "--size", "64KiB", "--for", "300ms")
	if fed := r.Train.GPUsFed; fed == nil || *fed != 0 || len(r.Phases) != 1 {
		t.Errorf("%d trials gave %+v", len(r.Phases), r.Train)
	}
	testkit.WantText(t, r.Summary, "cannot feed one GPU")
}

func TestPresetsCarryThePublishedDemand(t *testing.T) {
	r := bench(t, "train", t.TempDir(), "--preset", "unet3d-h100", "--checkpoint", "llama3-70b", "--gpus", "2", "--size", "8MiB", "--for", "300ms")
	if math.Round(r.Train.BytesPerSecond/1e7) != 318 || r.Train.CheckpointBytes != 912<<30/64 || r.Train.GPUs != 2 || r.Train.Scale >= 1 {
		t.Errorf("%+v", r.Train)
	}
	if roles := r.Phases[0].Roles; roles[0].Ranks != 8 || roles[1].Ranks != 2 {
		t.Errorf("%d readers and %d writers", roles[0].Ranks, roles[1].Ranks)
	}
}

func TestLikeTakesTheDemandFromARecording(t *testing.T) {
	recording := t.TempDir()
	job := trainingJob(samples(t), "--workers=0", "--steps=400", "--save="+t.TempDir()+"/saved", "--save-every=100")
	testkit.Gpufeed(t, append([]string{"run", "-o", recording, "--"}, job...)...).Want(t, 0)
	got := bench(t, "train", t.TempDir(), "--like", recording, "--for", "300ms").Train
	near := func(got, want int64) bool { return got >= want/2 && got <= want*2 }
	if got.GPUs != 1 || got.Readers != 1 || !near(got.BatchBytes, 200_000) || !near(got.CheckpointBytes, 1<<20) {
		t.Errorf("%+v", got)
	}
}

func TestARealJobRunsQuietAndThenUnderLoad(t *testing.T) {
	dir := t.TempDir()
	args := append([]string{"--size", "8MiB", "--flops-per-step", "2e12", "--peak-flops", "1e15", "--"}, trainingJob(samples(t), "--workers=0", "--steps=20")...)
	r := bench(t, "mixed", dir, args...)
	quiet, loaded := r.Job.Quiet, r.Job.Loaded
	if quiet.Steps != 20 || loaded.Steps != 20 || math.Abs(*r.Job.Retained-loaded.MFU/quiet.MFU) > 1e-9 || math.Abs(quiet.MFU-quiet.StepsPerSecond*2e-3) > 1e-9 {
		t.Errorf("quiet %+v, loaded %+v, retained %v", quiet, loaded, *r.Job.Retained)
	}
	if load := r.Phases[0].Roles; len(load) != 1 || load[0].Name != "checkpoint" {
		t.Errorf("the load was %+v", load)
	}
	testkit.WantText(t, r.Summary, "of its throughput, and so of its MFU, which goes from")
}
