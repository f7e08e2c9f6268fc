package view

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// mostSpans keeps a page of a long run quick to draw.
const mostSpans = 3000

// grid lays every part's windows over one set of buckets.
type grid struct {
	windows []*recording.Window
	edges   []float64
	// metrics has every key that any window has, which spares each series a search of them all.
	metrics recording.Metrics
}

func newGrid(rec recording.Recording) grid {
	g := grid{metrics: recording.Metrics{}}
	for _, part := range rec.Parts {
		for i := range part.Windows {
			if w := &part.Windows[i]; w.End > w.Start {
				g.windows = append(g.windows, w)
				maps.Copy(g.metrics, w.Metrics)
			}
		}
	}
	slices.SortFunc(g.windows, func(a, b *recording.Window) int { return cmp.Compare(a.Start, b.Start) })
	for _, w := range g.windows { // nodes' windows interleave: take an edge only if it makes a bucket of about their size
		if len(g.edges) == 0 || w.Start > g.edges[len(g.edges)-1]+1e-3 {
			g.edges = append(g.edges, w.Start)
		}
		if w.End-g.edges[len(g.edges)-1] >= 0.75*(w.End-w.Start) {
			g.edges = append(g.edges, w.End)
		}
	}
	return g
}

// average is a series of each bucket's mean over nodes and time, with gaps where value has none.
func (g grid) average(name string, colour int, value func(*recording.Window) (float64, bool)) report.Series {
	sums, weights := make(report.Values, len(g.edges)-1), make([]float64, len(g.edges)-1)
	for _, w := range g.windows {
		v, ok := value(w)
		i, _ := slices.BinarySearch(g.edges, w.Start)
		for i = max(i-1, 0); ok && i < len(sums) && g.edges[i] < w.End; i++ {
			if overlap := min(w.End, g.edges[i+1]) - max(w.Start, g.edges[i]); overlap > 1e-3 {
				sums[i], weights[i] = sums[i]+v*overlap, weights[i]+overlap
			}
		}
	}
	for i := range sums {
		sums[i] /= weights[i]
	}
	return report.Series{Name: name, Colour: colour, Values: sums}
}

func (g grid) mean(name string, metric recording.Metric) report.Series {
	subjects := g.metrics.Subjects(metric)
	return g.average(name, 0, func(w *recording.Window) (float64, bool) {
		var sum, seconds float64
		for _, subject := range subjects {
			sum, seconds = sum+w.Metrics.Sum(metric, subject), seconds+w.Metrics.Seconds(metric, subject)
		}
		return sum / seconds, seconds > 0
	})
}

// lanes are the series of a recording that have anything to show.
func (g grid) lanes() []report.Lane {
	lost := report.Lane{Title: "Time lost", Unit: report.Ratio, Stacked: true}
	for _, cause := range recording.Causes() {
		s := g.average(string(cause), colour(cause), func(w *recording.Window) (float64, bool) {
			// A wait counts when it ends, so a window can hold more than its own length.
			return max(w.Lost.Of(cause), 0) / max(w.End-w.Start, w.Last-w.First, w.Lost.Total()), true
		})
		if slices.ContainsFunc(s.Values, func(v float64) bool { return v >= 0.005 }) {
			lost.Series = append(lost.Series, s)
		}
	}
	storage := report.Lane{Title: "Storage", Unit: report.BytesPerSecond, Series: []report.Series{g.mean("the job's reads", recording.JobRead)}}
	for _, mount := range g.metrics.Subjects(recording.MountRead) {
		for i, metric := range []recording.Metric{recording.MountRead, recording.MountWrite} {
			storage.Series = append(storage.Series, g.average(mount+[]string{" reads", " writes"}[i], 0, func(w *recording.Window) (float64, bool) { return w.Metrics.Get(metric, mount) }))
		}
	}
	lanes := []report.Lane{
		{Title: "GPU activity", Unit: report.Ratio, Series: []report.Series{
			g.mean("SM activity", recording.GPUSMActive), g.mean("tensor cores", recording.GPUTensorActive), g.mean("GPU_UTIL", recording.GPUUtil)}},
		lost,
		{Title: "Batches a second", Series: []report.Series{g.average("each rank", 0, batchRate)}},
		storage,
		{Title: "PCIe", Unit: report.BytesPerSecond, Series: []report.Series{g.mean("to the GPU", recording.GPUPCIeIn), g.mean("from the GPU", recording.GPUPCIeOut)}},
		{Title: "Host", Unit: report.Ratio, Series: []report.Series{
			g.mean("CPU busy", recording.CPUBusy), g.mean("I/O pressure", recording.PressureIO), g.mean("memory pressure", recording.PressureMemory), g.mean("CPU quota hit", recording.JobThrottled)}},
	}
	for i := range lanes {
		lanes[i].Series = slices.DeleteFunc(lanes[i].Series, func(s report.Series) bool {
			return !slices.ContainsFunc(s.Values, func(v float64) bool { return !math.IsNaN(v) })
		})
	}
	return slices.DeleteFunc(lanes, func(l report.Lane) bool { return len(l.Series) == 0 })
}

func batchRate(w *recording.Window) (float64, bool) {
	var most int64
	for _, r := range w.Ranks {
		if r != nil {
			most = max(most, r.Batches)
		}
	}
	return float64(most) / (w.End - w.Start), w.End-w.Start > 0.5
}

// worst returns the largest of the stalls that pick chooses from each window.
func (g grid) worst(pick func(*recording.Window) []recording.Stall) (stalls []recording.Stall) {
	least := math.Inf(-1)
	trim := func() {
		slices.SortFunc(stalls, func(a, b recording.Stall) int { return cmp.Or(cmp.Compare(b.Lost, a.Lost), cmp.Compare(a.At, b.At)) })
		if len(stalls) > mostSpans {
			stalls, least = stalls[:mostSpans], stalls[mostSpans].Lost
		}
	}
	for _, w := range g.windows {
		for _, s := range pick(w) {
			if s.Lost > least {
				stalls = append(stalls, s)
			}
		}
		if len(stalls) > 2*mostSpans {
			trim()
		}
	}
	trim()
	return stalls
}

func savesOf(w *recording.Window) []recording.Stall  { return w.Saves }
func stallsOf(w *recording.Window) []recording.Stall { return w.Stalls }

func timeline(rec recording.Recording) report.Timeline {
	g := newGrid(rec)
	if len(g.edges) < 3 {
		return report.Timeline{}
	}
	start := rec.Parts[0].Started
	t := report.Timeline{Start: recording.Time(start), Lanes: g.lanes()}
	for _, edge := range g.edges {
		t.Edges = append(t.Edges, edge-start)
	}
	at := slices.IndexFunc(t.Lanes, func(l report.Lane) bool { return l.Stacked }) + 1
	for title, pick := range []func(*recording.Window) []recording.Stall{savesOf, stallsOf} {
		lane := report.Lane{Title: []string{"Checkpoints", "Longest stalls"}[title]}
		for _, s := range g.worst(pick) {
			label := fmt.Sprintf("rank %d lost %s: %s %s", s.Rank, units.Seconds(s.Lost), s.Cause, cmp.Or(s.Path, s.Where))
			lane.Spans = append(lane.Spans, report.Span{Label: label, From: s.At - start, To: s.At + s.Seconds - start, Colour: colour(s.Cause)})
		}
		if len(lane.Spans) > 0 {
			t.Lanes = slices.Insert(t.Lanes, at, lane)
		}
	}
	return t
}
