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
	"github.com/gpufeed/gpufeed/internal/pack/stage"
	"github.com/gpufeed/gpufeed/internal/units"
)

// packShards makes a WebDataset or Arrow pack.
func (p *packer) packShards(ctx context.Context) (err error) {
	list := io.Discard
	var listFile *stage.File
	var scratch *os.File
	if !p.DryRun {
		if listFile, err = p.stage.Create(manifest.OmittedName); err != nil {
			return err
		}
		defer listFile.Close()
		list = listFile
		if scratch, err = p.stage.Scratch(); err != nil {
			return err
		}
		defer scratch.Close()
	}
	if err := p.omit(list, p.tree.Omitted...); err != nil {
		return err
	}

	var data shard.Dataset
	if IsRows(p.From) {
		data, err = p.spoolRows(ctx, scratch, list)
	} else {
		data, err = p.groupFiles()
	}
	if err != nil {
		return err
	}
	p.result.Samples, p.result.Groups = int64(data.Len()), data.Groups()
	if err := p.checkNotEmpty(); err != nil {
		return err
	}
	plan, err := shard.NewPlan(data, p.Layout)
	if err != nil {
		return err
	}
	p.result.Seed, p.manifest.Seed = plan.Seed, plan.Seed
	for i := range plan.Count {
		p.result.Shards = append(p.result.Shards, plan.Summary(i))
	}
	if p.DryRun {
		return nil
	}

	if err := p.writeShards(ctx, plan, list); err != nil {
		return err
	}
	omitted, err := listFile.Finish()
	if omitted.Bytes > 0 {
		p.manifest.Artifacts = append(p.manifest.Artifacts, omitted)
	}
	return err
}

func (p *packer) omit(list io.Writer, omissions ...manifest.Omission) error {
	for _, omission := range omissions {
		if err := p.result.Omitted.Add(list, omission); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) groupFiles() (shard.Dataset, error) {
	files, err := shard.NewFiles(p.tree, p.Layout.Format, p.Grouping, !p.NoLabels)
	if err != nil {
		return nil, err
	}
	for i := range p.tree.Files {
		p.result.Sizes.Add(p.tree.Files[i].Size)
	}
	p.result.Classes = files.Classes()
	for _, class := range p.result.Classes {
		p.manifest.Classes = append(p.manifest.Classes, class.Name)
	}
	for _, folder := range p.tree.Empty {
		p.manifest.EmptyFolders = append(p.manifest.EmptyFolders, manifest.Path(folder))
	}
	return files, nil
}

func (p *packer) spoolRows(ctx context.Context, scratch *os.File, list io.Writer) (shard.Dataset, error) {
	spool := shard.NewSpool(scratch, p.Layout.Format)
	reader := rows.Reader{Tree: p.tree, Features: map[string]rows.Feature{}}
	meter := newMeter(p.Progress, "Reading", "row", 0, p.result.SourceBytes)
	for row := range reader.After(rows.Position{}) {
		err := row.Err
		if err == nil {
			if err = spool.Check(row); err != nil {
				err = p.tree.Fault(&p.tree.Files[row.File], row.Line, err)
			}
		}
		if fault, ok := errors.AsType[*source.Fault](err); ok && p.Skip {
			err = p.omit(list, fault.Omission())
		} else if err == nil {
			if err = spool.Add(row); err == nil {
				p.result.Sizes.Add(spool.Size(spool.Len() - 1))
			}
		}
		if err = errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
		meter.add(1, row.Read)
	}
	if spool.Len() == 0 {
		return spool, nil
	}
	return spool, errors.Join(spool.Flush(), spool.Settle(reader.Features))
}

func (p *packer) writeShards(ctx context.Context, plan *shard.Plan, list io.Writer) error {
	r := p.result
	writer := &shard.Writer{
		Plan: plan, Stage: p.stage, Tree: p.tree, Skip: p.Skip, Readers: p.Workers,
		Progress: newMeter(p.Progress, "Packing", "sample", r.Samples, r.Sizes.Total).add,
	}
	receipts, err := writer.WriteAll(ctx)
	if err != nil {
		return err
	}
	var repaired int64
	r.Samples = 0
	for i, receipt := range receipts {
		if err := p.omit(list, receipt.Skipped...); err != nil {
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
	p.manifest.Artifacts = append(p.manifest.Artifacts, descriptions...)
	return err
}
