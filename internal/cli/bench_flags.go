package cli

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/bench"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/launch"
)

type benchFlags struct {
	bench.Options
	direct, buffered bool

	train scenario.Train
	like  string
	job   bench.Job

	format  *format
	ranks   *rankFlags
	outputs outputs
	print   bool
	export  string
}

func newBenchFlags(cmd *cobra.Command) *benchFlags {
	f, flags := &benchFlags{}, cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Dir, "dir", "", "a `folder` on the storage to measure")
	sizeFlag(cmd, &f.Size, "size", "the working set (built-in scenarios: up to 4 GiB)")
	durationFlag(cmd, &f.For, "for", "the length of each phase, or of a whole soak")
	flags.IntVar(&f.Workers, "workers", 0, "threads, shared out among the roles")
	choiceFlag(cmd, &f.Engine, "engine", "for roles that name none", engine.Kinds()...)
	flags.BoolVar(&f.direct, "direct", false, "insist on O_DIRECT, which is the default where it works")
	flags.BoolVar(&f.buffered, "buffered", false, "go through the page cache")
	flags.IntSliceVar(&f.GPUs, "gpu", nil, "the CUDA `ordinals` for the staged and cufile engines (default 0)")
	flags.BoolVar(&f.Verify, "verify", false, "check every block that is read, and read back what is written")
	flags.BoolVar(&f.Refill, "refill", false, "generate every byte of every write, even in deep queues")
	sizeFlag(cmd, &f.ServerCache, "server-cache", "the storage's own cache; the working set becomes twice this")
	flags.BoolVar(&f.Precondition, "precondition", false, "overwrite the working set twice first, to age flash")
	flags.IntVar(&f.StripeCount, "stripe-count", 0, "Lustre stripes for each file; -1 is every target")
	sizeFlag(cmd, &f.StripeSize, "stripe-size", "the Lustre stripe size")
	flags.BoolVar(&f.Keep, "keep", false, "leave the scratch folder behind")

	choiceFlag(cmd, &f.train.Preset, "preset", "train: the workload", scenario.Presets()...)
	flags.StringVar(&f.like, "like", "", "train: take the workload from a `recording` of gpufeed run")
	flags.IntVar(&f.train.GPUs, "gpus", 0, "train: try this many GPUs instead of searching")
	flags.IntVar(&f.train.MaxGPUs, "max-gpus", 0, "train: where the search stops (default 64)")
	ratioFlag(cmd, &f.train.Target, "target", "train: the utilisation that counts as fed (default: the preset's)")
	choiceFlag(cmd, &f.train.Model, "checkpoint", "train: the model that is saved", scenario.Models()...)
	durationFlag(cmd, &f.train.CheckpointEvery, "checkpoint-every", "train: the time between saves (default 30m)")
	ratioFlag(cmd, &f.train.Scale, "scale", "train: shrink each step's bytes and time to this share (default: to fit --for)")

	flags.Float64Var(&f.job.FLOPs, "flops-per-step", 0, "with CMD: one GPU's work on one batch, such as 3.2e14, for absolute MFU")
	flags.Float64Var(&f.job.PeakFLOPS, "peak-flops", 0, "with CMD: one GPU's peak a second (default: dense BF16, for known models)")

	f.ranks = newRankFlags(cmd)
	f.format = formatFlag(cmd, asHTML)
	f.outputs.flag(cmd)
	flags.BoolVar(&f.print, "print", false, "print the scenario instead of running it")
	choiceFlag(cmd, &f.export, "export", "print the scenario as another tool's job", "fio")
	for _, pair := range [][]string{{"direct", "buffered"}, {"preset", "like"}, {"gpus", "max-gpus"}, {"print", "export"}} {
		cmd.MarkFlagsMutuallyExclusive(pair...)
	}
	return f
}

// apply checks the flags against each other and the scenario, and carries them into it.
func (f *benchFlags) apply(cmd *cobra.Command, sc *scenario.Scenario) error {
	given := cmd.Flags().Changed
	for name, v := range map[string]float64{
		"size": float64(f.Size), "for": float64(f.For), "workers": float64(f.Workers), "gpus": float64(f.train.GPUs),
		"max-gpus": float64(f.train.MaxGPUs), "target": f.train.Target, "scale": f.train.Scale, "checkpoint-every": float64(f.train.CheckpointEvery),
		"flops-per-step": f.job.FLOPs, "peak-flops": f.job.PeakFLOPS,
	} {
		if given(name) && (!(v > 0) || v > 1e30) {
			return usageError("--%s must be a number above 0", name)
		}
	}
	if f.direct || f.buffered {
		f.Direct = &f.direct
	}
	if f.job.Args == nil && (given("flops-per-step") || given("peak-flops")) {
		return usageError("--flops-per-step and --peak-flops are for a training command after --")
	} else if f.job.Args != nil {
		if advice := launch.OutOfReach("bench mixed --dir DIR", f.job.Args); advice != "" {
			return usageError("%s", advice)
		}
	}
	trainFlags := []string{"preset", "like", "gpus", "max-gpus", "target", "checkpoint", "checkpoint-every", "scale"}
	if i := slices.IndexFunc(trainFlags, given); i >= 0 && sc.Train == nil {
		return usageError("--%s is for the train scenario, and this is %s", trainFlags[i], sc.Name)
	}
	if sc.Train == nil {
		return nil
	}
	if given("workers") {
		return usageError("train has the workers that its GPUs need; use --gpus")
	}
	if f.like != "" {
		if err := bench.Like(sc, f.like); err != nil {
			return err
		}
	}
	sc.Train.Override(f.train)
	return nil
}
