package display

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// History shows the worst dip, on its job's whole timeline, and then every job.
func History(r history.Report) report.Document {
	d := report.Document{Tone: report.Warn}
	if len(r.Jobs) > 0 {
		worst := r.Jobs[0]
		if worst.Dip != nil {
			worst.Result = worst.Dip.Result
		}
		d = Job(worst.Result, worst.Recording)
	}
	d.Title, d.Answer = "gpufeed: "+history.Span(r.From, r.To), r.Answer

	const inTheOpen = 10
	at := slices.IndexFunc(d.Sections, func(s report.Section) bool { return s.Title == "Job" || s.Title == "Not measured" })
	if len(r.Jobs) > 0 {
		worst := report.Section{Title: "Jobs, worst first", Blocks: []report.Block{pastJobs(r.Jobs[:min(len(r.Jobs), inTheOpen)])}}
		d.Sections = slices.Insert(d.Sections, max(at, 0), worst)
	}
	if len(r.Jobs) > inTheOpen {
		d.AddDetail("Every job", pastJobs(r.Jobs))
	}
	return d
}

func pastJobs(jobs []history.JobReport) report.Table {
	t := report.Table{Header: []string{"job", "user", "watched", "lost", "worst dip"}}
	for _, j := range jobs {
		dip := ""
		if d := j.Dip; d != nil {
			dip = fmt.Sprintf("%s for %s: %s to %s", history.Clock(d.From), units.Seconds(d.To.Sub(d.From).Seconds()),
				loss(d.LostRatio, d.Estimated), strings.TrimSpace(d.Verdict+" "+d.Causes[0].Where))
		}
		t.Add(j.Workload, j.User, units.Seconds(j.WallSeconds), loss(j.LostRatio, j.Estimated), dip)
	}
	return t
}

// loss marks an estimate with a tilde.
func loss(ratio *float64, estimated bool) string {
	if ratio == nil {
		return diagnose.Unknown
	} else if estimated {
		return "~" + units.Percent(*ratio)
	}
	return units.Percent(*ratio)
}
