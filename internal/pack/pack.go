// Package pack turns loose files and rows into formats that trainers already
// read, and verifies and unpacks the result.
package pack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/cluster"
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
	// Group is the ranks that share the work, or nil for this process alone. A dry run takes none.
	Group *cluster.Group
	// Progress may be nil. It is called often, from several goroutines.
	Progress func(Progress)
}

// packer is one run of Pack on one rank.
type packer struct {
	Options
	tree    *source.Tree
	stage   *stage.Stage // nil in a dry run
	spool   *shard.Spool // of rows on their way to shards
	scratch *os.File     // the spool's
	files   *shard.Files
	plan    *shard.Plan

	// Only rank 0 has these.
	result   *Result
	manifest manifest.Manifest
	omitted  *stage.File // of a pack of shards
}

// Pack writes the pack, or finishes one that was interrupted. A dry run only plans it.
// Every rank of a group must call it, and only rank 0 gets a result.
func Pack(ctx context.Context, opts Options) (*Result, error) {
	opts.Workers, opts.Grouping = cmp.Or(opts.Workers, DefaultWorkers), cmp.Or(opts.Grouping, shard.Sidecars)
	if opts.Group == nil {
		opts.Group = cluster.Alone()
	}
	began := time.Now()
	p := &packer{Options: opts}
	err := p.run(ctx)
	if !errors.Is(err, cluster.ErrHung) { // or else a step is still using what this would close
		p.close()
	}
	switch {
	case err != nil:
		return nil, p.explain(ctx, err)
	case !p.Group.Leads():
		return nil, nil
	}
	p.result.Seconds = time.Since(began).Seconds()
	return p.result, nil
}

func (p *packer) run(ctx context.Context) error {
	err := p.agreeOnCommand()
	if err == nil {
		err = p.lead(ctx, p.survey)
	}
	if err != nil {
		return err
	}
	if p.DryRun {
		p.describe()
		return nil
	}
	if err := p.share(ctx); err != nil {
		return err
	}
	if p.Layout.Format == manifest.Megatron {
		return p.packTokens(ctx)
	}
	return p.packShards(ctx)
}

// survey scans the source, claims the folder and makes the plan.
func (p *packer) survey(ctx context.Context) (err error) {
	if err := cmp.Or(p.refuseURLs(), stage.Check(p.Dir)); err != nil {
		return err
	}
	if err := p.scan(ctx); err != nil {
		return err
	}
	p.result = &Result{Schema: 1, Format: p.Layout.Format, From: p.From, Source: p.Source, Dir: p.Dir, DryRun: p.DryRun, Ranks: p.Group.Size}
	p.manifest = manifest.Manifest{Format: p.Layout.Format, From: p.From}
	p.result.Files, p.result.SourceBytes = int64(len(p.tree.Files)), p.tree.Bytes()
	if p.From == FromList {
		p.result.Root = p.tree.Root
	}
	if !p.DryRun {
		if p.stage, err = stage.Open(p.Dir); err != nil {
			return err
		}
	}
	switch {
	case p.Layout.Format != manifest.Megatron:
		return p.planShards(ctx)
	case p.DryRun:
		return p.planTokens(ctx)
	}
	return nil
}

// publish has rank 0 finish the pack. It needs no more of the others, who wait only to tell if it dies.
func (p *packer) publish(finish func() error) (err error) {
	defer func() {
		_, lost := cluster.Broadcast(p.Group, true)
		err = cmp.Or(err, lost)
	}()
	if !p.Group.Leads() {
		return nil
	}
	if err := finish(); err != nil {
		return err
	}
	p.describe()
	p.manifest.Samples, p.manifest.Skipped, p.manifest.Ignored = p.result.Samples, p.result.Omitted.Skipped, p.result.Omitted.Ignored
	if IsRows(p.From) {
		for _, file := range p.tree.Files {
			p.manifest.Inputs = append(p.manifest.Inputs, manifest.Input{Path: manifest.Path(file.Path()), Bytes: file.Size})
		}
	}
	for _, artifact := range p.manifest.Artifacts {
		p.result.Bytes += artifact.Bytes
	}
	p.newMeter("Syncing", "file", 0, 0).add(0, 0)
	return p.stage.Publish(&p.manifest)
}

func (p *packer) close() {
	p.closeSpool()
	if p.tree != nil {
		p.tree.Close()
	}
	if p.omitted != nil {
		p.omitted.Close()
	}
	if p.stage != nil && p.Group.Leads() {
		p.stage.Close()
	}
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
	_, explained := errors.AsType[*cluster.RankError](err)
	_, isLoss := errors.AsType[cluster.Losses](err)
	switch {
	case isLoss, errors.Is(err, cluster.ErrHung) && ctx.Err() == nil:
		return fmt.Errorf("%w\nThe pack is not finished; %s, with any number of ranks", err, again)
	case ctx.Err() != nil:
		return fmt.Errorf("interrupted; to finish the pack, %s", again)
	case explained:
	case isFault:
		return fmt.Errorf("%w\nMend it and run the command again, or pass --skip-errors to leave it out and list it", err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("the disk that holds %s is full: %w\nMake room and %s", p.Dir, err, again)
	}
	return err
}

// describe adds the lines that load the pack, and the notes.
func (p *packer) describe() {
	r := p.result
	r.Load = loadLines(r)
	note := func(format string, args ...any) { r.Notes = append(r.Notes, fmt.Sprintf(format, args...)) }
	if len(r.Classes) > 0 && looksLikeSplits(r.Classes) {
		first := string(r.Classes[0].Name)
		note("The top-level folders look like splits rather than classes. gpufeed.PackedFolder(%s) reads one split with its own classes; "+
			"for other readers pack each apart, as in: %s", pythonString(filepath.Join(p.Dir, first)),
			text.Quote("gpufeed", "pack", filepath.Join(p.tree.Root, first), filepath.Clean(p.Dir)+"-"+first, "--to", r.Format))
	}
	bare := slices.IndexFunc(r.Classes, func(c shard.Class) bool { return c.Samples > 0 && c.Images == 0 })
	if bare >= 0 && slices.ContainsFunc(r.Classes, func(c shard.Class) bool { return c.Images > 0 }) {
		note("%s was taken for a class but has no images. Files are one sample only if they are in one folder, so labels or captions "+
			"that are kept apart are samples of their own. --exclude leaves the folder out, and --no-labels turns classes off.", r.Classes[bare].Name)
	}
	if p.From == FromTree && inside(p.Dir, p.Source) {
		note("%s is inside the source. It is left out of the pack, but ImageFolder on the source would take it for a class.", p.Dir)
	}
	if r.Sizes.Count > 0 && r.Sizes.Min == 0 {
		note("Empty files are packed as they are, and a decoder may refuse them. There are %d.", r.Sizes.Buckets[0].Count)
	}
}
