package cluster

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// reception is rank 0's side of the meeting. The group's lock guards it.
type reception struct {
	*Group
	config  Config
	arrived map[int]Member
	refused map[int]Loss
	over    bool
}

func receive(ctx context.Context, g *Group, c Config) error {
	v := newVenue(c)
	if err := v.enter(0); err != nil {
		return err
	}
	if old, ok := v.read(); ok {
		// Only a live rank 0 answers. Otherwise a killed run left the invitation.
		if conn, err := old.dial(ctx, 2*time.Second); err == nil {
			_ = conn.Close()
			return fmt.Errorf("another run, which the launcher names just like this one, is meeting in %s; give each its own GPUFEED_JOB", c.Dir)
		}
	}
	// Once, since a rank that has the roster may soon be back for another meeting.
	tidy := sync.OnceFunc(func() { _ = os.RemoveAll(v.path) })
	defer tidy()
	listener, invitation, err := open(c)
	if err != nil {
		return fmt.Errorf("rank 0 cannot listen for the others: %w", err)
	}
	defer listener.Close()
	invitation.Token = rand.Text()
	config, err := secure(invitation.Token)
	if err == nil {
		err = v.post(invitation)
	}
	if err != nil {
		return err
	}

	r := &reception{Group: g, config: c, arrived: map[int]Member{0: {Host: NodeName()}}, refused: map[int]Loss{}}
	go r.accept(tls.NewListener(listener, config))
	waiting, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	_ = g.await(waiting, func() bool {
		if c.Waiting != nil {
			c.Waiting(len(r.arrived))
		}
		return len(r.arrived)+len(r.refused) == c.Size
	})
	g.update(func() { r.over = true })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	absent := r.absent(v, invitation)
	tidy()
	r.conclude(absent)
	return nil
}

func (r *reception) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			l := newLink(conn, r.Patience)
			if m, ok := r.admit(l); ok {
				r.listen(m, l)
			}
			_ = conn.Close()
		}()
	}
}

// admit lets a rank measure the clock, and enrols it. A peer without the token fails the first read.
func (r *reception) admit(l *link) (Member, bool) {
	f, err := l.receive()
	for err == nil && f.kind == kindPing && r.answerPing(l, f) == nil {
		f, err = l.receive()
	}
	var hello greeting
	if err != nil || f.kind != kindHello || json.Unmarshal(f.body, &hello) != nil {
		return Member{}, false
	}
	refusal := ""
	r.update(func() {
		_, taken := r.arrived[hello.Rank]
		switch {
		case r.over:
			refusal = fmt.Sprintf("came more than %s after rank 0; raise --wait", r.Patience)
		case taken || hello.Rank < 0 || hello.Rank >= r.Size:
			refusal = "found its place taken, by another run that the launcher names just like this one; give each its own GPUFEED_JOB"
		case hello.Build != r.config.Build:
			refusal = fmt.Sprintf("has gpufeed %s, and rank 0 has %s", hello.Build, r.config.Build)
			r.refused[hello.Rank] = Loss{hello.Rank, hello.Host, refusal}
		default:
			delete(r.refused, hello.Rank)
			r.arrived[hello.Rank], r.links[hello.Rank] = hello.Member, l
		}
	})
	if refusal != "" {
		_ = l.send(roster{Refusal: refusal}.frame())
		_, _ = io.Copy(io.Discard, l.reader) // closing first could reset the connection before that is read
	}
	return hello.Member, refusal == ""
}

// absent says what is known of each rank that did not join.
func (r *reception) absent(v venue, i invitation) Losses {
	losses := slices.Collect(maps.Values(r.refused))
	var missing []int
	elsewhere := false
	for rank := range r.Size {
		m, arrived := r.arrived[rank]
		if _, refused := r.refused[rank]; !arrived && !refused {
			missing = append(missing, rank)
		}
		elsewhere = elsewhere || arrived && m.Host != i.Host
	}
	if len(missing) == 0 {
		return losses
	}
	unseen := fmt.Sprintf("did not arrive within %s", r.Patience)
	if elsewhere { // so the folder is shared, at least with some
		unseen += fmt.Sprintf(": not started, or %s is not mounted there", v.dir)
	} else {
		unseen += ": " + v.unshared("they did not start")
	}
	cards := v.cards(missing)
	for _, rank := range missing {
		if host, ok := cards[rank]; ok {
			losses = append(losses, Loss{rank, host, fmt.Sprintf("saw the folder but did not reach rank 0 at port %d of %s", i.Port, i.Host)})
		} else {
			losses = append(losses, Loss{Rank: rank, Fate: unseen})
		}
	}
	return losses
}

func (r *reception) conclude(absent Losses) {
	members := slices.SortedFunc(maps.Values(r.arrived), func(a, b Member) int { return a.Rank - b.Rank })
	r.update(func() {
		r.Members, r.losses, r.blamed = members, append(slices.Clone(absent), r.losses...), len(absent)
	})
	r.tell(roster{Members: members, Losses: absent}.frame())
}
