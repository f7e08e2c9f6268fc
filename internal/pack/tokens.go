package pack

import (
	"context"
	"errors"
	"slices"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/megatron"
)

func (p *packer) newTokenJob() *megatron.Job {
	return &megatron.Job{Options: p.Megatron, Tree: p.tree, TextFiles: !IsRows(p.From), Skip: p.Skip}
}

func (p *packer) planTokens(ctx context.Context) error {
	job := p.newTokenJob()
	job.Progress = p.newMeter("Reading", "document", 0, p.result.SourceBytes).add
	outcome, err := job.Plan(ctx)
	if err != nil {
		return err
	}
	return p.recordTokens(outcome)
}

// packTokens makes a Megatron pack.
func (p *packer) packTokens(ctx context.Context) error {
	job := p.newTokenJob()
	defer job.Stop()
	var settings manifest.Tokens
	err := p.together(ctx, func(context.Context) (err error) {
		settings, err = job.Start(ctx, p.stage) // the tokenizer outlives this step
		return err
	})
	if err == nil {
		err = p.agreeOnTokens(settings)
	}
	if err == nil {
		err = p.lead(ctx, job.Open)
	}
	var pieces []megatron.Piece
	finishing := "Packing"
	if err == nil && !p.alone() {
		finishing = "Joining"
		pieces, err = p.writePieces(ctx, job)
	}
	if err != nil {
		return err
	}
	return p.publish(func() error {
		job.Progress = p.newMeter(finishing, "document", 0, p.result.SourceBytes).add
		outcome, err := job.Finish(ctx, pieces)
		if err != nil {
			return err
		}
		return p.recordTokens(outcome)
	})
}

// writePieces has each rank tokenise a share of what is left, and returns all the pieces on rank 0.
func (p *packer) writePieces(ctx context.Context, job *megatron.Job) (pieces []megatron.Piece, err error) {
	var shares [][]megatron.Span
	if p.Group.Leads() {
		shares = job.Deal(p.Group.Size)
	}
	if shares, err = cluster.Broadcast(p.Group, shares); err != nil {
		return nil, err
	}
	var bytes int64
	for _, span := range shares[p.Group.Rank] {
		bytes += span.Bytes()
	}
	job.Progress = p.newMeter(p.packing(), "document", 0, bytes).add
	err = p.together(ctx, func(ctx context.Context) (err error) {
		pieces, err = job.WritePieces(ctx, shares[p.Group.Rank])
		return err
	})
	if err != nil {
		return nil, err
	}
	all, err := gather(p.Group, pieces, nil)
	return slices.Concat(all...), err
}

func (p *packer) recordTokens(outcome megatron.Outcome) error {
	r := p.result
	r.Samples, r.Sizes, r.Omitted, r.Resumed, r.Notes = outcome.Documents, outcome.Sizes, outcome.Omitted, outcome.Resumed, outcome.Notes
	r.Tokens, p.manifest.Tokens, p.manifest.Artifacts = &outcome.Tokens, &outcome.Tokens, outcome.Artifacts
	if r.Samples > 0 && r.Tokens.Count == 0 && !p.DryRun {
		return errors.New("every document is empty, and Megatron cannot open a file with no tokens; check --field")
	}
	return p.checkNotEmpty()
}
