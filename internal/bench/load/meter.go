package load

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
)

// operation is a kind of call. The first two equal engine.Read and engine.Write.
type operation int

const (
	opRead operation = iota
	opWrite
	opOpen
	opFsync
	opStat
	opList
	opCreate
	opDelete
	operations
)

func (o operation) String() string {
	return [...]string{"read", "write", "open", "fsync", "stat", "list", "create", "delete"}[o]
}

type tally result.Tally

func (t *tally) record(latency time.Duration) {
	t.Ops++
	t.Histogram.Record(latency)
}

// meter holds what a worker did since the recorder last emptied it. The worker
// locks it once for each batch of completions and never across a call, so the
// recorder can read it even when the worker is stuck.
type meter struct {
	// waiting is when the worker last made progress, or 0 if it has nothing outstanding.
	waiting atomic.Int64

	mu      sync.Mutex
	tallies [operations][2]tally // outside and inside bursts
	pauses  []span
	longest time.Duration // between completions
	missed  int64
}

func (m *meter) tally(op operation, inBurst bool) *tally {
	if inBurst {
		return &m.tallies[op][1]
	}
	return &m.tallies[op][0]
}

// waitFrom notes that something is outstanding, unless something already was.
func (m *meter) waitFrom(now time.Duration) {
	if m.waiting.Load() == 0 {
		m.waiting.Store(int64(now))
	}
}

// progress notes a completion, and a pause if it was long in coming. mu is held.
func (m *meter) progress(now time.Duration, moreOutstanding bool) {
	var next int64
	if moreOutstanding {
		next = int64(now)
	}
	since := time.Duration(m.waiting.Swap(next))
	if m.longest = max(m.longest, now-since); now-since > result.PauseThreshold {
		m.pauses = append(m.pauses, span{from: since, to: now})
	}
}
