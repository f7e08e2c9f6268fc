package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/bench"
	"github.com/gpufeed/gpufeed/internal/bench/jobfile"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/durable"
)

func benchCommands() []*cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench [SCENARIO] --dir DIR [-- CMD...]",
		Short: "Measure storage under the real mix of reads, checkpoints and metadata",
		Long: `Measure the storage under DIR. gpufeed works in a scratch folder of its own
there, touches nothing else, and removes it afterwards.

SCENARIO is a YAML file, a fio job, a gdsio config, or one of:

  mixed      do dataset reads hold up under checkpoint bursts? (the default)
  baseline   sequential and random limits, and each data path side by side
  train      how many GPUs does this storage feed?
  evaluate   does paced batch evaluation stay within its latency bound?

With "mixed -- CMD", your training job runs twice, quiet and then under
checkpoint load, to show the throughput that it retains.

The exit code is 3 if --verify found wrong data, or a role in your scenario
missed its p99 bound.`,
		Example: `  gpufeed bench --dir /mnt/data
  gpufeed bench baseline --dir /mnt/data --size 100GiB -o before.json -o before.html
  gpufeed bench train --dir /mnt/data --preset unet3d-h100 --checkpoint llama3-70b
  gpufeed bench train --dir /mnt/data --like my-recording
  gpufeed bench mixed --dir /mnt/data -- python train.py --steps 500
  gpufeed bench mixed --print > mine.yaml
  gpufeed bench supplier.fio --dir /mnt/data`,
		ValidArgsFunction: cobra.FixedCompletions(scenario.Builtins(), cobra.ShellCompDirectiveDefault),
	}
	flags := newBenchFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if dash := cmd.ArgsLenAtDash(); dash >= 0 {
			if args, flags.job.Args = args[:dash], args[dash:]; len(flags.job.Args) == 0 {
				return usageError("name the training command after --")
			}
		}
		if err := arguments(0, 1, "one scenario (a command goes after --)")(cmd, args); err != nil {
			return err
		}
		name := cmp.Or(strings.Join(args, ""), "mixed")
		err := flags.run(cmd, name)
		if errors.Is(err, jobfile.ErrUnknown) || errors.Is(err, bench.ErrNoDir) {
			return usageError("%v", err)
		}
		return err
	}
	return []*cobra.Command{cmd}
}

func (f *benchFlags) run(cmd *cobra.Command, name string) error {
	if f.print {
		source, _, err := jobfile.Source(name)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(source)
		}
		return err
	}
	sc, err := jobfile.Open(name)
	if err == nil {
		err = f.apply(cmd, &sc)
	}
	if err != nil {
		return err
	}
	if f.export != "" {
		exported, err := bench.ExportFio(sc, f.Overrides)
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), exported)
		}
		return err
	}
	for _, path := range f.outputs {
		if err := replaceable(path, name); err != nil {
			return err
		}
	}
	return f.measure(cmd, sc)
}

// replaceable checks that saving a result at path would destroy neither a device nor the scenario.
func replaceable(path, scenario string) error {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		if source, err := os.Stat(scenario); !info.Mode().IsRegular() || err == nil && os.SameFile(info, source) {
			return usageError("the result would replace %s; save it under another name", path)
		}
	}
	return writable(path)
}

func (f *benchFlags) measure(cmd *cobra.Command, sc scenario.Scenario) (err error) {
	ctx, stop := untilSignal(cmd)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a closed pipe must not stop the cleaning up
	bar := newProgress(cmd)
	defer bar.clear()
	var shown error
	f.Progress, f.Deliver = bar.show, func(r *result.Result) {
		bar.clear()
		shown = f.show(cmd, r)
	}
	f.job.Announce = func(what string) {
		bar.clear()
		warn(cmd, "%s", what)
	}

	var r *result.Result
	if f.job.Args == nil {
		r, err = bench.Run(ctx, sc, f.Options)
	} else {
		r, err = bench.RunJob(ctx, sc, f.Options, f.job)
	}
	if r != nil && shown == nil && len(r.FailedChecks) > 0 && (err == nil || slices.Contains(r.FailedChecks, err.Error())) {
		return checkFailed("%s", strings.Join(r.FailedChecks, "\n"))
	}
	return errors.Join(err, shown)
}

// show saves the result before printing it, so that a closed pipe loses nothing.
func (f *benchFlags) show(cmd *cobra.Command, r *result.Result) (failure error) {
	document := view.Document(r)
	for _, path := range f.outputs {
		as := asJSON
		switch strings.ToLower(filepath.Ext(path)) {
		case ".html", ".htm":
			as = asHTML
		case ".txt":
			as = asText
		}
		if err := durable.Write(path, 0o644, func(w io.Writer) error { return as.write(w, r, document) }); err != nil {
			failure = errors.Join(failure, fmt.Errorf("save %s: %w", path, err))
		}
	}
	return errors.Join(failure, f.format.write(cmd.OutOrStdout(), r, document))
}
