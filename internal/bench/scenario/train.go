package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// Demand is what one accelerator asks of storage.
type Demand struct {
	Compute        time.Duration // for one step
	Preprocess     time.Duration // a reader's time on one batch, besides reading it
	Overhead       time.Duration // that each step loses whatever the storage does
	Batch          int           // samples in a step
	SampleSize     int64
	SamplesPerFile int
	ReadSize       int64 // of each read call; 0 chooses
	Readers        int   // each loads whole batches, like a DataLoader worker
	Prefetch       int   // batches that each reader may be ahead
	// Inline has the training loop load each batch itself, so nothing overlaps.
	Inline bool
	Target float64 // the utilisation that counts as fed

	CheckpointSize  int64
	CheckpointEvery time.Duration // of compute
}

// Train describes emulated training. Fields left zero come from the preset.
type Train struct {
	Preset string
	Model  string // whose checkpoints are written, or "none"
	Demand
	GPUs    int // 0 searches, up to MaxGPUs
	MaxGPUs int
	Scale   float64 // shrinks a step's bytes and time alike; 0 chooses
}

// The workload parameters that MLCommons publishes for MLPerf Storage.
func presets() map[string]Demand {
	const us, ms = time.Microsecond, time.Millisecond
	return map[string]Demand{
		"unet3d-h100":    {SampleSize: 146_600_628, SamplesPerFile: 1, Batch: 7, Compute: 323 * ms, Readers: 4, Target: 0.9},
		"unet3d-b200":    {SampleSize: 146_600_628, SamplesPerFile: 1, Batch: 7, Compute: 162 * ms, Readers: 4, Target: 0.9},
		"resnet50-h100":  {SampleSize: 114_660, SamplesPerFile: 1251, Batch: 400, Compute: 224 * ms, Readers: 8, Target: 0.9},
		"cosmoflow-h100": {SampleSize: 2_828_486, SamplesPerFile: 1, Batch: 1, Compute: 3500 * us, Readers: 4, Target: 0.7},
		"retinanet-b200": {SampleSize: 322_957, SamplesPerFile: 1, Batch: 24, Compute: 47550 * us, Readers: 8, Target: 0.85},
		"flux-b200":      {SampleSize: 2_164_832, SamplesPerFile: 288, Batch: 48, Compute: 1350 * ms, Readers: 8, Target: 0.9},
	}
}

// models gives one rank's part of each Llama 3 checkpoint.
func models() map[string]int64 {
	const gib = 1 << 30
	return map[string]int64{
		"none":        0,
		"llama3-8b":   105 * gib / 8,
		"llama3-70b":  912 * gib / 64,
		"llama3-405b": 529 * 1024 * gib / 100 / 512,
		"llama3-1t":   18 * 1024 * gib / 1024,
	}
}

// Presets lists the training workloads.
func Presets() []string { return slices.Sorted(maps.Keys(presets())) }

// Models lists the checkpoint sizes.
func Models() []string { return slices.Sorted(maps.Keys(models())) }

// Override takes the choices that a command line can make, where they are set.
func (t *Train) Override(o Train) {
	t.Preset, t.Target, t.Scale = cmp.Or(o.Preset, t.Preset), cmp.Or(o.Target, t.Target), cmp.Or(o.Scale, t.Scale)
	t.GPUs, t.CheckpointEvery = cmp.Or(o.GPUs, t.GPUs), cmp.Or(o.CheckpointEvery, t.CheckpointEvery)
	if o.MaxGPUs > 0 {
		t.GPUs, t.MaxGPUs = 0, o.MaxGPUs
	}
	if o.Model != "" {
		t.Model, t.CheckpointSize = o.Model, 0
	}
}

// Complete fills in what the preset, the model and the defaults supply.
func (t Train) Complete() (Train, error) {
	p := presets()[t.Preset]
	t.Compute, t.Batch = cmp.Or(t.Compute, p.Compute), cmp.Or(t.Batch, p.Batch, 1)
	t.SampleSize, t.SamplesPerFile = cmp.Or(t.SampleSize, p.SampleSize), cmp.Or(t.SamplesPerFile, p.SamplesPerFile, 1)
	t.Readers, t.Prefetch = cmp.Or(t.Readers, p.Readers, 4), cmp.Or(t.Prefetch, 2)
	t.Target = cmp.Or(t.Target, p.Target, 0.9)
	t.MaxGPUs = cmp.Or(t.MaxGPUs, min(64, maxWorkers/(t.Readers+1)))
	t.CheckpointSize = cmp.Or(t.CheckpointSize, models()[t.Model])
	t.CheckpointEvery = cmp.Or(t.CheckpointEvery, 30*time.Minute)
	switch {
	case t.Compute == 0 || t.SampleSize == 0:
		return t, errors.New("train needs a preset, or compute and sample_size")
	case t.GPUs < 0 || t.MaxGPUs < 1 || max(t.GPUs, t.MaxGPUs) > maxWorkers/(t.Readers+1):
		return t, fmt.Errorf("with %d readers each, one node emulates from 1 to %d GPUs", t.Readers, maxWorkers/(t.Readers+1))
	case float64(t.SampleSize)*float64(max(t.Batch, t.SamplesPerFile)) > 1<<40 || t.Prefetch > 1024:
		return t, errors.New("a batch or a file is above the limit of 1 TiB, or prefetch above 1,024")
	}
	return t, nil
}

// BytesPerSecond is the read rate that keeps one accelerator busy.
func (d Demand) BytesPerSecond() float64 {
	return float64(d.SampleSize) * float64(d.Batch) / d.Compute.Seconds()
}

// Steps is a training loop, as one phase runs it.
type Steps struct {
	GPUs, Readers, Prefetch int
	Inline                  bool
	Saves                   bool // whether the phase's second role writes its checkpoints
	Compute, Preprocess     time.Duration
	Overhead                time.Duration
	Reads                   float64 // operations of the dataset role in a batch
	// Cycle is the steps after which the pattern repeats: every reader has
	// delivered, and a checkpoint, if there is one, has been written.
	Cycle int
}

// Shrunk returns the demand with a step's bytes and time cut alike, so that it
// asks for the same bandwidth. Samples keep their size until a batch is one sample.
func (t Train) Shrunk(duration time.Duration, size int64) Demand {
	d, scale := t.Demand, t.Scale
	if scale == 0 {
		// Enough rounds of the readers to average over, and room for a few files.
		scale = max(duration.Seconds()/(24*float64(d.Readers)*d.Compute.Seconds()), 1/float64(d.Batch))
		if d.SampleSize > size/4 {
			scale = float64(size) / 4 / float64(d.SampleSize) / float64(d.Batch)
		}
	}
	// Below this a step would measure the timer.
	const shortest = 2 * time.Millisecond
	samples := min(max(scale, shortest.Seconds()/d.Compute.Seconds()), 1) * float64(d.Batch)
	if samples > 0.99 {
		samples = math.Round(samples)
	} else {
		d.SampleSize = max(int64(samples*float64(d.SampleSize)), 1)
	}
	scale = samples / float64(d.Batch)
	d.Batch = max(int(samples), 1)
	d.Compute = time.Duration(scale * float64(d.Compute))
	d.Preprocess = time.Duration(scale * float64(d.Preprocess))
	d.Overhead = time.Duration(scale * float64(d.Overhead))
	return d
}

// Phase is one trial of a completed Train with this many accelerators. A
// checkpoint that would come too seldom is made smaller and more frequent in
// proportion, which keeps the share of time that it takes.
func (t Train) Phase(gpus int, duration time.Duration, size int64) Phase {
	d := t.Shrunk(duration, size)
	steps := &Steps{
		GPUs: gpus, Readers: d.Readers, Prefetch: d.Prefetch, Inline: d.Inline,
		Compute: d.Compute, Preprocess: d.Preprocess, Overhead: d.Overhead, Reads: float64(d.Batch), Cycle: d.Readers,
	}
	dataset := Role{Kind: Dataset, Workers: gpus * d.Readers, Block: d.ReadSize, Depth: 1}
	if d.SamplesPerFile == 1 {
		dataset.WholeFiles, dataset.FileSize = true, d.SampleSize
		dataset.Files = int(min(max(size/d.SampleSize, 1), 200_000))
		if dataset.Files < dataset.Workers {
			dataset.Sharing = Shared
		}
	} else {
		// The files suit the largest trial, so that every trial uses the same ones.
		most := cmp.Or(t.GPUs, t.MaxGPUs) * d.Readers
		dataset.Access, dataset.Block = Sequential, cmp.Or(d.ReadSize, 256<<10)
		dataset.Files = int(min(max(size/(d.SampleSize*int64(d.SamplesPerFile)), 1), 16))
		dataset.FileSize = roundUp(max(size, int64(most)*dataset.Block)/int64(dataset.Files), dataset.Block)
		steps.Reads *= float64(d.SampleSize) / float64(dataset.Block)
	}
	p := Phase{Name: fmt.Sprintf("gpus-%d", gpus), For: duration, Steps: steps, Roles: []Role{dataset}}
	if d.CheckpointSize > 0 {
		round := d.Compute * time.Duration(d.Readers)
		rounds := max((min(d.CheckpointEvery, duration/3)+round/2)/round, 1)
		steps.Saves, steps.Cycle = true, steps.Cycle*int(rounds)
		every := round * rounds
		each := roundUp(int64(float64(d.CheckpointSize)*every.Seconds()/d.CheckpointEvery.Seconds())+1, page)
		p.Roles = append(p.Roles, Role{Kind: Checkpoint, Workers: gpus, FileSize: each, Every: every})
	}
	return p
}
