// Package pack turns loose files and rows into formats that trainers already
// read, and verifies and unpacks the result.
package pack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/megatron"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
	"github.com/gpufeed/gpufeed/internal/text"
)

// DefaultWorkers hides the latency of a network filesystem and costs a local disk nothing.
const DefaultWorkers = 64

// Options describe a pack.
type Options struct {
	// Source is a folder, a file of rows, a list of files, or "-" for a list on Stdin.
	Source string
	Stdin  io.Reader
	Dir    string
	// From is the kind of source. If empty, names decide.
	From string
	// Root is where the paths of a list start.
	Root   string
	Filter source.Filter

	Layout   shard.Layout
	Grouping shard.Grouping
	NoLabels bool
	Megatron megatron.Options

	// Skip lists what cannot be read, where otherwise it ends the pack.
	Skip    bool
	DryRun  bool
	Workers int
	// Progress may be nil. It is called often, from several goroutines.
	Progress func(Progress)
}

// packer is one run of Pack.
type packer struct {
	Options
	tree     *source.Tree
	stage    *stage.Stage // nil in a dry run
	result   *Result
	manifest manifest.Manifest
}

// Pack writes the pack, or finishes one that was interrupted. A dry run only plans it.
func Pack(ctx context.Context, opts Options) (*Result, error) {
	opts.Workers, opts.Grouping = cmp.Or(opts.Workers, DefaultWorkers), cmp.Or(opts.Grouping, shard.Sidecars)
	began := time.Now()
	p := &packer{Options: opts}
	if err := p.run(ctx); err != nil {
		return nil, p.explain(ctx, err)
	}
	p.result.Seconds = time.Since(began).Seconds()
	return p.result, nil
}

func (p *packer) run(ctx context.Context) (err error) {
	if err := stage.Check(p.Dir); err != nil {
		return err
	}
	if err := p.scan(ctx); err != nil {
		return err
	}
	defer p.tree.Close()
	p.result = &Result{Schema: 1, Format: p.Layout.Format, From: p.From, Source: p.Source, Dir: p.Dir, DryRun: p.DryRun}
	p.manifest = manifest.Manifest{Format: p.Layout.Format, From: p.From}
	p.result.Files, p.result.SourceBytes = int64(len(p.tree.Files)), p.tree.Bytes()
	if p.From == FromList {
		p.result.Root = p.tree.Root
	}
	if !p.DryRun {
		if p.stage, err = stage.Open(p.Dir); err != nil {
			return err
		}
		defer p.stage.Close()
	}

	if p.Layout.Format == manifest.Megatron {
		err = p.packTokens(ctx)
	} else {
		err = p.packShards(ctx)
	}
	if err != nil {
		return err
	}
	p.result.Load = loadLines(p.result)
	p.addNotes()
	if p.DryRun {
		return nil
	}

	p.manifest.Samples, p.manifest.Skipped, p.manifest.Ignored = p.result.Samples, p.result.Omitted.Skipped, p.result.Omitted.Ignored
	if IsRows(p.From) {
		for _, file := range p.tree.Files {
			p.manifest.Inputs = append(p.manifest.Inputs, manifest.Input{Path: manifest.Path(file.Path()), Bytes: file.Size})
		}
	}
	for _, artifact := range p.manifest.Artifacts {
		p.result.Bytes += artifact.Bytes
	}
	newMeter(p.Progress, "Syncing", "file", 0, 0).add(0, 0)
	return p.stage.Publish(&p.manifest)
}

func (p *packer) packTokens(ctx context.Context) (err error) {
	job := &megatron.Job{Options: p.Megatron, Tree: p.tree, TextFiles: !IsRows(p.From), Skip: p.Skip}
	var outcome megatron.Outcome
	if p.DryRun {
		job.Progress = newMeter(p.Progress, "Reading", "document", 0, p.result.SourceBytes).add
		outcome, err = job.Plan(ctx)
	} else {
		job.Progress = newMeter(p.Progress, "Packing", "document", 0, p.result.SourceBytes).add
		outcome, err = job.Write(ctx, p.stage)
	}
	if err != nil {
		return err
	}
	r := p.result
	r.Samples, r.Sizes, r.Omitted, r.Resumed, r.Notes = outcome.Documents, outcome.Sizes, outcome.Omitted, outcome.Resumed, outcome.Notes
	r.Tokens, p.manifest.Tokens, p.manifest.Artifacts = &outcome.Tokens, &outcome.Tokens, outcome.Artifacts
	if r.Samples > 0 && r.Tokens.Count == 0 && !p.DryRun {
		return errors.New("every document is empty, and Megatron cannot open a file with no tokens; check --field")
	}
	return p.checkNotEmpty()
}

func (p *packer) checkNotEmpty() error {
	if p.result.Samples > 0 {
		return nil
	}
	for _, omission := range p.result.Omitted.First {
		if omission.Skipped {
			return fmt.Errorf("nothing is left to pack, since everything was skipped; the first was %s: %s", omission.Path, omission.Reason)
		}
	}
	return fmt.Errorf("%s holds nothing to pack", p.Source)
}

// explain adds the remedy to an error.
func (p *packer) explain(ctx context.Context, err error) error {
	again := "run the command again"
	if manifest.Present(p.Dir) {
		again = "run the same command again, which keeps the finished work"
	}
	_, isFault := errors.AsType[*source.Fault](err)
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; to finish the pack, %s", again)
	case isFault:
		return fmt.Errorf("%w\nMend it and run the command again, or pass --skip-errors to leave it out and list it", err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk that holds %s is full: %w\nMake room and %s", p.Dir, err, again)
	}
	return err
}

func (p *packer) addNotes() {
	r := p.result
	note := func(format string, args ...any) { r.Notes = append(r.Notes, fmt.Sprintf(format, args...)) }
	if len(r.Classes) > 0 && looksLikeSplits(r.Classes) {
		first := string(r.Classes[0].Name)
		note("The top-level folders look like splits rather than classes. gpufeed.PackedFolder(%s) reads one split with its own classes; "+
			"for other readers pack each apart, as in: %s", pythonString(filepath.Join(p.Dir, first)),
			text.Quote("gpufeed", "pack", filepath.Join(p.tree.Root, first), filepath.Clean(p.Dir)+"-"+first, "--to", r.Format))
	}
	if p.From == FromTree && inside(p.Dir, p.Source) {
		note("%s is inside the source. It is left out of the pack, but ImageFolder on the source would take it for a class.", p.Dir)
	}
	if r.Sizes.Count > 0 && r.Sizes.Min == 0 {
		note("Empty files are packed as they are, and a decoder may refuse them. There are %d.", r.Sizes.Buckets[0].Count)
	}
}
