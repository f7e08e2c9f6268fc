package view

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Compare returns the comparison of two results, which is the JSON, and its document.
func Compare(before, after *result.Result) (*result.Comparison, report.Document, error) {
	c, err := result.Compare(before, after)
	if err != nil {
		return nil, report.Document{}, err
	}
	c.Summary = comparisonAnswer(c)
	d := report.Document{Title: "gpufeed compare", Answer: c.Summary}
	if len(c.Caveats) > 0 {
		d.Tone = report.Warn
	}
	figures := report.Table{Header: []string{"", "Before", "After"}}
	for _, f := range c.Figures {
		figures.Add(describeFigure(f))
	}
	throughput := report.Table{Header: []string{"Phase", "Role", "Before", "After", "Change"}}
	tail := report.Table{Header: []string{"Phase", "Role", "Before", "After", "Change", "Pauses"}}
	var charts []report.Block
	for _, r := range c.Roles {
		throughput.Add(r.Phase, r.Role, rate(r.Before), rate(r.After), change(r.ThroughputRatio))
		tail.Add(r.Phase, r.Role, latency(r.Before.Latency.P99), latency(r.After.Latency.P99), change(r.P99Ratio),
			fmt.Sprintf("%d, then %d", r.Before.Pauses, r.After.Pauses))
		chart := report.Curves{Title: r.Phase + ": " + r.Role}
		curve(&chart, "before", r.Before.Tally)
		curve(&chart, "after", r.After.Tally)
		charts = append(charts, chart)
	}
	d.Add("", figures)
	d.Add("Throughput", throughput)
	d.Add("p99 latency", tail)
	d.Add("Not like for like", report.List(c.Caveats))
	d.AddDetail("Latency curves", charts...)
	return c, d, nil
}

func rate(s result.Side) string {
	if s.BytesPerSecond == 0 {
		return units.Digits(s.IOPS) + " IOPS"
	}
	return units.Rate(s.BytesPerSecond)
}

func change(ratio float64) string {
	switch {
	case ratio == 0:
		return ""
	case ratio >= 2:
		return units.Digits(ratio) + "x"
	}
	return fmt.Sprintf("%+.0f%%", 100*(ratio-1))
}

func describeFigure(f result.Figure) (name, before, after string) {
	if f.Name == "gpus_fed" {
		return "GPUs fed", units.Count(f.Before), units.Count(f.After)
	}
	name = strings.ReplaceAll(strings.TrimSuffix(f.Name, "_ratio"), "_", " ")
	if i := strings.LastIndexByte(name, '/'); i >= 0 {
		name = name[i+1:] + " (" + name[:i] + ")"
	}
	return name, units.Percent(f.Before), units.Percent(f.After)
}

func comparisonAnswer(c *result.Comparison) string {
	var parts []string
	if len(c.Figures) > 0 {
		name, before, after := describeFigure(c.Figures[0])
		parts = append(parts, fmt.Sprintf("%s%s went from %s to %s.", strings.ToUpper(name[:1]), name[1:], before, after))
	}
	if len(c.Roles) > 0 {
		distance := func(r result.Change) float64 { return math.Abs(math.Log(cmp.Or(r.ThroughputRatio, 1))) }
		r := slices.MaxFunc(c.Roles, func(a, b result.Change) int { return cmp.Compare(distance(a), distance(b)) })
		if distance(r) < 0.05 && r.ThroughputRatio > 0 {
			parts = append(parts, "No role's throughput changed by as much as 5%.")
		} else {
			parts = append(parts, fmt.Sprintf("Throughput changed most for %s in %s, from %s to %s.", r.Role, r.Phase, rate(r.Before), rate(r.After)))
		}
	}
	if len(c.Caveats) > 0 {
		parts = append(parts, "The runs were not like for like.")
	}
	return strings.Join(parts, " ")
}
