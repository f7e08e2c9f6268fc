package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// join is the side of the meeting of every rank but 0.
func join(ctx context.Context, g *Group, c Config) error {
	me := Member{Rank: c.Rank, Host: NodeName()}
	l, leader, err := reach(ctx, c)
	if err == nil {
		g.update(func() { g.links[0] = l })
		err = g.greet(ctx, l, me, leader, c.Build)
	}
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("rank %d on %s %w", me.Rank, me.Host, err)
	}
	return err
}

// reach waits for the invitation and connects to rank 0.
func reach(ctx context.Context, c Config) (*link, Member, error) {
	v := newVenue(c)
	defer v.withdraw(c.Rank)
	deadline := time.Now().Add(c.Patience)
	var unreachable error
	failures := 0 // in a row
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		// Each time, because a rank that leaves may take the folder away.
		trouble := v.enter(c.Rank)
		if failures++; trouble == nil {
			failures = 0
		}
		if i, ok := v.read(); ok && trouble == nil {
			conn, err := i.dial(ctx, min(c.Patience, 20*time.Second))
			if err == nil {
				return newLink(conn, c.Patience), Member{Host: i.Host}, nil
			}
			// It may be a killed run's invitation, which rank 0 will replace.
			unreachable = fmt.Errorf("could not reach rank 0 on %s (%w); if a firewall is between them, set GPUFEED_ADDRESS to a :PORT that it lets through", i.Host, err)
		}
		switch {
		case time.Now().Before(deadline) && (trouble == nil || failures < 5):
		case trouble != nil:
			return nil, Member{}, fmt.Errorf("cannot come: %w", trouble)
		case unreachable != nil:
			return nil, Member{}, unreachable
		default:
			return nil, Member{}, fmt.Errorf("found no sign of rank 0 within %s: %s", c.Patience, v.unshared("rank 0 did not start"))
		}
		select {
		case <-ctx.Done():
			return nil, Member{}, context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}

// greet measures the clock, says hello and waits for the others.
func (g *Group) greet(ctx context.Context, l *link, me, leader Member, build string) error {
	ping := func() error { return l.send(notice(kindPing, g.clock.age())) }
	for range 8 {
		_ = ping() // a failure shows in the read
		f, err := l.receive()
		if err == nil {
			err = g.handle(0, l, f)
		}
		if err != nil {
			return fmt.Errorf("found that rank 0 %s", l.fate(err))
		}
	}
	best := g.clock.sounding()
	me.ClockAhead, me.RoundTrip = best.wallAhead, best.roundTrip
	_ = l.send(notice(kindHello, greeting{me, build}))
	go g.listen(leader, l)
	go func() {
		for ping() == nil {
			time.Sleep(min(g.Patience/8, time.Second))
		}
	}()

	body, err := g.awaitAnswer(ctx, rosterTopic)
	if err != nil {
		return fmt.Errorf("found that %w", err)
	}
	var r roster
	if err := json.Unmarshal(body, &r); err != nil {
		return err
	}
	if r.Refusal != "" {
		return errors.New(r.Refusal)
	}
	g.update(func() { g.Members, g.losses, g.blamed = r.Members, append(r.Losses, g.losses...), len(r.Losses) })
	return nil
}
