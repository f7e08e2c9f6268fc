package history

import (
	"cmp"
	"fmt"
	"math"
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

// Dip is the stretch in which a job lost most.
type Dip struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	diagnose.Result
	// Writer is the other job that wrote most meanwhile, if the dip is storage's and that was much.
	Writer    string  `json:"writer,omitempty"`
	WriteRate float64 `json:"writer_bytes_per_second,omitempty"`
}

func (j JobReport) worstLoss() float64 {
	if j.Dip == nil {
		return 0
	}
	return *j.Dip.LostRatio * j.Dip.WallSeconds
}

// Explain diagnoses the jobs since a moment: all of them, or those that a workload, Slurm job ID or pod names.
func Explain(jobs []Job, from time.Time, name string) Report {
	r := Report{Schema: 1, From: from, Verdict: diagnose.Unknown, Causes: []diagnose.Finding{}, Jobs: []JobReport{}}
	for _, job := range jobs {
		rec := diagnose.Account(job.Between(recording.Seconds(from), math.Inf(1)))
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
	since := "since " + Clock(from)
	switch {
	case len(r.Jobs) == 0:
		r.Answer = fmt.Sprintf("The agent has recorded no %s %s that you may see.", cmp.Or(map[bool]string{true: "job named " + name}[name != ""], "job"), since)
	case r.Jobs[0].Dip != nil:
		dip := r.Jobs[0].Dip
		r.Verdict, r.Causes = dip.Verdict, dip.Causes
		r.Answer = fmt.Sprintf("%s stalled from %s to %s. %s", r.Jobs[0].Workload, Clock(dip.From), Clock(dip.To), dip.Answer)
		if dip.Writer != "" {
			r.Answer += fmt.Sprintf(" Meanwhile %s wrote %s.", dip.Writer, units.Rate(dip.WriteRate))
		}
	case r.Verdict == diagnose.None:
		r.Answer = fmt.Sprintf("Data was not the problem: no stall %s, in %s.", since, units.Plural(len(r.Jobs), "job"))
	default:
		r.Answer = fmt.Sprintf("Nothing could be measured %s, in %s.", since, units.Plural(len(r.Jobs), "job"))
	}
	return r
}

// Clock prints a moment in local time.
func Clock(t time.Time) string { return t.Local().Format("Mon 15:04:05") }

// worstDip finds the run of windows whose loss most exceeds the threshold.
func worstDip(rec recording.Recording) *Dip {
	var windows []*recording.Window
	for _, part := range rec.Parts {
		for i := range part.Windows {
			if w := &part.Windows[i]; w.Last > w.First {
				windows = append(windows, w)
			}
		}
	}
	slices.SortFunc(windows, func(a, b *recording.Window) int { return cmp.Compare(a.Start, b.Start) })
	var best, sum, start, from, to float64
	for _, w := range windows {
		if sum <= 0 {
			sum, start = 0, w.Start
		}
		if sum += w.Lost.Total() - diagnose.Threshold*(w.Last-w.First); sum > best {
			best, from, to = sum, start, w.End
		}
	}
	const leastLoss = 1 // second; less may be the sampling's noise
	if best < leastLoss {
		return nil
	}
	dip := &Dip{From: recording.Time(from), To: recording.Time(to), Result: diagnose.Diagnose(rec.Between(from, to))}
	if dip.Verdict == diagnose.None || dip.Verdict == diagnose.Unknown {
		return nil
	}
	return dip
}

func (d *Dip) findWriter(victim Labels, jobs []Job) {
	const much = 10e6
	if !slices.Contains([]recording.Cause{recording.StorageRead, recording.StorageMetadata, recording.Checkpoint}, recording.Cause(d.Verdict)) {
		return
	}
	for _, job := range jobs {
		var written float64
		for _, part := range job.Between(recording.Seconds(d.From), recording.Seconds(d.To)).Parts {
			written += part.Total().Metrics.Sum(recording.JobWrite, "")
		}
		if rate := written / d.To.Sub(d.From).Seconds(); job.Labels != victim && rate > max(much, d.WriteRate) {
			d.Writer, d.WriteRate = job.Workload, rate
		}
	}
}
