package view

import (
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Comparison is the report of two runs.
func Comparison(c diagnose.Comparison) report.Document {
	d := report.Document{Title: "gpufeed: before and after", Answer: c.Answer, Tone: tone(c.After.Verdict)}
	t := report.Table{Header: []string{"", "before", "after"}}
	row := func(label string, value func(diagnose.Result) string) {
		if before, after := value(c.Before), value(c.After); before != "" || after != "" {
			t.Add(label, before, after)
		}
	}
	if c.Speedup == 0 {
		d.Add("", report.Facts{{Label: "Before", Value: c.Before.Answer}, {Label: "After", Value: c.After.Answer}})
		return d
	}
	row("batches a second", func(r diagnose.Result) string { return units.Digits(r.BatchRate()) })
	row("time lost", func(r diagnose.Result) string { return units.Percent(*r.LostRatio) })
	for _, cause := range recording.Causes() {
		if max(lostTo(c.Before, cause), lostTo(c.After, cause)) >= 0.005 {
			row("  "+string(cause), func(r diagnose.Result) string { return units.Percent(lostTo(r, cause)) })
		}
	}
	if c.Before.StepSeconds != nil && c.After.StepSeconds != nil {
		row("step time, p50", func(r diagnose.Result) string { return units.Seconds(r.StepSeconds.P50) })
		row("step time, p99", func(r diagnose.Result) string { return units.Seconds(r.StepSeconds.P99) })
	}
	row("idle GPU-hours a day", func(r diagnose.Result) string {
		if r.GPU == nil {
			return ""
		}
		return units.Digits(r.IdleGPUHoursPerDay)
	})
	d.Add("", t)
	var f report.Facts
	if c.Before.Speedup > 0 {
		f.Add("Predicted", diagnose.Times(c.Before.Speedup)+" without "+c.Before.Verdict)
	}
	f.Add("Now", c.After.Answer)
	d.Add("", f)
	return d
}

func lostTo(r diagnose.Result, cause recording.Cause) float64 {
	for _, f := range r.Causes {
		if f.Cause == cause {
			return f.LostRatio
		}
	}
	return 0
}
