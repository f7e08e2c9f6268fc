package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// Like makes a train scenario ask of storage what a recorded job did.
func Like(sc *scenario.Scenario, path string) error {
	rec, err := recording.Open(path)
	if err != nil {
		return err
	}
	if err := imitate(sc, rec); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// onStorage tells the time that the storage under test will decide from the
// time that the job would take on any storage.
func onStorage(c recording.Cause) bool {
	return c == recording.StorageRead || c == recording.StorageMetadata || c == recording.Network
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func imitate(sc *scenario.Scenario, rec recording.Recording) error {
	d := diagnose.Diagnose(rec)
	if d.LostRatio == nil || d.Steps < 2 || len(d.Loaders) == 0 {
		return errors.New("the recording has no timed steps to imitate; `gpufeed report` on it says why")
	}
	loader := d.Loaders[max(slices.IndexFunc(d.Loaders, func(l diagnose.Loader) bool { return l.Role == "training" }), 0)]
	if loader.BytesPerBatch < 1 {
		return errors.New("the job's loader made no read calls (it may map its files, or keep them in memory), so its demand is not known; " +
			"describe it in the file that `gpufeed bench train --print` prints")
	}
	steps, computing := float64(d.Steps-1), d.WallSeconds*(1-*d.LostRatio)
	t := scenario.Train{GPUs: max(len(d.Ranks)/max(len(d.Hosts), 1), 1)}
	t.Compute = max(seconds(computing/steps), time.Microsecond)
	t.Readers, t.Inline = max(loader.Workers, 1), loader.Workers == 0
	t.Preprocess = preprocessing(rec, loader.Name)
	describeReads(&t.Demand, loader)
	describeCheckpoints(&t, d, computing)

	var fixed float64
	for _, c := range d.Causes {
		switch c.Cause {
		case recording.WorkerStartup, recording.BatchHandoff, recording.HostToDevice:
			fixed += c.LostSeconds
		case recording.Checkpoint:
			if t.CheckpointSize == 0 {
				fixed += c.LostSeconds
			}
		}
	}
	t.Overhead = seconds(fixed / steps)

	// A working set larger than all that the job read would only take longer to lay out.
	read := loader.BytesPerBatch * float64(loader.Batches) * float64(t.GPUs)
	sc.Size = int64(max(min(read, scenario.DefaultSize), 16*float64(t.SampleSize)))
	sc.Name, sc.Train = d.Command, &t
	sc.Notes = append(sc.Notes, "The recording gives bytes and opens for each batch, not the order of reads. "+
		"Time that the job spends on anything but storage is replayed as sleep.")
	return nil
}

// preprocessing is the time that making a batch took apart from storage.
func preprocessing(rec recording.Recording, loader string) time.Duration {
	var total, fetches float64
	for _, part := range rec.Parts {
		if l := part.Total().Loaders[loader]; l != nil {
			fetches += float64(l.Fetches)
			for blame, s := range l.Work {
				if !onStorage(blame.Cause) {
					total += s
				}
			}
		}
	}
	return seconds(total / max(fetches, 1))
}

func describeReads(d *scenario.Demand, l diagnose.Loader) {
	if opens := math.Round(l.OpensPerBatch); opens >= 1 {
		d.Batch, d.SamplesPerFile = int(opens), 1
		d.SampleSize = max(int64(l.BytesPerBatch/opens), 1)
		return
	}
	// Files that stay open: a read for each sample.
	const page, largest, shard = 4 << 10, 4 << 20, 256 << 20
	d.Batch = cmp.Or(l.BatchSize, 1)
	d.SampleSize = max(int64(l.BytesPerBatch)/int64(d.Batch), 1)
	d.SamplesPerFile = int(max(shard/d.SampleSize, 2))
	d.ReadSize = min((d.SampleSize+page-1)/page*page, largest)
}

// describeCheckpoints takes the saves that stop training until they are written.
func describeCheckpoints(t *scenario.Train, d diagnose.Result, computing float64) {
	var bytes, saves float64
	savers := map[int]bool{}
	for _, save := range d.Checkpoints {
		if save.Bytes > 0 && !strings.Contains(save.Method, "async") && !strings.HasPrefix(save.Method, "gpufeed") {
			bytes, saves, savers[save.Rank] = bytes+float64(save.Bytes), saves+1, true
		}
	}
	if saves > 0 {
		// A long recording keeps only some saves, and counts them all.
		checkpoints := saves / float64(len(savers)) * max(float64(d.CheckpointCount)/float64(len(d.Checkpoints)), 1)
		t.CheckpointSize = max(int64(bytes/saves*float64(len(savers))/float64(len(d.Ranks))), 1)
		t.CheckpointEvery = max(seconds(computing/checkpoints), t.Compute)
	}
}
