package recording

import (
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Cause is what the fetching thread was doing while time was lost.
type Cause string

// The causes.
const (
	StorageRead     Cause = "storage-read"
	StorageMetadata Cause = "storage-metadata"
	Network         Cause = "network"
	Preprocessing   Cause = "preprocessing"
	CPUContention   Cause = "cpu-contention"
	MemoryPressure  Cause = "memory-pressure"
	WorkerStartup   Cause = "worker-startup"
	BatchHandoff    Cause = "batch-handoff"
	HostToDevice    Cause = "host-to-device"
	Checkpoint      Cause = "checkpoint"
	Other           Cause = "other"
)

// Causes lists them all, in a fixed order.
func Causes() []Cause {
	return []Cause{StorageRead, StorageMetadata, Preprocessing, Checkpoint, Network, CPUContention, MemoryPressure, WorkerStartup, BatchHandoff, HostToDevice, Other}
}

// Blame is a cause with the mount or peer behind it, if one is known.
type Blame struct {
	Cause Cause
	Where string
}

// MarshalText lets a Blame be a JSON key: "storage-read /data".
func (b Blame) MarshalText() ([]byte, error) {
	if b.Where == "" {
		return []byte(b.Cause), nil
	}
	return []byte(string(b.Cause) + " " + b.Where), nil
}

// UnmarshalText reads what MarshalText wrote.
func (b *Blame) UnmarshalText(text []byte) error {
	cause, where, _ := strings.Cut(string(text), " ")
	*b = Blame{Cause(cause), where}
	return nil
}

// Shares divides an amount, usually of seconds, by blame.
type Shares map[Blame]float64

// Add gives one blame an amount.
func (s *Shares) Add(b Blame, amount float64) {
	const mostPlaces = 64 // a crawler meets new peers for ever
	if amount == 0 {
		return
	}
	if *s == nil {
		*s = Shares{}
	}
	if _, known := (*s)[b]; !known && len(*s) >= mostPlaces {
		b.Where = ""
	}
	(*s)[b] += amount
}

// AddScaled adds other's amounts times a factor.
func (s *Shares) AddScaled(other Shares, factor float64) {
	for b, amount := range other {
		s.Add(b, amount*factor)
	}
}

// Spread divides an amount in the proportions of like. With nothing to go by, it is unexplained.
func (s *Shares) Spread(amount float64, like Shares) {
	if total := like.Total(); total > 0 {
		s.AddScaled(like, amount/total)
	} else {
		s.Add(Blame{Cause: Other}, amount)
	}
}

// Total is the whole amount.
func (s Shares) Total() (total float64) {
	for _, amount := range s {
		total += amount
	}
	return total
}

// Of is the amount of the given causes, wherever they arose.
func (s Shares) Of(causes ...Cause) (total float64) {
	for b, amount := range s {
		if slices.Contains(causes, b.Cause) {
			total += amount
		}
	}
	return total
}

// Ranked lists the blames, largest first.
func (s Shares) Ranked() []Blame {
	return slices.SortedFunc(maps.Keys(s), func(a, b Blame) int {
		return cmp.Or(cmp.Compare(s[b], s[a]), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Where, b.Where))
	})
}

// Top is the largest cause, with the place that has most of it.
func (s Shares) Top() Blame {
	top, most := Blame{Cause: Other}, 0.0
	for _, b := range s.Ranked() {
		if amount := s.Of(b.Cause); amount > most*(1+1e-9) {
			top, most = b, amount
		}
	}
	return top
}
