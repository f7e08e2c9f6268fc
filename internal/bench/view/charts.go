package view

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
)

// plot builds one timeline of all the phases, end to end.
type plot struct {
	report.Timeline
	buckets int // in all
}

// series returns a line's values, which are gaps until set.
func (p *plot) series(lane string, unit report.Unit, name string) report.Values {
	i := slices.IndexFunc(p.Lanes, func(l report.Lane) bool { return l.Title == lane })
	if i < 0 {
		i, p.Lanes = len(p.Lanes), append(p.Lanes, report.Lane{Title: lane, Unit: unit})
	}
	l := &p.Lanes[i]
	j := slices.IndexFunc(l.Series, func(s report.Series) bool { return s.Name == name })
	if j < 0 {
		j, l.Series = len(l.Series), append(l.Series, report.Series{Name: name, Values: slices.Repeat([]float64{math.NaN()}, p.buckets)})
	}
	return l.Series[j].Values
}

func intervals(p result.Phase) int { return max(len(p.Edges)-1, 0) }

// timeline shows the phases end to end, with the hosts and the storage beside the load.
func timeline(r *result.Result) report.Timeline {
	p := plot{Timeline: report.Timeline{Edges: report.Values{0}}}
	if r.Soak != nil && len(r.Phases) > 0 {
		p.Start = r.Phases[0].Started
	}
	for _, phase := range r.Phases {
		p.buckets += intervals(phase)
	}
	phases, events := report.Lane{Title: "Phases"}, report.Lane{Title: "Bursts and pauses"}
	var firsts []int
	for i, phase := range r.Phases {
		first := len(p.Edges) - 1
		start := p.Edges[first]
		for _, edge := range phase.Edges[min(1, len(phase.Edges)):] {
			p.Edges = append(p.Edges, start+edge)
		}
		phases.Spans = append(phases.Spans, report.Span{Label: phase.Name, From: start, To: start + phase.Seconds, Colour: i%2 + 1})
		for _, role := range phase.Roles {
			p.addRole(phase, role, first)
			for _, b := range role.Bursts {
				events.Spans = append(events.Spans, report.Span{Label: "burst", From: start + b.Start, To: start + b.Start + b.Seconds, Colour: 2})
			}
			for _, s := range role.Pauses {
				events.Spans = append(events.Spans, report.Span{Label: role.Name + " paused", From: start + s.Start, To: start + s.Start + s.Seconds, Colour: 4})
			}
		}
		firsts = append(firsts, first)
	}
	for i, phase := range r.Phases { // after the roles, so that their lanes come first
		for _, s := range phase.Telemetry {
			if lane, unit := laneOf(s); lane != "" && len(s.Values) == intervals(phase) {
				values := p.series(lane, unit, signalName(s))[firsts[i]:]
				for j, v := range s.Values {
					values[j] = v / cmp.Or(s.Limit, 1)
				}
			}
		}
	}
	if len(r.Phases) <= 8 {
		for i, phase := range r.Phases {
			phases.Title += [...]string{": ", ", "}[min(i, 1)] + phase.Name
		}
	}
	top := []report.Lane{phases}
	if r.Soak != nil {
		top, events.Title = nil, "Pauses and faults"
		for _, e := range r.Soak.Events {
			if at := e.Time.Sub(p.Start).Seconds(); e.Kind.IsFault() {
				events.Spans = append(events.Spans, report.Span{Label: string(e.Kind), From: at, To: at + 1, Colour: 3})
			}
		}
	}
	if len(events.Spans) > 0 {
		top = append(top, events)
	}
	p.Lanes = append(top, p.Lanes...)
	return p.Timeline
}

func (p *plot) addRole(phase result.Phase, role result.Role, first int) {
	line := role.Timeline
	for i := range min(intervals(phase), len(line.Ops), len(line.Bytes), len(line.P99)) {
		seconds := phase.Edges[i+1] - phase.Edges[i]
		if role.Kind != "metadata" {
			p.series("Bandwidth", report.BytesPerSecond, role.Name)[first+i] = float64(line.Bytes[i]) / seconds
		}
		p.series("Operations a second", report.Number, role.Name)[first+i] = float64(line.Ops[i]) / seconds
		if values := p.series("p99 latency", report.Seconds, role.Name); line.P99[i] > 0 {
			values[first+i] = line.P99[i]
		}
	}
}

func laneOf(s result.Signal) (string, report.Unit) {
	switch {
	case s.Limit > 0:
		return "Storage gauges, as a share of their limits", report.Ratio
	case s.Unit == "ratio":
		return "CPU and disk busy", report.Ratio
	case s.Name == "disk-queue":
		return "Disk queue", report.Number
	case strings.HasPrefix(s.Name, "network-") && s.Unit == "bytes_per_second":
		return "Network", report.BytesPerSecond
	case strings.HasPrefix(s.Name, "client-") && s.Unit == "seconds":
		return "File-system client latency", report.Seconds
	case s.Unit == "per_second":
		return "Client calls and errors a second", report.Number
	}
	return "", ""
}

// curve adds a tally's latency by percentile to a chart.
func curve(c *report.Curves, name string, t *result.Tally) {
	if t == nil || t.Histogram.Count() == 0 {
		return
	}
	c.Unit, c.Log = report.Seconds, true
	c.Points = []string{"p10", "p25", "p50", "p75", "p90", "p95", "p99", "p99.9", "p99.99", "max"}
	s := report.Series{Name: name}
	for _, q := range []float64{0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 0.9999, 1} {
		s.Values = append(s.Values, t.Histogram.Quantile(q).Seconds())
	}
	c.Series = append(c.Series, s)
}

// curves has a chart for each role, with a line for each phase.
func curves(r *result.Result) (blocks []report.Block) {
	const most = 8
	var charts []report.Curves
	eachRole(r, func(_ string, p result.Phase, role result.Role) {
		i := slices.IndexFunc(charts, func(c report.Curves) bool { return c.Title == role.Name })
		if i < 0 {
			i, charts = len(charts), append(charts, report.Curves{Title: role.Name})
		}
		if role.InsideBursts == nil || p.Steps != nil {
			curve(&charts[i], p.Name, &role.Tally)
			return
		}
		curve(&charts[i], p.Name+", between bursts", role.OutsideBursts)
		curve(&charts[i], p.Name+", inside bursts", role.InsideBursts)
	})
	for _, c := range charts[:min(len(charts), most)] {
		blocks = append(blocks, c)
	}
	return blocks
}
