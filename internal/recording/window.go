package recording

import (
	"cmp"
	"slices"

	"github.com/gpufeed/gpufeed/internal/histogram"
)

// How much detail a window keeps, however long it has grown.
const (
	keptStalls = 12
	keptSaves  = 64
	keptSteps  = 48
)

// Window is what happened on one node over a stretch of time: a second when
// written, and longer once rolled up. Times are seconds since 1970.
type Window struct {
	Start float64 `json:"start"`
	End   float64 `json:"end"`
	// First and Last bound the training so far, from the first batch's arrival to the end of
	// the latest wait. Last less First, summed over windows, is the time that ratios are of.
	First float64 `json:"first,omitempty"`
	Last  float64 `json:"last,omitempty"`

	// Lost and HostWait are the node's: each optimizer step counts its slowest rank. An amount
	// can be negative, where it corrects a step that an earlier window blamed on another rank.
	Lost     Shares  `json:"lost,omitempty"`
	HostWait float64 `json:"host_wait,omitempty"`
	// Steps is a sample, the same on every node, for finding the slowest rank across nodes.
	Steps []Step `json:"steps,omitempty"`

	Ranks   map[int]*Rank       `json:"ranks,omitempty"`
	Loaders map[string]*Loading `json:"loaders,omitempty"`
	Copies  Copies              `json:"copies,omitzero"`
	// StepTime is from one batch to the next, and Stall is what each batch lost, on every rank.
	StepTime histogram.Histogram `json:"step_time,omitzero"`
	Stall    histogram.Histogram `json:"stall,omitzero"`
	// Stalls and Saves are the worst ones; SaveCount counts them all.
	Stalls    []Stall `json:"stalls,omitempty"`
	Saves     []Stall `json:"saves,omitempty"`
	SaveCount int     `json:"save_count,omitempty"`

	// Threads is what the job's busy threads did, in seconds, while no loader was being timed.
	Threads Shares  `json:"threads,omitempty"`
	Metrics Metrics `json:"metrics,omitempty"`
}

// Step is what one optimizer step lost on a node, checkpoints aside.
type Step struct {
	Number int64   `json:"n"`
	Lost   float64 `json:"lost"`
}

// Priority orders steps at random, but alike everywhere. A window keeps the lowest.
func (s Step) Priority() uint64 { return uint64(s.Number) * 0x9e3779b97f4a7c15 }

// Rank is one training process's own figures.
type Rank struct {
	Batches  int64   `json:"batches,omitempty"`
	HostWait float64 `json:"host_wait,omitempty"`
	// OnGPU is the part of HostWait whose loss was measured with CUDA events, or bounded by the GPU's counters.
	OnGPU float64 `json:"on_gpu,omitempty"`
	Lost  Shares  `json:"lost,omitempty"`
	// WarmUp is the longest that it worked on one of its first batches, compiling and tuning kernels.
	WarmUp float64 `json:"warm_up,omitempty"`
}

// Loading is one loader's figures, summed over ranks.
type Loading struct {
	Batches int64 `json:"batches,omitempty"`
	Epochs  int64 `json:"epochs,omitempty"`
	// Updates counts the batches that an optimizer step followed. A validation loader has none.
	Updates  int64   `json:"updates,omitempty"`
	HostWait float64 `json:"host_wait,omitempty"`
	Lost     Shares  `json:"lost,omitempty"`
	// Work is the time that making Fetches batches took, whether or not anyone waited for them.
	Work    Shares `json:"work,omitempty"`
	Fetches int64  `json:"fetches,omitempty"`
	// Opens counts Python's opens alone; ReadBytes is what read calls returned.
	Opens     float64 `json:"opens,omitempty"`
	ReadBytes float64 `json:"read_bytes,omitempty"`
	// Unseen counts the fetches that those two leave out: a worker's first and last, when its counters could not be read.
	Unseen int64 `json:"unseen_fetches,omitempty"`
}

// Reads estimates the bytes and opens of all the fetches, taking the unseen ones to be like the rest.
func (l *Loading) Reads() (bytes, opens float64) {
	scale := 1.0
	if l.Unseen > 0 && l.Unseen < l.Fetches {
		scale = float64(l.Fetches) / float64(l.Fetches-l.Unseen)
	}
	return scale * l.ReadBytes, scale * l.Opens
}

// Copies counts the timed copies to the GPU.
type Copies struct {
	Count         int64   `json:"count"`
	Bytes         float64 `json:"bytes"`
	PageableBytes float64 `json:"pageable_bytes"`
}

// Stall is one wait. A save also has its method, path and size.
type Stall struct {
	At      float64 `json:"at"`
	Seconds float64 `json:"seconds"`
	Lost    float64 `json:"lost_seconds"`
	Rank    int     `json:"rank"`
	Cause   Cause   `json:"cause"`
	Where   string  `json:"where,omitempty"`
	Method  string  `json:"method,omitempty"`
	Path    string  `json:"path,omitempty"`
	Bytes   int64   `json:"bytes,omitempty"`
	// Synchronous is why a save through gpufeed could not go into the background.
	Synchronous string `json:"synchronous,omitempty"`
}

// Rank returns a rank's figures, adding the rank if it is new.
func (w *Window) Rank(rank int) *Rank { return entry(&w.Ranks, rank) }

// Loader returns a loader's figures, adding the loader if it is new.
func (w *Window) Loader(name string) *Loading { return entry(&w.Loaders, name) }

func entry[K comparable, V any](m *map[K]*V, key K) *V {
	if *m == nil {
		*m = map[K]*V{}
	}
	if (*m)[key] == nil {
		(*m)[key] = new(V)
	}
	return (*m)[key]
}

// Merge adds another window. Totals and distributions stay exact; only the lesser stalls go.
func (w *Window) Merge(o *Window) {
	w.Start, w.End = earliest(w.Start, o.Start), max(w.End, o.End)
	w.First, w.Last = earliest(w.First, o.First), max(w.Last, o.Last)
	w.Lost.AddScaled(o.Lost, 1)
	w.HostWait += o.HostWait
	for rank, r := range o.Ranks {
		if into := w.Rank(rank); r != nil {
			into.Batches += r.Batches
			into.HostWait += r.HostWait
			into.OnGPU += r.OnGPU
			into.WarmUp += r.WarmUp
			into.Lost.AddScaled(r.Lost, 1)
		}
	}
	for name, l := range o.Loaders {
		if into := w.Loader(name); l != nil {
			into.add(l)
		}
	}
	w.Copies = Copies{w.Copies.Count + o.Copies.Count, w.Copies.Bytes + o.Copies.Bytes, w.Copies.PageableBytes + o.Copies.PageableBytes}
	w.StepTime.Merge(&o.StepTime)
	w.Stall.Merge(&o.Stall)
	w.Steps = append(w.Steps, o.Steps...)
	w.Stalls = append(w.Stalls, o.Stalls...)
	w.Saves = append(w.Saves, o.Saves...)
	w.SaveCount += o.SaveCount
	w.Threads.AddScaled(o.Threads, 1)
	w.Metrics.Merge(o.Metrics)
	w.Trim()
}

func (l *Loading) add(o *Loading) {
	l.Batches += o.Batches
	l.Epochs += o.Epochs
	l.Updates += o.Updates
	l.HostWait += o.HostWait
	l.Lost.AddScaled(o.Lost, 1)
	l.Work.AddScaled(o.Work, 1)
	l.Fetches += o.Fetches
	l.Opens += o.Opens
	l.ReadBytes += o.ReadBytes
	l.Unseen += o.Unseen
}

// Trim drops the detail beyond what a window keeps, leaving the worst stalls first.
func (w *Window) Trim() {
	worst := func(stalls []Stall, n int) []Stall {
		slices.SortStableFunc(stalls, func(a, b Stall) int { return cmp.Compare(b.Lost, a.Lost) })
		return stalls[:min(len(stalls), n)]
	}
	w.Stalls, w.Saves = worst(w.Stalls, keptStalls), worst(w.Saves, keptSaves)
	// A step that spans two windows is in both, with its total so far.
	slices.SortFunc(w.Steps, func(a, b Step) int {
		return cmp.Or(cmp.Compare(a.Priority(), b.Priority()), cmp.Compare(b.Lost, a.Lost))
	})
	w.Steps = slices.CompactFunc(w.Steps, func(a, b Step) bool { return a.Number == b.Number })
	w.Steps = w.Steps[:min(len(w.Steps), keptSteps)]
}

func earliest(a, b float64) float64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}
