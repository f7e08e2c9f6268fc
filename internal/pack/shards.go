package pack

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/units"
)

// planShards groups the files or spools the rows, and deals them into shards.
func (p *packer) planShards(ctx context.Context) (err error) {
	if !p.DryRun {
		if p.omitted, err = p.stage.Create(manifest.OmittedName); err != nil {
			return err
		}
	}
	if err := p.omit(p.tree.Omitted...); err != nil {
		return err
	}
	if IsRows(p.From) {
		err = p.spoolRows(ctx)
	}
	if err == nil {
		err = p.makePlan()
	}
	if err != nil {
		return err
	}

	r := p.result
	r.Samples, r.Groups = int64(p.dataset().Len()), p.dataset().Groups()
	r.Seed, p.manifest.Seed = p.plan.Seed, p.plan.Seed
	for i := range p.plan.Count {
		r.Shards = append(r.Shards, p.plan.Summary(i))
	}
	if p.files != nil {
		p.recordFiles()
	}
	return nil
}

// makePlan gives the same plan on every rank.
func (p *packer) makePlan() (err error) {
	if p.spool == nil {
		if p.files, err = shard.NewFiles(p.tree, p.Layout.Format, p.Grouping, !p.NoLabels); err != nil {
			return err
		}
	}
	p.plan, err = shard.NewPlan(p.dataset(), p.Layout)
	return err
}

func (p *packer) dataset() shard.Dataset {
	if p.spool != nil {
		return p.spool
	}
	return p.files
}

func (p *packer) omit(omissions ...manifest.Omission) error {
	list := io.Discard
	if p.omitted != nil {
		list = p.omitted
	}
	return p.result.Omitted.Add(list, omissions...)
}

func (p *packer) recordFiles() {
	for i := range p.tree.Files {
		p.result.Sizes.Add(p.tree.Files[i].Size)
	}
	p.result.Classes = p.files.Classes()
	for _, class := range p.result.Classes {
		p.manifest.Classes = append(p.manifest.Classes, class.Name)
	}
	for _, folder := range p.tree.Empty {
		p.manifest.EmptyFolders = append(p.manifest.EmptyFolders, manifest.Path(folder))
	}
}

func (p *packer) spoolRows(ctx context.Context) (err error) {
	if !p.DryRun {
		p.stage.Drop(spoolName)
		if p.scratch, err = os.Create(p.stage.Path(spoolName)); err != nil {
			return err
		}
	}
	spool := shard.NewSpool(p.scratch, p.Layout.Format)
	p.spool = spool
	reader := rows.Reader{Tree: p.tree, Features: map[string]rows.Feature{}}
	meter := p.newMeter("Reading", "row", 0, p.result.SourceBytes)
	for row := range reader.After(rows.Position{}) {
		err := row.Err
		if err == nil {
			if err = spool.Check(row); err != nil {
				err = p.tree.Fault(&p.tree.Files[row.File], row.Line, err)
			}
		}
		if fault, ok := errors.AsType[*source.Fault](err); ok && p.Skip {
			err = p.omit(fault.Omission())
		} else if err == nil {
			if err = spool.Add(row); err == nil {
				p.result.Sizes.Add(spool.Size(spool.Len() - 1))
			}
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		meter.add(1, row.Read)
	}
	p.result.Samples = int64(spool.Len())
	if err := p.checkNotEmpty(); err != nil {
		return err
	}
	return errors.Join(spool.Flush(), spool.Settle(reader.Features))
}

// closeSpool frees the spool's room. NFS keeps a removed file, and so its folder, while it is open.
func (p *packer) closeSpool() {
	if p.scratch == nil {
		return
	}
	_ = p.scratch.Close()
	if p.scratch = nil; p.Group.Leads() {
		p.stage.Drop(spoolName)
	}
}

// packShards makes a WebDataset or Arrow pack.
func (p *packer) packShards(ctx context.Context) error {
	var writer *shard.Writer
	var mine []shard.Receipt
	err := p.together(ctx, func(ctx context.Context) (err error) {
		if p.plan == nil {
			if err := p.makePlan(); err != nil {
				return err
			}
		}
		writer = &shard.Writer{Plan: p.plan, Stage: p.stage, Tree: p.tree, Skip: p.Skip, Readers: p.Workers}
		mine, err = p.writeShare(ctx, writer)
		return err
	})
	if err != nil {
		return err
	}
	p.closeSpool()
	all, err := gather(p.Group, mine, nil)
	if err != nil {
		return err
	}
	return p.publish(func() error {
		receipts := make([]shard.Receipt, p.plan.Count)
		for rank, theirs := range all {
			for n, i := range p.plan.Share(rank, len(all)) {
				receipts[i] = theirs[n]
			}
		}
		return p.recordShards(writer, receipts)
	})
}

func (p *packer) writeShare(ctx context.Context, writer *shard.Writer) ([]shard.Receipt, error) {
	share := p.plan.Share(p.Group.Rank, p.Group.Size)
	var samples, bytes int64
	for _, i := range share {
		planned := p.plan.Summary(i)
		samples, bytes = samples+planned.Samples, bytes+planned.Bytes
	}
	writer.Progress = p.newMeter(p.packing(), "sample", samples, bytes).add
	receipts, err := writer.Write(ctx, share)
	for i := 0; i < len(receipts) && err == nil && !p.Group.Leads(); i++ { // rank 0 syncs as it publishes
		err = p.stage.Sync(receipts[i].Artifacts)
		p.Group.Progress()
	}
	return receipts, err
}

func (p *packer) recordShards(writer *shard.Writer, receipts []shard.Receipt) error {
	r := p.result
	var repaired int64
	r.Samples = 0
	for i, receipt := range receipts {
		if err := p.omit(receipt.Skipped...); err != nil {
			return err
		}
		p.manifest.Shards = append(p.manifest.Shards, receipt.Shard)
		p.manifest.Artifacts = append(p.manifest.Artifacts, receipt.Artifacts...)
		p.manifest.Files, p.manifest.FileBytes = p.manifest.Files+receipt.Files, p.manifest.FileBytes+receipt.FileBytes
		r.Shards[i].Samples, r.Shards[i].Bytes = receipt.Shard.Samples, receipt.Artifacts[0].Bytes
		r.Samples, repaired = r.Samples+receipt.Shard.Samples, repaired+receipt.Repaired
		if receipt.Reused {
			r.Resumed += receipt.Shard.Samples
		}
	}
	if !IsRows(p.From) {
		r.Files, r.SourceBytes = p.manifest.Files, p.manifest.FileBytes
	}
	if repaired > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("An Arrow string must be UTF-8, so in %s the invalid bytes read as U+FFFD. Unpack restores them exactly.",
			units.Plural(repaired, "text file")))
	}
	if err := p.checkNotEmpty(); err != nil {
		return err
	}
	descriptions, err := writer.Describe(receipts)
	if err != nil {
		return err
	}
	p.manifest.Artifacts = append(p.manifest.Artifacts, descriptions...)
	omitted, err := p.omitted.Finish()
	if omitted.Bytes > 0 {
		p.manifest.Artifacts = append(p.manifest.Artifacts, omitted)
	}
	return err
}
