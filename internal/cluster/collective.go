package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
)

// Decide has every rank give a value. Rank 0 passes each to take, one at a time
// and in no set order, and what decide then returns goes to all.
//
// A lost rank is left out. The error is for a lost rank 0, and nothing else
// interrupts the call, so that ranks can still pool their results after Ctrl-C.
func Decide[In, Out any](g *Group, mine In, take func(rank int, v In), decide func() Out) (Out, error) {
	return exchange(context.Background(), g, "", mine, take, decide)
}

// Gather is Decide with no answer.
func Gather[In any](g *Group, mine In, take func(rank int, v In)) error {
	_, err := Decide(g, mine, take, func() bool { return true })
	return err
}

// Broadcast waits for every rank, and returns rank 0's value.
func Broadcast[T any](g *Group, v T) (T, error) {
	return Decide(g, true, func(int, bool) {}, func() T { return v })
}

// Max waits for every rank and returns the largest of their values. Calls on
// different topics may overlap each other and any other collective. Once ctx
// has cut a call short, its topic must not be used again.
func Max[T ~int | ~int64 | ~float64](ctx context.Context, g *Group, topic string, mine T) (T, error) {
	most := mine
	return exchange(ctx, g, "max "+topic, mine, func(_ int, v T) { most = max(most, v) }, func() T { return most })
}

func exchange[In, Out any](ctx context.Context, g *Group, topic string, mine In, take func(int, In), decide func() Out) (out Out, err error) {
	if !g.Leads() {
		part, err := newFrame(kindPart, topic, mine)
		if err != nil {
			return out, g.leave(err)
		}
		g.tell(part)
		answer, err := g.awaitAnswer(ctx, topic)
		if err == nil {
			err = g.leave(json.Unmarshal(answer, &out))
		}
		return out, err
	}

	take(0, mine)
	var taking sync.Mutex
	var decoders errgroup.Group
	decoders.SetLimit(runtime.NumCPU())
	err = g.awaitParts(ctx, topic, func(l letter) {
		decoders.Go(func() error {
			var v In
			if err := json.Unmarshal(l.body, &v); err != nil {
				return g.leave(fmt.Errorf("rank %d is out of step: %w", l.from, err))
			}
			taking.Lock()
			defer taking.Unlock()
			take(l.from, v)
			return nil
		})
	})
	if err = errors.Join(err, decoders.Wait()); err != nil {
		return out, err
	}
	if out = decide(); len(g.Members) == 1 {
		return out, nil
	}
	answer, err := newFrame(kindAnswer, topic, out)
	if err == nil {
		g.tell(answer)
	}
	return out, g.leave(err)
}

// leave closes the group on an error, since the others would wait for this rank for ever.
func (g *Group) leave(err error) error {
	if err != nil {
		g.Close()
	}
	return err
}

var errLeft = errors.New("this rank has left its group")

func (g *Group) awaitAnswer(ctx context.Context, topic string) (answer []byte, err error) {
	waited := g.await(ctx, func() bool {
		switch letters := g.mail[topic]; {
		case len(letters) > 0:
			answer = letters[0].body
			delete(g.mail, topic)
		case g.closed:
			err = errLeft
		case g.links[0] == nil:
			err = g.losses
		}
		return answer != nil || err != nil
	})
	return answer, errors.Join(waited, err)
}

// awaitParts hands over letters as they come, until every live rank has sent one.
func (g *Group) awaitParts(ctx context.Context, topic string, deliver func(letter)) error {
	heard := map[int]bool{}
	for {
		var letters []letter
		err := g.await(ctx, func() bool {
			if letters = g.mail[topic]; len(letters) > 0 {
				delete(g.mail, topic)
				return true
			}
			if len(heard) < len(g.links) {
				return false
			}
			for rank := range g.links {
				if !heard[rank] {
					return false
				}
			}
			return true
		})
		if len(letters) == 0 {
			return err
		}
		for i, l := range letters {
			heard[l.from], letters[i] = true, letter{} // so that each body is freed once it is decoded
			deliver(l)
		}
	}
}

// await returns once ready does, which is called with the lock held.
func (g *Group) await(ctx context.Context, ready func() bool) error {
	for {
		g.mu.Lock()
		done, changed := ready(), g.changed
		g.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
