package history

import (
	"cmp"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// Dip is the stretch in which a job lost most.
type Dip struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	diagnose.Result
	// Writer is the other job that wrote most meanwhile, if the dip is storage's and that was much.
	Writer    string  `json:"writer,omitempty"`
	WriteRate float64 `json:"writer_bytes_per_second,omitempty"`
}

// worstDip finds when a job did much worse than it usually does, or failing that, when it stalled at all.
func worstDip(rec recording.Recording) *Dip {
	const (
		leastLoss = 1    // second; less may be the sampling's noise
		standsOut = 0.15 // above the usual share
	)
	var windows []*recording.Window
	var lost float64
	for _, part := range rec.Parts {
		for i := range part.Windows {
			if w := &part.Windows[i]; w.Last > w.First {
				windows, lost = append(windows, w), lost+w.Lost.Total()
			}
		}
	}
	usual := usualShare(windows)
	slices.SortFunc(windows, func(a, b *recording.Window) int { return cmp.Compare(a.Start, b.Start) })
	from, to, excess := worstRun(windows, usual+standsOut)
	if usual < diagnose.Threshold/2 || excess < max(leastLoss, lost/100) {
		from, to, excess = worstRun(windows, diagnose.Threshold)
	}
	if excess < leastLoss {
		return nil
	}
	dip := &Dip{From: recording.Time(from), To: recording.Time(to), Result: diagnose.Diagnose(rec.Between(from, to))}
	if dip.Verdict == diagnose.None || dip.Verdict == diagnose.Unknown {
		return nil
	}
	return dip
}

// usualShare is what the job loses in the best quarter of its time.
func usualShare(windows []*recording.Window) float64 {
	share := func(w *recording.Window) float64 { return w.Lost.Total() / (w.Last - w.First) }
	var quarter float64
	for _, w := range windows {
		quarter += (w.Last - w.First) / 4
	}
	for _, w := range slices.SortedFunc(slices.Values(windows), func(a, b *recording.Window) int { return cmp.Compare(share(a), share(b)) }) {
		if quarter -= w.Last - w.First; quarter <= 0 {
			return share(w)
		}
	}
	return 0
}

// worstRun finds the consecutive windows whose loss most exceeds a share of their time.
func worstRun(windows []*recording.Window, share float64) (from, to, excess float64) {
	var sum, start float64
	for _, w := range windows {
		if sum <= 0 {
			sum, start = 0, w.Start
		}
		if sum += w.Lost.Total() - share*(w.Last-w.First); sum > excess {
			from, to, excess = start, w.End, sum
		}
	}
	return from, to, excess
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
