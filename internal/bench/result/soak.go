package result

import (
	"slices"
	"time"
)

// Soak is the log of a long run. Its totals are the result's one phase.
type Soak struct {
	PlannedSeconds float64 `json:"planned_seconds"`
	Seconds        float64 `json:"seconds"`
	Rounds         int     `json:"rounds"`
	// Counts has every event, also those that Events had no room for.
	Counts map[EventKind]int `json:"counts"`
	Events []Event           `json:"events"`
	Drift  []Drift           `json:"drift,omitempty"`
}

// EventKind is what happened.
type EventKind string

// The kinds. The first five are faults.
const (
	EventWrongData EventKind = "wrong-data"
	EventError     EventKind = "error"
	EventTimeout   EventKind = "timeout"
	EventMountLost EventKind = "mount-lost"
	EventRankLost  EventKind = "rank-lost"
	EventPause     EventKind = "pause"
	EventDrift     EventKind = "drift"
	EventRecovery  EventKind = "recovery"
)

// Faults lists the kinds of event that fail a soak.
func Faults() []EventKind {
	return []EventKind{EventWrongData, EventError, EventTimeout, EventMountLost, EventRankLost}
}

// IsFault reports whether the kind fails a soak.
func (k EventKind) IsFault() bool { return slices.Contains(Faults(), k) }

// Event is a line of the log.
type Event struct {
	Time    time.Time `json:"time"`
	Kind    EventKind `json:"kind"`
	Node    string    `json:"node,omitempty"`
	Detail  string    `json:"detail"`
	Seconds float64   `json:"seconds,omitempty"`
	// Repeats counts how often the same happened again straight afterwards.
	Repeats int `json:"repeats,omitempty"`
}

// Drift sets a role's latest rounds against its first, by their medians.
type Drift struct {
	Role            string  `json:"role"`
	ThroughputRatio float64 `json:"throughput_ratio"`
	P99Ratio        float64 `json:"p99_ratio"`
}
