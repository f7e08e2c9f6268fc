package cluster

import (
	"context"
	"fmt"
	"time"
)

// Config says where and how ranks meet.
type Config struct {
	Place
	// Dir is a folder that every rank can write to. Nothing stays in it.
	Dir string
	// Purpose, such as the command's name, keeps apart the meetings of one launch.
	Purpose string
	// Build must be equal on all ranks.
	Build string
	// Address, if set, is the HOST, :PORT or HOST:PORT at which rank 0 listens.
	Address string
	// Patience is how long to wait for a rank, at the meeting and afterwards.
	Patience time.Duration
	// Waiting, if set, hears on rank 0 how many ranks have come.
	Waiting func(arrived int)
}

// greeting is what a rank says on arrival.
type greeting struct {
	Member
	Build string
}

// roster answers a greeting: with everyone who came, or with why the rank may not join.
type roster struct {
	Members []Member
	Losses  Losses
	Refusal string
}

const rosterTopic = "roster"

func (r roster) frame() frame {
	f, _ := newFrame(kindAnswer, rosterTopic, r)
	return f
}

// Meet returns once every rank has come, or patience has run out. In that case
// those that came are a group, whose Losses name the others.
func Meet(ctx context.Context, c Config) (*Group, error) {
	if c.Size <= 1 {
		return Alone(), nil
	}
	g, meet := newGroup(c.Place, c.Patience), join
	if g.Leads() {
		meet = receive
	}
	// The folder may hang, and then no deadline inside the meeting is ever looked at.
	met := make(chan error, 1)
	go func() { met <- meet(ctx, g, c) }()
	giveUp := time.After(2*c.Patience + grace)
	for ending := ctx.Done(); ; {
		select {
		case err := <-met:
			if err != nil {
				g.Close()
				return nil, err
			}
			return g, nil
		case <-ending:
			ending, giveUp = nil, time.After(grace)
		case <-giveUp:
			g.Close()
			return nil, fmt.Errorf("rank %d on %s: %s is not answering", c.Rank, NodeName(), c.Dir)
		}
	}
}
