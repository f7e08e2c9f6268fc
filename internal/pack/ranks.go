package pack

import (
	"bufio"
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// Rank 0 alone scans the source and reads rows into the spool, and leaves what it
// found in the stage. Every rank then writes its share there, and rank 0 publishes.
// A single process takes the same steps.

// Files in the stage that only the ranks read.
const (
	surveyName = "survey"
	spoolName  = "rows"
)

// MakeMeetingPlace makes the pack's folder, where ranks find each other.
func MakeMeetingPlace(opts Options) error {
	if err := opts.refuseURLs(); err != nil {
		return err
	}
	return os.MkdirAll(opts.Dir, 0o777)
}

func (p *packer) alone() bool { return p.Group.Size == 1 }

// together runs a step on every rank. If it fails on one, it ends on all.
func (p *packer) together(ctx context.Context, step func(context.Context) error) error {
	return p.Group.Together(ctx, func(stepCtx context.Context) error {
		err := step(stepCtx)
		if err != nil && !p.alone() { // only its text reaches rank 0
			err = p.explain(ctx, err)
		}
		return err
	})
}

// lead runs a step on rank 0 alone. Like a single process, it may take as long as it needs.
func (p *packer) lead(ctx context.Context, step func(context.Context) error) error {
	return p.together(ctx, func(ctx context.Context) error {
		if !p.Group.Leads() {
			return nil
		}
		done := make(chan error)
		go func() { done <- step(ctx) }()
		for tick := time.Tick(200 * time.Millisecond); ; p.Group.Progress() {
			select {
			case err := <-done:
				return err
			case <-tick:
			}
		}
	})
}

// gather returns every rank's value on rank 0. All ranks fail if one is lost, or if check refuses the values.
func gather[T any](g *cluster.Group, mine T, check func(all []T) error) ([]T, error) {
	all := make([]T, g.Size)
	type verdict struct {
		Lost    cluster.Losses
		Refusal string
	}
	v, err := cluster.Decide(g, mine, func(rank int, v T) { all[rank] = v }, func() (v verdict) {
		if v.Lost = g.Losses(); len(v.Lost) == 0 && check != nil {
			if err := check(all); err != nil {
				v.Refusal = err.Error()
			}
		}
		return v
	})
	if v.Refusal != "" {
		err = errors.New(v.Refusal)
	}
	return all, errors.Join(err, v.Lost.Err())
}

// agree fails unless every rank has the same value. complain words the first rank that differs.
func agree[T any](g *cluster.Group, mine T, complain func(who string, theirs, ours T) error) error {
	ours, err := json.Marshal(mine)
	if err != nil {
		return err
	}
	_, err = gather(g, mine, func(all []T) error {
		for rank, v := range all {
			if theirs, _ := json.Marshal(v); !slices.Equal(theirs, ours) {
				return complain(fmt.Sprintf("rank %d on %s", rank, g.Host(rank)), v, mine)
			}
		}
		return nil
	})
	return err
}

func (p *packer) agreeOnCommand() error {
	tokens := p.Megatron
	tokens.Python = ""
	command, _ := json.Marshal([]any{p.Source, p.From, p.Root, p.Filter, p.Layout, p.Grouping, p.NoLabels, tokens, p.Skip})
	return agree(p.Group, command, func(who string, _, _ []byte) error {
		return fmt.Errorf("%s was given another source or other options than rank 0; every rank must run the same command", who)
	})
}

func (p *packer) agreeOnTokens(mine manifest.Tokens) error {
	return agree(p.Group, mine, func(who string, theirs, ours manifest.Tokens) error {
		describe := func(t manifest.Tokens) []byte {
			text, _ := json.Marshal(map[string]any{"field": t.Field, "eod_id": t.EOD, "tokenizer": t.Tokenizer})
			return text
		}
		return fmt.Errorf("the ranks would make different tokens; give them all the same tokenizer and library\n%s has %s\nrank 0 has %s",
			who, describe(theirs), describe(ours))
	})
}

// surveyHead begins the file in which rank 0 leaves its scan and the layout of its spool.
type surveyHead struct {
	From    string
	Spooled bool
}

// share gives the other ranks what rank 0 has found, and checks that they see the same source.
func (p *packer) share(ctx context.Context) error {
	if p.alone() {
		return nil
	}
	if err := p.lead(ctx, func(context.Context) error { return p.saveSurvey() }); err != nil {
		return err
	}
	var sights []source.Sight
	err := p.together(ctx, func(context.Context) error {
		if !p.Group.Leads() {
			if err := p.loadSurvey(); err != nil {
				return fmt.Errorf("reading what rank 0 left in %s: %w", p.Dir, err)
			}
		}
		p.Group.Progress()
		var walked *source.Filter
		if info, err := os.Stat(p.Source); err == nil && info.IsDir() {
			walked = &p.Filter
		}
		sights = p.tree.Glance(walked)
		return nil
	})
	if err != nil {
		return err
	}
	return agree(p.Group, sights, func(who string, theirs, ours []source.Sight) error {
		const remedy = "the source must be on storage that all ranks share, and must not be changing"
		for i := range min(len(theirs), len(ours)) {
			if theirs[i] != ours[i] {
				return fmt.Errorf("the ranks see different sources; %s\n%s\non rank 0: %s\non %s: %s", remedy, ours[i].Path, ours[i].Seen, who, theirs[i].Seen)
			}
		}
		return fmt.Errorf("rank 0 and %s see different things at %s; %s", who, p.Source, remedy)
	})
}

func (p *packer) saveSurvey() error {
	file, err := p.stage.Create(surveyName)
	if err != nil {
		return err
	}
	defer file.Close()
	to := gob.NewEncoder(file)
	if err = errors.Join(to.Encode(surveyHead{p.From, p.spool != nil}), p.tree.Save(to)); err == nil && p.spool != nil {
		err = p.spool.Save(to)
	}
	_, closed := file.Finish()
	return errors.Join(err, closed)
}

func (p *packer) loadSurvey() error {
	p.stage = stage.Join(p.Dir)
	file, err := os.Open(p.stage.Path(surveyName))
	if err != nil {
		return err
	}
	defer file.Close()
	from := gob.NewDecoder(bufio.NewReaderSize(file, 1<<20))
	var head surveyHead
	if err := from.Decode(&head); err != nil {
		return err
	}
	p.From = head.From
	if p.tree, err = source.Load(from); err != nil || !head.Spooled {
		return err
	}
	if p.scratch, err = os.Open(p.stage.Path(spoolName)); err == nil {
		p.spool, err = shard.LoadSpool(p.scratch, p.Layout.Format, from)
	}
	return err
}

// newMeter starts a stage of this rank's work.
func (p *packer) newMeter(stage, noun string, items, bytes int64) *meter {
	return newMeter(func(progress Progress) {
		if p.Group.Progress(); p.Progress != nil && p.Group.Leads() {
			p.Progress(progress)
		}
	}, stage, noun, items, bytes)
}

// packing names the stage in which the ranks write, of which rank 0 knows only its own share.
func (p *packer) packing() string {
	if p.alone() {
		return "Packing"
	}
	return fmt.Sprintf("Packing rank 0's share of %d", p.Group.Size)
}
