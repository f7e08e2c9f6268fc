package agent

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// Collector is the health of one source of facts.
type Collector struct {
	Name string `json:"name"`
	// OK says that its last finished run succeeded, and Error why not.
	OK    bool   `json:"ok"`
	Error string `json:"error,omitempty"`
	// Age is the time since it last succeeded, or since the agent started.
	Age      float64 `json:"age_seconds"`
	Duration float64 `json:"duration_seconds"`
	// Stale says that it has missed several turns, by failing or by hanging.
	Stale bool `json:"stale"`
}

// health runs collectors and keeps their state, under a lock that nothing holds for long.
type health struct {
	log *slog.Logger

	mu    sync.Mutex
	known []*collector
}

type collector struct {
	Collector
	period    time.Duration
	succeeded time.Time
}

// patience is how long something that should happen once a period may take before it is stale.
func patience(period time.Duration) time.Duration { return 3*period + 2*time.Second }

// start runs collect once a period until ctx ends, and then closes the channel that it returns.
func (h *health) start(ctx context.Context, name string, period time.Duration, collect func() error) <-chan struct{} {
	c, done := &collector{Collector: Collector{Name: name}, period: period, succeeded: time.Now()}, make(chan struct{})
	h.mu.Lock()
	h.known = append(h.known, c)
	h.mu.Unlock()
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			began := time.Now()
			h.finished(c, began, safely(collect))
			select {
			case <-ctx.Done():
			case <-time.After(max(period-time.Since(began), period/2)):
			}
		}
	}()
	return done
}

func (h *health) finished(c *collector, began time.Time, err error) {
	h.mu.Lock()
	was := c.Error
	c.OK, c.Error, c.Duration = err == nil, "", time.Since(began).Seconds()
	if err == nil {
		c.succeeded = time.Now()
	} else {
		c.Error = err.Error()
	}
	h.mu.Unlock()
	if err != nil && was == "" {
		h.log.Warn("collector failed", "collector", c.Name, "error", err)
	} else if err == nil && was != "" {
		h.log.Info("collector recovered", "collector", c.Name)
	}
}

func (h *health) report(now time.Time) (all []Collector) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.known {
		age, shown := now.Sub(c.succeeded), c.Collector
		shown.Age, shown.Stale = max(age.Seconds(), 0), age > patience(c.period)
		all = append(all, shown)
	}
	return all
}

// safely keeps one collector's bug from ending the rest.
func safely(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("a bug in gpufeed: %v", r)
		}
	}()
	return f()
}
