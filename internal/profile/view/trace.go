package view

import (
	"encoding/json"
	"fmt"
	"io"
	"math"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// event is an entry of the Trace Event format, which Perfetto opens. Times are microseconds.
type event struct {
	Name     string         `json:"name"`
	Phase    string         `json:"ph"`
	Time     float64        `json:"ts"`
	Duration float64        `json:"dur,omitempty"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args"`
}

// WriteTrace writes each part as a process, with a track of stalls for each rank and the timeline's series as counters.
func WriteTrace(w io.Writer, rec recording.Recording) error {
	events := []event{}
	for i, part := range rec.Parts {
		pid, g := i+1, newGrid(recording.Recording{Parts: rec.Parts[i : i+1]})
		micros := func(at float64) float64 { return math.Round((at - rec.Parts[0].Started) * 1e6) }
		events = append(events, event{Name: "process_name", Phase: "M", Process: pid, Args: map[string]any{"name": part.Host}})
		named := map[int]bool{}
		for _, s := range append(g.worst(savesOf), g.worst(stallsOf)...) {
			tid := pid<<20 + s.Rank
			if !named[tid] {
				named[tid] = true
				events = append(events, event{Name: "thread_name", Phase: "M", Process: pid, Thread: tid, Args: map[string]any{"name": fmt.Sprintf("rank %d", s.Rank)}})
			}
			events = append(events, event{
				Name: string(s.Cause), Phase: "X", Time: micros(s.At), Duration: math.Floor(s.Seconds * 1e6), Process: pid, Thread: tid,
				Args: map[string]any{"lost_seconds": s.Lost, "where": s.Where, "path": s.Path},
			})
		}
		if len(g.edges) < 2 {
			continue
		}
		for _, lane := range g.lanes() {
			for _, series := range lane.Series {
				for n, v := range series.Values {
					if !math.IsNaN(v) && !math.IsInf(v, 0) {
						events = append(events, event{Name: lane.Title + ":", Phase: "C", Time: micros(g.edges[n]), Process: pid, Args: map[string]any{series.Name: v}})
					}
				}
			}
		}
	}
	return json.NewEncoder(w).Encode(map[string]any{"schema": 1, "displayTimeUnit": "ms", "traceEvents": events})
}
