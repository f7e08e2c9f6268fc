package soak

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

var began = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// round is the nth minute of a soak.
func round(n, ops int) result.Phase {
	r := result.Role{Name: "dataset", Pauses: []result.Pause{{Start: 1, Seconds: 1 + float64(n%7), Ranks: 1}}}
	r.Ops, r.Bytes = int64(ops), int64(ops)*10
	r.Histogram.Record(time.Millisecond)
	r.Finish(60)
	return result.Phase{
		Name: "soak", Started: began.Add(time.Duration(n) * time.Minute), Seconds: 60, Roles: []result.Role{r},
		Telemetry: []result.Signal{{Name: "cpu", Mean: 0.5}},
	}
}

func TestAMonthOfRoundsKeepsItsTotalsAndABoundedRecord(t *testing.T) {
	const rounds = 30 * 24 * 60
	b := NewBook(began, 0, nil)
	for n := range rounds {
		b.Add(round(n, 600), true)
	}
	b.Log(result.Event{Time: began.Add(rounds * time.Minute), Kind: result.EventError, Detail: "EIO"}, "node7")
	s, p := b.Summary(), b.Phases()[0]
	r := p.Roles[0]
	var plotted int64
	for _, n := range r.Timeline.Ops {
		plotted += n
	}
	if r.Ops != 600*rounds || plotted != r.Ops || r.IOPS != 10 || p.Edges[len(p.Edges)-1] != 60*rounds || len(p.Telemetry[0].Values) != len(p.Edges)-1 {
		t.Errorf("%d operations at %v a second, %d plotted, up to %v s", r.Ops, r.IOPS, plotted, p.Edges[len(p.Edges)-1])
	}
	if last := s.Events[len(s.Events)-1]; s.Counts[result.EventPause] != rounds || last.Node != "node7" || r.Pauses[0].Seconds != 7 {
		t.Errorf("counts %v, last event %+v, a kept pause of %v s", s.Counts, last, r.Pauses[0].Seconds)
	}
	saved, err := json.Marshal([]any{s, p})
	if testkit.Must(t, err); len(saved) > 100_000 {
		t.Errorf("the record has grown to %d bytes", len(saved))
	}
}

func TestDriftIsLoggedOnceAndABadRoundIsNone(t *testing.T) {
	var log []string
	b := NewBook(began, 0, func(e result.Event) {
		if e.Kind != result.EventPause {
			log = append(log, fmt.Sprint(e.Time.Minute(), " ", e.Kind))
		}
	})
	for n, ops := range []int{100, 100, 100, 100, 100, 100, 5, 100, 100, 100, 100, 100, 60, 60, 60, 60, 60, 60, 100, 100, 100} {
		b.Add(round(n, ops), true)
	}
	if got, want := fmt.Sprint(log), "[14 drift 20 recovery]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestRepeatsAreCountedInOneEvent(t *testing.T) {
	b := NewBook(began, 0, nil)
	for range 3 {
		b.Log(result.Event{Time: began, Kind: result.EventError, Detail: "EIO"}, "")
	}
	if s := b.Summary(); len(s.Events) != 1 || s.Events[0].Repeats != 2 || s.Counts[result.EventError] != 3 {
		t.Errorf("%+v", s)
	}
}
