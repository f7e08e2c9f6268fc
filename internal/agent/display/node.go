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
		d.Add("", report.Paragraph(detail(jobs[selected])))
	}
	d.Add("", report.List(troubles(s)))
	d.Add("", gpuTable(s.GPUs, width))
	return d
}

func detail(j agent.Job) string {
	return strings.TrimSpace(fmt.Sprintf("%s (%s, PID %d). %s", j.Workload, units.Plural(j.Ranks, "rank"), j.PID, j.Answer))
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
			stalled, all, units.Seconds(window), shorten(jobs[0].Workload, 40), loss(jobs[0].LostRatio, jobs[0].Estimated), jobs[0].Verdict), report.Bad
	case unknown > 0:
		return fmt.Sprintf("No stall is seen, but %d of %s cannot be judged.", unknown, all), report.Warn
	}
	return fmt.Sprintf("No job has waited for data in the last %s.", units.Seconds(window)), report.Good
}

func jobTable(jobs []agent.Job, selected, most, width int) report.Table {
	t := report.Table{
		Header: []string{"  job", "user", "lost", "cause", "reads", "writes", "lately"},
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
		t.Add(mark+j.Workload, shorten(j.User, 10), loss(j.LostRatio, j.Estimated), j.Verdict,
			maybe(j.ReadRate, units.Rate), maybe(j.WriteRate, units.Rate), sparkline(j.Trend, min(max(width-90, 6), 20)))
	}
	return fit(t, 0, width)
}

func sparkline(shares []float64, width int) string {
	bars := []rune("▁▂▃▄▅▆▇█")
	var line strings.Builder
	for _, share := range shares[max(len(shares)-width, 0):] {
		line.WriteRune(bars[int(min(max(share, 0), 1)*7+0.5)])
	}
	return line.String()
}

func gpuTable(gpus []agent.GPU, width int) report.Table {
	t := report.Table{Header: []string{"gpu", "job", "SM active", "GPU_UTIL", "PCIe in", "PCIe out", "model"}}
	for _, g := range gpus {
		t.Add(strconv.Itoa(g.Index), strings.Join(g.Workloads, ", "), maybe(g.SMActive, units.Percent), maybe(g.Util, units.Percent),
			maybe(g.PCIeIn, units.Rate), maybe(g.PCIeOut, units.Rate), strings.TrimPrefix(g.Model, "NVIDIA "))
	}
	return fit(t, 1, width)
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
		if reason := c.Error; reason != "" {
			if len(reason) > 60 { // the agent's log has the rest
				reason, _, _ = strings.Cut(reason, ": ")
			}
			add("The %s collector fails: %s.", c.Name, strings.TrimRight(reason, ": "))
		} else if c.Stale {
			add("The %s collector has not answered for %s.", c.Name, units.Seconds(c.Age))
		}
	}
	return lines
}
