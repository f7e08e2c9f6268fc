package diagnose

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// stalled is 100 s of one rank with 4 workers, which loses 40 s to one cause.
func stalled(cause recording.Cause, where string) recording.Part {
	blame := recording.Blame{Cause: cause, Where: where}
	w := recording.Window{Start: 1000, End: 1110, First: 1010, Last: 1110, Lost: recording.Shares{blame: 40}, HostWait: 50}
	*w.Rank(0) = recording.Rank{Batches: 1000, HostWait: 50, OnGPU: 50, Lost: recording.Shares{blame: 40}}
	*w.Loader("data") = recording.Loading{
		Batches: 1000, Fetches: 1000, Epochs: 1, Lost: recording.Shares{blame: 40}, Work: recording.Shares{blame: 400}, Opens: 10000, ReadBytes: 9e7,
	}
	return recording.Part{
		Header: recording.Header{Host: "a", Started: 1000}, Windows: []recording.Window{w},
		Facts: recording.Facts{
			ProbeLoaded: true, Cores: 16, GPUs: map[int]string{0: "H100"},
			Loaders: map[string]recording.Loader{"data": {Torch: true, Workers: 4, BatchSize: 10}},
			Mounts:  map[string]recording.Mount{"/data": {Type: "nfs4", Folder: "/data/it's"}},
		},
	}
}

func of(parts ...recording.Part) Result { return Diagnose(recording.Recording{Parts: parts}) }

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > 1e-6 {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func says(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q does not say %q", text, phrase)
		}
	}
}

func TestAFrozenJobIsNotToldToAddWorkers(t *testing.T) {
	part := stalled(recording.StorageRead, "/data")
	w := &part.Windows[0]
	w.Rank(0).Batches, w.Loader("data").Batches, w.Loader("data").Fetches = 0, 0, 0
	says(t, of(part).Answer, "no batch has arrived, while waiting on /data. Next: check that /data still answers.")
}

func TestFromOutsideADeadNFSServerIsToldFromASlowOne(t *testing.T) {
	for calls, want := range map[float64]string{0: "Next: check that /data still answers.", 0.1: "Next: pack the files"} {
		part := stalled(recording.StorageMetadata, "/data")
		part.Facts.Estimated = true
		w := &part.Windows[0]
		w.Lost = recording.Shares{{Cause: recording.StorageMetadata, Where: "/data"}: 95}
		w.Metrics.Add(recording.JobRunning, "", 0, 100)
		for metric, rate := range map[recording.Metric]float64{recording.MountReads: 0, recording.MountWrite: 0, recording.MountLookups: calls} {
			w.Metrics.Add(metric, "/data", rate, 100)
		}
		r := of(part)
		if says(t, r.Answer, want); (r.Speedup == 0) != (calls == 0) {
			t.Errorf("with %v calls a second, a gain of %v", calls, r.Speedup)
		}
	}
}

func TestTheAnswerHasTheCauseTheGainAndTheNextStep(t *testing.T) {
	r := of(stalled(recording.StorageMetadata, "/data"))
	says(t, r.Answer, "GPUs idle 40% of the time: opening small files on /data (40 ms an open, 9 KB a file). With it fixed, expect about 1.7x. Next: pack")
	says(t, r.Causes[0].Change[0], `gpufeed pack '/data/it'\''s' `)
	says(t, r.GDS.Reason, "would not help")
	near(t, "idle GPU-hours", r.IdleGPUHoursPerDay, 9.6)
	near(t, "start-up", *r.StartupSeconds, 10)
}

func TestEveryCauseHasEvidenceAndAdvice(t *testing.T) {
	for _, cause := range recording.Causes() {
		if r := of(stalled(cause, "")); r.Verdict != string(cause) || len(r.Causes[0].Evidence) < 8 || len(r.Causes[0].Advice) < 20 || strings.Contains(r.Answer, "%!") {
			t.Errorf("%s: %+v", cause, r.Causes[0])
		}
	}
}

func TestWorkersAreAdvisedWithinTheCores(t *testing.T) {
	part := stalled(recording.Preprocessing, "") // 400 ms a batch, for steps of 60 ms
	says(t, of(part).Answer, "raise num_workers from 4 to 9")
	part.Facts.CPUQuota = 6
	says(t, of(part).Causes[0].Advice, "from 4 to 6", "ask for 10 cores")
}

func TestPreprocessingThatOnlyAnotherWaitExposesNeedsNoFixOfItsOwn(t *testing.T) {
	part, decoding := stalled(recording.StorageMetadata, "/data"), recording.Blame{Cause: recording.Preprocessing}
	w := &part.Windows[0]
	w.Lost[decoding], w.Loader("data").Lost[decoding] = 10, 10
	for work, advice := range map[float64]string{100: "Fix storage-metadata first", 300: "Raise num_workers from 4"} {
		w.Loader("data").Work[decoding] = work
		says(t, of(part).Causes[1].Advice, advice)
	}
}

func TestSavesThatAreInTheBackgroundAlreadyAreSpacedOut(t *testing.T) {
	part := stalled(recording.Checkpoint, "/data")
	part.Windows[0].Saves = []recording.Stall{{Lost: 4, Method: "gpufeed Trainer"}}
	for count, advice := range map[int]string{10: "make saves 16 times as far apart", 1: "measure a longer run"} {
		part.Windows[0].SaveCount = count
		says(t, of(part).Answer, advice)
	}
}

func TestASaveThatFellBackIsNotSaidToBeInTheBackground(t *testing.T) {
	for _, method := range []string{"gpufeed.save", "gpufeed Trainer"} {
		part := stalled(recording.Checkpoint, "/data")
		part.Windows[0].Saves = []recording.Stall{{Lost: 4, Method: method, Synchronous: "/dev/shm is too small"}}
		part.Windows[0].SaveCount = 10
		r := of(part)
		says(t, r.Answer, "Next: let gpufeed save in the background, which it cannot now: /dev/shm is too small.")
		says(t, r.Causes[0].Advice, "too small. Failing that, make saves 16 times as far apart.")
	}
}

func TestTheGainStopsAtTheNextLimit(t *testing.T) {
	part := stalled(recording.StorageRead, "/data")
	loading := part.Windows[0].Loaders["data"]
	read, decode := recording.Blame{Cause: recording.StorageRead}, recording.Blame{Cause: recording.Preprocessing}
	loading.Lost, part.Windows[0].Lost = recording.Shares{read: 24, decode: 16}, recording.Shares{read: 24, decode: 16}
	loading.Work = recording.Shares{read: 240, decode: 160}
	near(t, "the gain when decoding then hides", of(part).Speedup, 100.0/60)
	loading.Work = recording.Shares{read: 120, decode: 280}
	near(t, "the gain when decoding then takes 70 s", of(part).Speedup, 100.0/70)
	loading.Work = recording.Shares{read: 120, decode: 360}
	near(t, "the gain when it takes 90 s, a sixth of it ahead of time", of(part).Speedup, 100.0/75)
}

func TestGDSMightHelpOnlyWhereTheHostCopyIsTheLimit(t *testing.T) {
	for cause, want := range map[recording.Cause]bool{recording.HostToDevice: true, recording.StorageRead: false, recording.Preprocessing: false} {
		part := stalled(cause, "")
		part.Windows[0].Loaders["data"].ReadBytes = 4e11
		if gds := of(part).GDS; gds.MightHelp != want {
			t.Errorf("%s: %+v", cause, gds)
		}
	}
	slow := stalled(recording.HostToDevice, "")
	slow.Windows[0].Loaders["data"].ReadBytes = 6e10
	says(t, of(slow).GDS.Reason, "needs only 1 GB/s")
}

func TestGDSAdviceFollowsDoctorsVerdictOnEveryNode(t *testing.T) {
	node := func(outlook recording.GDS) recording.Part {
		part := stalled(recording.HostToDevice, "")
		part.Windows[0].Loaders["data"].ReadBytes = 4e11
		part.Facts.Mounts["/data"] = recording.Mount{GDS: outlook}
		return part
	}
	capable, blocked := node(recording.GDS{Expect: "direct", Route: "p2pdma"}), node(recording.GDS{Expect: "compat", Obstacle: "NFS runs over TCP"})
	says(t, of(capable).GDS.Reason, "might help", "/data can go direct, by p2pdma", "bypasses cuFile")
	says(t, of(node(recording.GDS{})).GDS.Reason, "might help", "ask gpufeed doctor /data")
	for _, r := range []Result{of(blocked, capable), of(capable, blocked)} {
		if says(t, r.GDS.Reason, "would not help as the host stands", "NFS runs over TCP"); r.GDS.MightHelp {
			t.Errorf("%+v", r.GDS)
		}
	}
}

func TestAnIdleGPUThatIsFedSaysSo(t *testing.T) {
	for phrase, util := range map[string]float64{"run nothing for another 60%": 0.4, "look busy": 1} {
		part := stalled(recording.Other, "")
		w := &part.Windows[0]
		w.Lost = nil
		w.Metrics.Add(recording.GPUUtil, "0", util, 100)
		w.Metrics.Add(recording.GPUSMActive, "0", 0.01, 100)
		says(t, of(part).Answer, "Data is not the problem", "queued GPU work hides it", phrase)
	}
}

func TestNodesLoseWhatTheSlowestLosesAtEachStep(t *testing.T) {
	node := func(host string, rank int, steps ...float64) recording.Part {
		part := stalled(recording.Network, "")
		w := &part.Windows[0]
		part.Host, w.Ranks = host, map[int]*recording.Rank{rank: w.Ranks[0]}
		for n, lost := range steps {
			w.Steps = append(w.Steps, recording.Step{Number: int64(n), Lost: lost})
		}
		return part
	}
	near(t, "the loss of nodes that stall together", *of(node("a", 0, 20, 20), node("b", 1, 20, 20)).LostRatio, 0.4)
	near(t, "the loss of nodes that take turns", *of(node("a", 0, 40, 0), node("b", 1, 0, 40)).LostRatio, 0.8)

	fed := node("a", 0, 1, 1)
	fed.Windows[0].Lost = recording.Shares{{Cause: recording.Other}: 2}
	fed.Windows[0].Ranks[0].Lost = fed.Windows[0].Lost
	says(t, of(fed, node("b", 1, 20, 20)).Answer, "idle 40%", "network", "mostly on rank 1 (b)")
}

func TestTimeBetweenAttemptsIsNotCounted(t *testing.T) {
	later := stalled(recording.Network, "")
	later.Started = 9000
	w := &later.Windows[0]
	w.Start, w.End, w.First, w.Last = 9000, 9110, 9010, 9110
	r := of(stalled(recording.Network, ""), later)
	near(t, "wall time", r.WallSeconds, 200)
	near(t, "the loss", *r.LostRatio, 0.4)
}

func TestWhatWasNotMeasuredIsAbsent(t *testing.T) {
	data, err := json.Marshal(of(recording.Part{}))
	if err != nil || !bytes.Contains(data, []byte(`"verdict":"unknown"`)) || bytes.Contains(data, []byte("lost_ratio")) {
		t.Errorf("%s, %v", data, err)
	}
}

// These recordings are of real jobs, as version 1 wrote them. They must never be regenerated.
func TestVersion1Recordings(t *testing.T) {
	files, _ := filepath.Glob("testdata/v1/*")
	if len(files) < 3 {
		t.Fatalf("found only %q", files)
	}
	for _, file := range files {
		rec, err := recording.Open(file)
		testkit.Must(t, err)
		want, _, _ := strings.Cut(filepath.Base(file), ".")
		if r := Diagnose(rec); r.Verdict != want || !r.Finished || r.Steps != 100 || r.StepSeconds == nil || len(r.WorstStalls) == 0 {
			t.Errorf("%s: %+v", file, r)
		}
	}
}

func FuzzDiagnose(f *testing.F) {
	seed, err := os.ReadFile("testdata/v1/checkpoint.gpufeed.jsonl")
	testkit.Must(f, err)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if part, err := recording.Read(bytes.NewReader(data)); err == nil {
			if r := of(part); r.Answer == "" || r.LostRatio != nil && (*r.LostRatio < 0 || *r.LostRatio > 1) {
				t.Fatalf("%+v", r)
			}
		}
	})
}

func TestASlowFirstStepHidesNoFetching(t *testing.T) {
	part := stalled(recording.Network, "")
	says(t, of(part).Answer, "raise num_workers from 4 to 9")
	part.Windows[0].Rank(0).WarmUp = 40
	says(t, of(part).Answer, "raise num_workers from 4 to 25")
}

func TestGPUCountersLeaveOutStartUpAndExit(t *testing.T) {
	part := stalled(recording.Network, "")
	part.Windows[0].Start = 1010
	part.Windows = append(part.Windows, recording.Window{Start: 710, End: 1010}, recording.Window{Start: 1110, End: 1210})
	for i, util := range []float64{0.6, 0, 0} {
		w := &part.Windows[i]
		w.Metrics.Add(recording.GPUUtil, "0", util, w.End-w.Start)
	}
	if g := of(part).GPU; *g.Util != 0.6 || len(g.Notes) > 0 {
		t.Errorf("GPU_UTIL is %v, with the notes %q", *g.Util, g.Notes)
	}
}

func TestHostCountersLeaveOutStartUpToo(t *testing.T) {
	part := stalled(recording.StorageRead, "/data")
	part.Windows[0].Start = 1010
	part.Windows = append(part.Windows, recording.Window{Start: 710, End: 1010})
	for i, busy := range []float64{0.95, 0} {
		w := &part.Windows[i]
		w.Metrics.Add(recording.MountBusy, "/data", busy, w.End-w.Start)
	}
	part.Windows[1].Metrics.Add(recording.PageCache, "", 7, 300)
	r := of(part)
	says(t, r.Causes[0].Evidence, "busy 95% of the time")
	near(t, "a counter that was never read during training", r.Host["memory.cache_bytes"], 7)
}

func TestASharedGPUGivesAnUpperBoundAndNoGain(t *testing.T) {
	part := stalled(recording.Network, "")
	part.Facts.Estimated = true
	part.Windows[0].Metrics.Add(recording.JobRunning, "", 0, 100)
	says(t, of(part).Answer, "expect about 1.7x")
	part.Facts.SharedGPU = true
	if r := of(part); r.Speedup != 0 || !strings.Contains(r.Answer, "upper bound") {
		t.Error(r.Answer)
	}
}

func TestGPUsAreCountedNotRanks(t *testing.T) {
	node := func(host string, ranks []int, gpus ...string) recording.Part {
		part := stalled(recording.StorageRead, "/data")
		part.Host, part.Facts.GPUs = host, map[int]string{}
		for _, rank := range ranks {
			part.Facts.GPUs[rank] = "H100"
		}
		for _, index := range gpus {
			part.Windows[0].Metrics.Add(recording.GPUUtil, index, 0.6, 100)
		}
		return part
	}
	for name, c := range map[string]struct {
		parts []recording.Part
		want  int
	}{
		"two ranks share one":     {[]recording.Part{node("a", []int{0, 1}, "0")}, 1},
		"two nodes, not PyTorch":  {[]recording.Part{node("a", nil, "0", "1"), node("b", nil, "0", "1")}, 4},
		"a node with no counters": {[]recording.Part{node("a", []int{0}, "0"), node("b", []int{1, 2})}, 3},
	} {
		if r := of(c.parts...); r.GPU.Count != c.want || math.Abs(r.IdleGPUHoursPerDay-9.6*float64(c.want)) > 1e-6 {
			t.Errorf("%s: %d GPUs, %.1f hours", name, r.GPU.Count, r.IdleGPUHoursPerDay)
		}
	}
}
