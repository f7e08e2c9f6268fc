package drain

import (
	"context"
	"sync"
	"time"
)

// pacer holds all of a node's deliveries together to a rate. Unlike a token bucket's
// waiters, its waiters can all be let go at once when the job is being ended.
type pacer struct {
	mu     sync.Mutex
	free   time.Time     // when the bytes admitted so far will have been paid for
	lifted chan struct{} // closed while hurrying
}

func newPacer() *pacer { return &pacer{lifted: make(chan struct{})} }

func (p *pacer) hurry(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.lifted:
		if !on {
			p.lifted, p.free = make(chan struct{}), time.Time{}
		}
	default:
		if on {
			close(p.lifted)
		}
	}
}

// at returns a store.Options.Pace for a rate in bytes a second; zero is no limit.
func (p *pacer) at(rate float64) func(context.Context, int) error {
	if rate <= 0 {
		return nil
	}
	return func(ctx context.Context, bytes int) error {
		turn, lifted := p.admit(time.Duration(float64(bytes) / rate * float64(time.Second)))
		select {
		case <-ctx.Done():
		case <-lifted:
		case <-time.After(time.Until(turn)):
		}
		return ctx.Err()
	}
}

func (p *pacer) admit(cost time.Duration) (turn time.Time, lifted <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now := time.Now(); p.free.Before(now) {
		p.free = now
	}
	p.free = p.free.Add(cost)
	return p.free, p.lifted
}
