package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Diagnose explains a recording.
func Diagnose(rec recording.Recording) Result {
	rec = Account(rec)
	j := join(rec)
	r := Result{Schema: 1, Verdict: Unknown, Causes: []Finding{}, Hosts: []string{}, Gaps: j.facts.Gaps}
	for _, part := range rec.Parts {
		r.Command, r.Hosts = part.Command, append(r.Hosts, part.Host)
	}
	slices.Sort(r.Hosts)
	r.Hosts, r.Attempts, r.Finished = slices.Compact(r.Hosts), len(j.attempts), finished(rec)
	r.Ranks, r.Loaders, r.Host = j.ranks(), j.loaders(), j.hostAverages()
	for _, rank := range r.Ranks {
		r.Steps = max(r.Steps, rank.Batches)
	}
	r.WallSeconds, r.StartupSeconds = j.wall, j.startup
	r.CheckpointCount, r.Checkpoints, r.WorstStalls = j.total.SaveCount, saves(rec), j.total.Stalls

	if slices.ContainsFunc(rec.Parts, func(p recording.Part) bool { return p.Facts.Estimated }) {
		j.estimate(&r)
		return r
	}
	// Saves alone would make a job whose loader is unseen look healthy.
	if j.wall <= 0 || len(r.Ranks) == 0 || len(j.facts.Loaders) == 0 && j.total.Lost.Total() < Threshold*j.wall {
		r.GPU = j.gpu(nil)
		j.explainUnknown(&r)
		return r
	}
	if len(j.facts.Loaders) == 0 {
		r.Gaps = append(r.Gaps, "No loader was timed, so waits for data are not counted. "+wrapAdvice)
	}
	j.measure(&r)
	r.Straggler = j.straggler()
	r.Causes = j.findings(r.Straggler)
	r.GPU, r.Verdict = j.gpu(r.LostRatio), None
	if *r.LostRatio >= Threshold && len(r.Causes) > 0 {
		r.Verdict, r.Speedup = string(r.Causes[0].Cause), j.speedup(r.Causes[0].Cause)
		r.GDS = j.gds(r.Causes[0].Cause)
		if r.Steps == 0 && r.Causes[0].markStuck("no batch has arrived") {
			r.Speedup, r.GDS = 0, nil
		}
	}
	if r.GPU != nil {
		r.IdleGPUHoursPerDay = 24 * float64(r.GPU.Count) * *r.LostRatio
	}
	r.Answer = answer(r)
	return r
}

// finished reports whether the last attempt ended. An earlier one may have been killed.
func finished(rec recording.Recording) bool {
	var latest float64
	for _, p := range rec.Parts {
		latest = max(latest, p.Started)
	}
	return !slices.ContainsFunc(rec.Parts, func(p recording.Part) bool { return p.Facts.Exit == nil && p.End() >= latest })
}

const wrapAdvice = "If the job has no torch DataLoader, mark its loop: for batch in gpufeed.loader(batches)."

func (j *job) measure(r *Result) {
	r.LostRatio, r.HostWaitRatio = new(min(j.total.Lost.Total()/j.wall, 1)), new(min(max(j.total.HostWait/j.wall, 0), 1))
	r.SlowestRank = new(slices.MaxFunc(r.Ranks, func(a, b Rank) int { return cmp.Compare(a.LostSeconds, b.LostSeconds) }).Rank)
	if j.total.StepTime.Count() > 0 {
		r.StepSeconds, r.StallSeconds = new(j.total.StepTime.Summary()), new(j.total.Stall.Summary())
	}
	j.explainMethod(r)
}

// explainMethod says how the waits became losses, and where that falls short.
func (j *job) explainMethod(r *Result) {
	var waited, onGPU float64
	for _, rank := range j.total.Ranks {
		waited, onGPU = waited+rank.HostWait, onGPU+rank.OnGPU
	}
	const notTorch = "The job uses a GPU, but not through PyTorch. Waits are timed on the host"
	_, counted := j.total.Metrics.Mean(recording.GPUUtil)
	r.MeasuredOn = "host"
	switch {
	case len(j.facts.GPUs) > 0:
		r.MeasuredOn = "gpu"
	case counted && j.facts.SharedGPU:
		r.Gaps = append(r.Gaps, notTorch+", and another job's work is in the GPU's counters, so the loss is an upper bound: queued GPU work may hide part of it.")
	case counted && onGPU > 0:
		r.Bounded = true
		r.Gaps = append(r.Gaps, notTorch+", and count as far as the GPU's counters show it idle for any reason, so the loss is an estimate that leans high.")
	case counted:
		r.Gaps = append(r.Gaps, notTorch+", so the loss is an upper bound: queued GPU work may hide part of it.")
	}
	if (r.MeasuredOn == "gpu" || r.Bounded) && onGPU < 0.9*waited {
		r.Gaps = append(r.Gaps, fmt.Sprintf("%s of the waiting was timed on the host alone, which can overstate the loss.", units.Percent(1-onGPU/waited)))
	}
}

func answer(r Result) string {
	subject := "The job waits"
	if r.MeasuredOn == "gpu" || r.Bounded {
		subject = "GPUs idle"
	}
	share := units.Percent(*r.LostRatio)
	if r.Estimated {
		share = "an estimated " + share
	}
	if r.Verdict == None {
		s := fmt.Sprintf("Data is not the problem: %s of the time is lost to loading and checkpoints.", share)
		if *r.HostWaitRatio-*r.LostRatio >= Threshold {
			s += fmt.Sprintf(" The host waits %s of the time, but queued GPU work hides it.", units.Percent(*r.HostWaitRatio))
		}
		if r.GPU != nil && len(r.GPU.Notes) > 0 {
			s += " " + r.GPU.Notes[0]
		}
		return s
	}
	top := r.Causes[0]
	s := fmt.Sprintf("%s %s of the time: %s", subject, share, top.summary)
	if r.Straggler != nil && r.Straggler.Cause == top.Cause {
		s += ", mostly on " + r.Straggler.Name
	}
	if r.Speedup > 0 {
		s += fmt.Sprintf(". With it fixed, expect about %s", Times(r.Speedup))
	}
	return s + ". Next: " + top.next + "."
}

// Times prints a speed-up: "1.6x".
func Times(speedup float64) string {
	if speedup < 1.25 {
		return fmt.Sprintf("%.2fx", speedup)
	}
	return fmt.Sprintf("%.1fx", speedup)
}

func (j *job) explainUnknown(r *Result) {
	switch {
	case !j.facts.ProbeLoaded:
		r.Answer = "Nothing could be timed: the probe did not load. It needs Python 3.9 or later, started without -I, -E or -S and with PYTHONPATH left as gpufeed sets it."
	case len(j.facts.Loaders) == 0:
		r.Answer = "Nothing could be timed: no loader was seen. " + wrapAdvice
	default:
		r.Answer = "Nothing could be timed: the training thread had not finished a second batch."
	}
	if threads, total := j.total.Threads, j.total.Threads.Total(); total > 0 {
		for _, b := range threads.Ranked() {
			if ratio := threads[b] / total; ratio >= 0.02 {
				r.Threads = append(r.Threads, Place{b.Cause, b.Where, ratio})
			}
		}
	}
}

func (j *job) ranks() (ranks []Rank) {
	hosts := j.hostsByRank()
	for _, number := range slices.Sorted(maps.Keys(j.total.Ranks)) {
		r := j.total.Ranks[number]
		rank := Rank{Rank: number, Host: hosts[number], Batches: r.Batches, LostSeconds: max(r.Lost.Total(), 0)}
		if top := r.Lost.Top(); rank.LostSeconds > 0 {
			rank.Cause, rank.Where = top.Cause, top.Where
		}
		ranks = append(ranks, rank)
	}
	return ranks
}

func (j *job) loaders() (loaders []Loader) {
	var updates int64
	for _, l := range j.total.Loaders {
		updates += l.Updates
	}
	for name, l := range j.total.Loaders {
		n := int64(j.loading)
		loader := Loader{Name: name, Loader: j.facts.Loaders[name], Batches: l.Batches / n, Epochs: l.Epochs / n, LostSeconds: max(l.Lost.Total(), 0) / float64(n)}
		if l.Fetches > 0 {
			fetches := float64(l.Fetches)
			bytes, opens := l.Reads()
			loader.FetchSeconds, loader.BytesPerBatch, loader.OpensPerBatch = l.Work.Total()/fetches, bytes/fetches, opens/fetches
		}
		// A prefetching loop can take its last step after the first validation batch, once an epoch.
		if updates > 0 && (l.Updates > l.Epochs || 2*l.Updates > updates) {
			loader.Role = "training"
		} else if updates > 0 {
			loader.Role = "validation"
		}
		loaders = append(loaders, loader)
	}
	slices.SortFunc(loaders, func(a, b Loader) int { return cmp.Or(cmp.Compare(b.Batches, a.Batches), cmp.Compare(a.Name, b.Name)) })
	return loaders
}

// saves lists the kept checkpoints in order of time.
func saves(rec recording.Recording) (all []recording.Stall) {
	for _, part := range rec.Parts {
		for _, w := range part.Windows {
			all = append(all, w.Saves...)
		}
	}
	const most = 10000
	if len(all) > most {
		slices.SortFunc(all, func(a, b recording.Stall) int { return cmp.Compare(b.Lost, a.Lost) })
		all = all[:most]
	}
	slices.SortFunc(all, func(a, b recording.Stall) int { return cmp.Compare(a.At, b.At) })
	return all
}

// hostAverages is every counter but the GPUs', as "metric" or "metric subject".
func (j *job) hostAverages() map[string]float64 {
	averages := map[string]float64{}
	for key := range j.total.Metrics {
		metric, subject, _ := strings.Cut(key, " ")
		if v, ok := j.total.Metrics.Get(recording.Metric(metric), subject); ok && !strings.HasPrefix(metric, "gpu.") {
			averages[strings.TrimSpace(key)] = v
		}
	}
	return averages
}
