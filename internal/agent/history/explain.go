package history

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Report explains a stretch of a node's past.
type Report struct {
	Schema int       `json:"schema"`
	Answer string    `json:"answer"`
	From   time.Time `json:"from"`
	To     time.Time `json:"to"`
	// Verdict and Causes are those of the worst dip.
	Verdict string             `json:"verdict"`
	Causes  []diagnose.Finding `json:"causes"`
	// Jobs are in order of their worst dip.
	Jobs []JobReport `json:"jobs"`
}

// JobReport is the diagnosis of one job over the whole stretch.
type JobReport struct {
	Labels
	diagnose.Result
	Dip *Dip `json:"dip,omitempty"`

	Recording recording.Recording `json:"-"`
}

func (j JobReport) worstLoss() float64 {
	if j.Dip == nil {
		return 0
	}
	return *j.Dip.LostRatio * j.Dip.WallSeconds
}

// Explain diagnoses the jobs between two moments: all of them, or those that a workload, Slurm job ID or pod names.
func Explain(jobs []Job, from, to time.Time, name string) Report {
	r := Report{Schema: 1, From: from, To: to, Verdict: diagnose.Unknown, Causes: []diagnose.Finding{}, Jobs: []JobReport{}}
	for _, job := range jobs {
		rec := diagnose.Account(job.Between(recording.Seconds(from), recording.Seconds(to)))
		if len(rec.Parts) == 0 || name != "" && !slices.Contains([]string{job.Workload, job.HPCJob, job.Pod}, name) {
			continue
		}
		report := JobReport{Labels: job.Labels, Result: diagnose.Diagnose(rec), Dip: worstDip(rec), Recording: rec}
		if report.Dip != nil {
			report.Dip.findWriter(job.Labels, jobs)
		}
		if r.Jobs = append(r.Jobs, report); report.LostRatio != nil {
			r.Verdict = diagnose.None
		}
	}
	slices.SortFunc(r.Jobs, func(a, b JobReport) int {
		return cmp.Or(cmp.Compare(b.worstLoss(), a.worstLoss()), cmp.Compare(b.WallSeconds, a.WallSeconds), cmp.Compare(a.Workload, b.Workload))
	})
	when := Span(from, to)
	switch {
	case len(r.Jobs) == 0 && name != "":
		r.Answer = fmt.Sprintf("The agent has recorded no job named %s that you may see %s. Leave out --job to list them.", name, when)
	case len(r.Jobs) == 0:
		r.Answer = fmt.Sprintf("The agent has recorded no job that you may see %s.", when)
	case r.Jobs[0].Dip != nil:
		dip := r.Jobs[0].Dip
		r.Verdict, r.Causes = dip.Verdict, dip.Causes
		r.Answer = fmt.Sprintf("%s stalled %s. %s", r.Jobs[0].Workload, Span(dip.From, dip.To), dip.Answer)
		if dip.Writer != "" {
			r.Answer += fmt.Sprintf(" Meanwhile %s wrote %s.", dip.Writer, units.Rate(dip.WriteRate))
		}
	case r.Verdict == diagnose.None:
		r.Answer = fmt.Sprintf("Data was not the problem: no stall %s, in %s.", when, units.Plural(len(r.Jobs), "job"))
	default:
		r.Answer = fmt.Sprintf("Nothing could be measured %s, in %s.", when, units.Plural(len(r.Jobs), "job"))
	}
	return r
}

// Clock prints a moment in local time.
func Clock(t time.Time) string { return t.Local().Format("Jan 2 15:04:05") }

// Span prints a stretch of time, with its day once if it has only one.
func Span(from, to time.Time) string {
	if from.Local().Format(time.DateOnly) == to.Local().Format(time.DateOnly) {
		return "from " + Clock(from) + " to " + to.Local().Format(time.TimeOnly)
	}
	return "from " + Clock(from) + " to " + Clock(to)
}
