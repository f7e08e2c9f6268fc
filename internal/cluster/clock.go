package cluster

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// clock reads the group's time, which is how long rank 0 has been running.
// It rests on monotonic clocks alone, so a step in a host's time of day moves nothing.
type clock struct {
	born time.Time

	mu     sync.Mutex
	recent []sounding
	best   sounding
}

// pong is rank 0's reply to a ping.
type pong struct {
	Asked time.Duration // on the asker's clock
	Group time.Duration
	Wall  time.Time
}

// sounding is one measurement of rank 0's clocks, right to within half its round trip.
type sounding struct {
	roundTrip time.Duration
	toGroup   time.Duration // added to this process's age
	wallAhead time.Duration // of this host's time of day over rank 0's
}

func (c *clock) age() time.Duration { return time.Since(c.born) }

// observe trusts the quickest of the recent round trips: it was the least
// delayed, and it is too recent for the clocks to have drifted.
func (c *clock) observe(p pong) {
	const kept = 32
	now := time.Now()
	trip := now.Sub(c.born) - p.Asked
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = append(c.recent[max(len(c.recent)+1-kept, 0):], sounding{trip, p.Group - p.Asked - trip/2, now.Add(-trip / 2).Sub(p.Wall)})
	c.best = slices.MinFunc(c.recent, func(a, b sounding) int { return cmp.Compare(a.roundTrip, b.roundTrip) })
}

func (c *clock) sounding() sounding {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.best
}

// Now is the time on the clock that all ranks share.
func (g *Group) Now() time.Duration { return g.clock.age() + g.clock.sounding().toGroup }

// Local is the moment at which the shared clock reads t.
func (g *Group) Local(t time.Duration) time.Time {
	return g.clock.born.Add(t - g.clock.sounding().toGroup)
}

// Notice is how far ahead to set a moment so that every rank hears of it in time.
func (g *Group) Notice() time.Duration {
	if len(g.Members) == 1 {
		return 0
	}
	var slowest time.Duration
	for _, m := range g.Members {
		slowest = max(slowest, m.RoundTrip)
	}
	return 20*time.Millisecond + 2*min(slowest, 250*time.Millisecond) + time.Duration(len(g.Members))*500*time.Microsecond
}
