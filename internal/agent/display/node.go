package display

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/agent"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Running lists a snapshot's jobs that have not ended.
func Running(s agent.Snapshot) []agent.Job {
	return slices.DeleteFunc(slices.Clone(s.Jobs), func(j agent.Job) bool { return j.Ended })
}

// Node shows a node now, with the diagnosis of the job at an index of Running, in a given number of rows and columns.
func Node(s agent.Snapshot, selected, mostJobs, width int) report.Document {
	jobs := Running(s)
	d := report.Document{Title: "gpufeed: " + s.Host}
	d.Answer, d.Tone = headline(jobs, s.WindowSeconds)
	d.Add("", jobTable(jobs, selected, mostJobs, width))
	if selected < len(jobs) {
		d.Add("", report.Paragraph(jobs[selected].Answer))
	}
	d.Add("", report.List(troubles(s)))
	d.Add("", gpuTable(s.GPUs))
	return d
}

func headline(jobs []agent.Job, window float64) (string, report.Tone) {
	var stalled, unknown int
	for _, j := range jobs {
		if j.Verdict == diagnose.Unknown {
			unknown++
		} else if j.Verdict != diagnose.None {
			stalled++
		}
	}
	switch all := units.Plural(len(jobs), "job"); {
	case len(jobs) == 0:
		return "No job is on a GPU here. To watch other processes, name them with --match.", report.Warn
	case stalled > 0:
		return fmt.Sprintf("%d of %s lost time to data in the last %s. Worst: %s, %s to %s.",
			stalled, all, units.Seconds(window), jobs[0].Workload, loss(jobs[0].LostRatio, jobs[0].Estimated), jobs[0].Verdict), report.Bad
	case unknown > 0:
		return fmt.Sprintf("No stall is seen, but %d of %s cannot be judged.", unknown, all), report.Warn
	}
	return fmt.Sprintf("No job has waited for data in the last %s.", units.Seconds(window)), report.Good
}

func jobTable(jobs []agent.Job, selected, most, width int) report.Table {
	t := report.Table{
		Header: []string{"  job", "user", "ranks", "lost", "cause", "reads", "writes", "lately"},
		Tones:  map[string]report.Tone{diagnose.None: report.Good, diagnose.Unknown: report.Warn},
	}
	for _, cause := range recording.Causes() {
		t.Tones[string(cause)] = report.Bad
	}
	first := max(selected-most+1, 0)
	for i, j := range jobs[min(first, len(jobs)):min(first+most, len(jobs))] {
		mark := "  "
		if first+i == selected && len(jobs) > 1 {
			mark = "▸ "
		}
		t.Add(mark+j.Workload, j.User, strconv.Itoa(j.Ranks), loss(j.LostRatio, j.Estimated), j.Verdict,
			maybe(j.ReadRate, units.Rate), maybe(j.WriteRate, units.Rate), sparkline(j.Trend, min(max(width-88, 6), 30)))
	}
	return t
}

func sparkline(shares []float64, width int) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var line strings.Builder
	for _, share := range shares[max(len(shares)-width, 0):] {
		line.WriteRune(bars[int(min(max(share, 0), 1)*7+0.5)])
	}
	return line.String()
}

func gpuTable(gpus []agent.GPU) report.Table {
	t := report.Table{Header: []string{"gpu", "model", "SM active", "GPU_UTIL", "PCIe in", "PCIe out", "job"}}
	for _, g := range gpus {
		t.Add(strconv.Itoa(g.Index), strings.TrimPrefix(g.Model, "NVIDIA "), maybe(g.SMActive, units.Percent), maybe(g.Util, units.Percent),
			maybe(g.PCIeIn, units.Rate), maybe(g.PCIeOut, units.Rate), strings.Join(g.Workloads, ", "))
	}
	return t
}

func maybe(v *float64, show func(float64) string) string {
	if v == nil {
		return "-"
	}
	return show(*v)
}

func troubles(s agent.Snapshot) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, fmt.Sprintf(format, args...)) }
	for _, m := range s.Mounts {
		if m.Unanswered > 2 {
			add("%s has not answered for %s.", m.Point, units.Seconds(m.Unanswered))
		}
	}
	for _, d := range s.Drains {
		if d.Bytes > 0 {
			add("%s has %s of checkpoints still to write, for %s now.", d.User, units.Bytes(d.Bytes), units.Seconds(d.Age))
		}
	}
	for _, j := range Running(s) {
		if j.CuFileFallback {
			add("%s uses cuFile in compatibility mode, not GPUDirect Storage.", j.Workload)
		}
	}
	if s.SkippedJobs > 0 {
		add("%s beyond the limit, not watched.", units.Plural(s.SkippedJobs, "job"))
	}
	for _, c := range s.Collectors {
		if reason, _, _ := strings.Cut(c.Error, ": "); c.Error != "" {
			add("The %s collector fails: %s.", c.Name, map[bool]string{true: reason, false: c.Error}[len(c.Error) > 60])
		} else if c.Stale {
			add("The %s collector has not answered for %s.", c.Name, units.Seconds(c.Age))
		}
	}
	return lines
}
