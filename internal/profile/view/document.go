// Package view shows a diagnosis as a document or a trace.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/histogram"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// mostRows is how many ranks or checkpoints stand in the open; the rest are folded.
const mostRows = 8

// Document is the report of one job.
func Document(r diagnose.Result, rec recording.Recording) report.Document {
	d := report.Document{Title: "gpufeed: " + r.Command, Answer: r.Answer, Tone: tone(r.Verdict)}
	d.Add("Lost time", bars(r))
	for i, f := range r.Causes {
		if r.Speedup > 0 && (i == 0 || f.LostRatio >= diagnose.Threshold/2) {
			d.Add(strings.TrimSpace(string(f.Cause)+" "+f.Where),
				report.Facts{{Label: "Evidence", Value: f.Evidence}, {Label: "Advice", Value: f.Advice}}, report.Code(strings.Join(f.Change, "\n")))
		}
	}
	d.Add("What the job's busy threads did instead", threads(r))
	d.Add("Timeline", timeline(rec))
	d.Add("Job", facts(r))
	d.Add("Loaders", loaders(r))
	if len(r.Ranks) > 1 {
		worst := slices.SortedStableFunc(slices.Values(r.Ranks), func(a, b diagnose.Rank) int { return cmp.Compare(b.LostSeconds, a.LostSeconds) })
		d.Add("Ranks, slowest first", ranks(worst[:min(len(worst), mostRows)]))
	}
	d.Add(checkpoints(r, rec))
	if r.GPU != nil {
		unsaid := slices.DeleteFunc(slices.Clone(r.GPU.Notes), func(note string) bool { return strings.Contains(r.Answer, note) })
		d.Add("GPU", gpu(r.GPU), report.List(unsaid))
	}
	if r.GDS != nil {
		d.Add("", report.Paragraph(r.GDS.Reason))
	}
	d.Add("Not measured", report.List(r.Gaps))
	d.AddDetail("Worst stalls", stalls(r.WorstStalls, rec))
	if len(r.Checkpoints) > mostRows {
		d.AddDetail("Every checkpoint", saves(r.Checkpoints, rec))
	}
	if len(r.Ranks) > mostRows {
		d.AddDetail("Every rank", ranks(r.Ranks))
	}
	d.AddDetail("Host counters, as averages", counters(r.Host))
	return d
}

func tone(verdict string) report.Tone {
	switch verdict {
	case diagnose.None:
		return report.Good
	case diagnose.Unknown:
		return report.Warn
	}
	return report.Bad
}

// colour is a cause's place in the palette, the same in every chart.
func colour(cause recording.Cause) int { return slices.Index(recording.Causes(), cause) + 1 }

func bars(r diagnose.Result) (bars report.Bars) {
	for _, f := range r.Causes {
		if f.LostRatio >= 0.005 {
			bars = append(bars, report.Bar{Label: string(f.Cause), Value: units.Percent(f.LostRatio), Share: f.LostRatio, Colour: colour(f.Cause)})
		}
	}
	return bars
}

func threads(r diagnose.Result) (bars report.Bars) {
	for _, p := range r.Threads {
		label := string(p.Cause)
		if p.Cause == recording.Preprocessing { // outside a fetch, it may as well be the model
			label = "running"
		}
		bars = append(bars, report.Bar{Label: strings.TrimSpace(label + " " + p.Where), Value: units.Percent(p.Ratio), Share: p.Ratio, Colour: colour(p.Cause)})
	}
	return bars
}

func facts(r diagnose.Result) (f report.Facts) {
	if r.LostRatio == nil {
		return nil
	}
	measured := fmt.Sprintf("%s in %s", units.Plural(r.Steps, "batch"), units.Seconds(r.WallSeconds))
	if len(r.Ranks) > 1 {
		measured += fmt.Sprintf(", on %s and %s", units.Plural(len(r.Ranks), "rank"), units.Plural(len(r.Hosts), "host"))
	}
	if r.Attempts > 1 {
		measured += ", in " + units.Plural(r.Attempts, "attempt")
	}
	if !r.Finished {
		measured += " (still running, or cut short)"
	}
	f.Add("Measured", measured)
	if r.StartupSeconds != nil {
		f.Add("Start-up", units.Seconds(*r.StartupSeconds)+" to the first batch, not counted")
	}
	switch lost, waited := units.Percent(*r.LostRatio), units.Percent(*r.HostWaitRatio); {
	case r.MeasuredOn == "gpu":
		f.Add("Lost", lost+", by CUDA events; the host waited "+waited)
	case r.Bounded:
		f.Add("Lost", lost+", by the GPU's counters; the host waited "+waited)
	default:
		f.Add("Lost", lost+", timed on the host")
	}
	if s := r.Straggler; s != nil && r.Verdict != diagnose.None {
		f.Add("Straggler", fmt.Sprintf("%s lost %s, mostly to %s; a typical rank lost %s",
			s.Name, units.Seconds(s.LostSeconds), strings.TrimSpace(string(s.Cause)+" "+s.Where), units.Seconds(s.TypicalSeconds)))
	}
	if r.IdleGPUHoursPerDay > 0 {
		f.Add("Cost", units.Digits(r.IdleGPUHoursPerDay)+" idle GPU-hours a day")
	}
	f.Add("Step time", distribution(r.StepSeconds))
	f.Add("Batch stall", distribution(r.StallSeconds))
	return f
}

func distribution(s *histogram.Summary) string {
	if s == nil {
		return ""
	}
	return fmt.Sprintf("p50 %s, p95 %s, p99 %s, max %s", units.Seconds(s.P50), units.Seconds(s.P95), units.Seconds(s.P99), units.Seconds(s.Max))
}

func loaders(r diagnose.Result) report.Table {
	t := report.Table{Header: []string{"loader", "role", "workers", "batches", "to make one", "lost"}}
	for _, l := range r.Loaders {
		workers, fetch := "", ""
		if l.Torch {
			workers = strconv.Itoa(l.Workers)
		}
		if l.FetchSeconds > 0 {
			fetch = units.Seconds(l.FetchSeconds)
		}
		t.Add(l.Name, l.Role, workers, units.Count(l.Batches), fetch, units.Seconds(l.LostSeconds))
	}
	return t.Filled()
}

func ranks(ranks []diagnose.Rank) report.Table {
	t := report.Table{Header: []string{"rank", "host", "batches", "lost", "mostly to"}}
	for _, r := range ranks {
		t.Add(strconv.Itoa(r.Rank), r.Host, units.Count(r.Batches), units.Seconds(r.LostSeconds), strings.TrimSpace(string(r.Cause)+" "+r.Where))
	}
	return t
}

func checkpoints(r diagnose.Result, rec recording.Recording) (string, report.Table) {
	if r.CheckpointCount <= mostRows {
		return "Checkpoints", saves(r.Checkpoints, rec)
	}
	worst := slices.SortedStableFunc(slices.Values(r.Checkpoints), func(a, b recording.Stall) int { return cmp.Compare(b.Lost, a.Lost) })
	return "Checkpoints, the worst of " + units.Count(r.CheckpointCount), saves(worst[:min(len(worst), mostRows)], rec)
}

func saves(saves []recording.Stall, rec recording.Recording) report.Table {
	t := report.Table{Header: []string{"at", "rank", "lost", "size", "through", "path"}}
	for _, s := range saves {
		size := ""
		if s.Bytes > 0 {
			size = units.Bytes(s.Bytes)
		}
		t.Add(units.Seconds(s.At-rec.Parts[0].Started), strconv.Itoa(s.Rank), units.Seconds(s.Lost), size, s.Method, s.Path)
	}
	return t.Filled()
}

func stalls(stalls []recording.Stall, rec recording.Recording) report.Table {
	t := report.Table{Header: []string{"at", "rank", "lost", "cause"}}
	for _, s := range stalls {
		t.Add(units.Seconds(s.At-rec.Parts[0].Started), strconv.Itoa(s.Rank), units.Seconds(s.Lost), strings.TrimSpace(string(s.Cause)+" "+s.Where))
	}
	return t
}

func gpu(g *diagnose.GPU) (f report.Facts) {
	add := func(label string, v *float64, show func(float64) string, meaning string) {
		if v != nil {
			f.Add(label, show(*v)+meaning)
		}
	}
	f.Add("Devices", strings.TrimSuffix(fmt.Sprintf("%d x %s", g.Count, g.Model), " x "))
	add("SM activity", g.SMActive, units.Percent, "")
	add("Tensor cores", g.TensorActive, units.Percent, "")
	add("PCIe to GPU", g.PCIeIn, units.Rate, "")
	add("PCIe from GPU", g.PCIeOut, units.Rate, "")
	add("GPU_UTIL", g.Util, units.Percent, " (time with any kernel, even one that only waits)")
	add("MEM_COPY_UTIL", g.MemCopyUtil, units.Percent, " (time using GPU memory; not copies, not PCIe)")
	return f
}

func counters(averages map[string]float64) (f report.Facts) {
	for _, key := range slices.Sorted(maps.Keys(averages)) {
		name, _, _ := strings.Cut(key, " ")
		value := averages[key]
		switch metric := recording.Metric(name); {
		case metric == recording.PageCache, metric == recording.MemoryAvailable, metric == recording.JobMemory:
			f.Add(key, units.BinaryBytes(value))
		case strings.HasSuffix(name, "_bytes"):
			f.Add(key, units.Rate(value))
		case strings.HasPrefix(name, "cpu."), strings.HasPrefix(name, "pressure."), metric == recording.MountBusy, metric == recording.JobThrottled:
			f.Add(key, units.Percent(value))
		default:
			f.Add(key, units.Digits(value)+" a second")
		}
	}
	return f
}
