package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// eachRole visits every role, with its phase's name as a label on the first of each phase.
func eachRole(r *result.Result, visit func(label string, p result.Phase, role result.Role)) {
	for _, p := range r.Phases {
		label := p.Name
		for _, role := range p.Roles {
			visit(label, p, role)
			label = ""
		}
	}
}

// latency is blank where nothing was timed, since 0 would read as instant.
func latency(seconds float64) string {
	if seconds == 0 {
		return ""
	}
	return units.Seconds(seconds)
}

func share(ratio *float64) string {
	if ratio == nil {
		return ""
	}
	return units.Percent(*ratio)
}

// isPath marks the phases that compare data paths, which get their own table.
func isPath(p result.Phase) bool { return strings.HasPrefix(p.Name, "path-") && len(p.Roles) == 1 }

func roleTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Role", "Bandwidth", "IOPS", "p50", "p99", "Max"}}
	eachRole(r, func(label string, p result.Phase, role result.Role) {
		bandwidth := units.Rate(role.BytesPerSecond)
		if role.Kind == "metadata" {
			bandwidth = ""
		}
		if !isPath(p) {
			t.Add(label, role.Name, bandwidth, units.Digits(role.IOPS), latency(role.Latency.P50), latency(role.Latency.P99), latency(role.Latency.Max))
		}
	})
	return t
}

func burstTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Role", "When", "Bandwidth", "Kept", "p95", "p99"}}
	for _, p := range r.Phases {
		label := p.Name
		add := func(role, when string, tally *result.Tally, kept *float64) {
			t.Add(label, role, when, units.Rate(tally.BytesPerSecond), share(kept), latency(tally.Latency.P95), latency(tally.Latency.P99))
			label = ""
		}
		for _, role := range p.Roles {
			if role.InsideBursts != nil && role.OutsideBursts != nil && role.Kind != "metadata" {
				var kept *float64
				if role.Kept != nil && role.BytesPerSecond > 0 {
					kept = new(*role.Kept * role.OutsideBursts.BytesPerSecond / role.BytesPerSecond)
				}
				add(role.Name, "between", role.OutsideBursts, kept)
				add("", "inside", role.InsideBursts, role.KeptInBursts)
			}
			var bursts result.Tally
			for _, b := range role.Bursts {
				bursts.Bytes, bursts.Seconds = bursts.Bytes+b.Bytes, bursts.Seconds+b.Seconds
			}
			if bursts.Seconds > 0 {
				bursts.BytesPerSecond, bursts.Latency = float64(bursts.Bytes)/bursts.Seconds, role.Latency
				add(role.Name, "inside", &bursts, nil)
			}
		}
	}
	return t.Filled()
}

// callTable has the calls that a role's own row does not show.
func callTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Role", "Call", "Count", "p50", "p99", "Max"}}
	for _, p := range r.Phases {
		label := p.Name
		for _, role := range p.Roles {
			name, mixed := role.Name, role.Operations["read"] != nil && role.Operations["write"] != nil
			for _, call := range []string{"read", "write", "open", "stat", "list", "create", "fsync"} {
				c := role.Operations[call]
				if c == nil || isPath(p) || !mixed && (call == "read" || call == "write") || call == "open" && role.Kind == "checkpoint" {
					continue
				}
				t.Add(label, name, call, units.Count(c.Ops), latency(c.Latency.P50), latency(c.Latency.P99), latency(c.Latency.Max))
				label, name = "", ""
			}
		}
	}
	return t
}

func pathTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Path", "Bandwidth", "p50", "p99", "CPU s/GiB", "Remark"}}
	eachRole(r, func(_ string, p result.Phase, role result.Role) {
		if !isPath(p) && role.CuFile == nil {
			return
		}
		name, cost, remarks := role.Name, "", cuFileRemarks(role.CuFile)
		if isPath(p) {
			name = pathName(p.Name)
		}
		if len(p.Roles) == 1 {
			cost = fmt.Sprintf("%.3f", p.CPUSecondsPerGiB)
		}
		if c := p.PageCache; c != nil && c.Served {
			remarks = append(remarks, units.Percent(c.Ratio)+" from the page cache")
		}
		t.Add(name, units.Rate(role.BytesPerSecond), latency(role.Latency.P50), latency(role.Latency.P99), cost, strings.Join(remarks, "; "))
	})
	for _, s := range r.Skipped {
		if strings.HasPrefix(s.Name, "path-") {
			t.Add(pathName(s.Name), "", "", "", "", "not run; see the notes")
		}
	}
	return t
}

func pathName(phase string) string {
	name := strings.TrimPrefix(phase, "path-")
	if known, ok := map[string]string{"posix": "POSIX", "direct": "O_DIRECT", "staged": "staged to GPU", "cufile": "cuFile"}[name]; ok {
		return known
	}
	return name
}

func cuFileRemarks(c *result.CuFile) (remarks []string) {
	if c == nil {
		return nil
	}
	for i, path := range []*result.CuFilePath{c.Read, c.Write} {
		if path == nil {
			continue
		}
		remark := fmt.Sprintf("%s %s", [...]string{"reads", "writes"}[i], path.Path)
		if n := path.Counters; n != nil && n.Total > 0 {
			remark += fmt.Sprintf(" (cuFile counted %s nvidia-fs, %s P2PDMA, %s POSIX)", units.Count(n.NVFS), units.Count(n.P2PDMA), units.Count(n.POSIX))
		}
		remarks = append(remarks, remark)
	}
	return remarks
}

func paceTable(r *result.Result) report.Table {
	t := report.Table{
		Header: []string{"Phase", "Role", "Asked", "Done", "Not started", "p99", "Bound", ""},
		Tones:  map[string]report.Tone{"met": report.Good, "missed": report.Bad},
	}
	eachRole(r, func(_ string, p result.Phase, role result.Role) {
		if role.Pace == nil && role.Bound == nil {
			return
		}
		row := []string{p.Name, role.Name, "", units.Digits(role.IOPS) + "/s", "", latency(role.Latency.P99), "", ""}
		if role.Pace != nil {
			row[2], row[4] = units.Digits(role.Pace.IOPS)+"/s", units.Count(role.Pace.Missed)
		}
		if role.Bound != nil {
			row[6], row[7] = units.Seconds(role.Bound.P99), metWord(role.Bound)
		}
		t.Add(row...)
	})
	return t
}

func pauseTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Role", "At", "For", "Workers", "Remark"}}
	for _, p := range pauses(r) {
		var remarks []string
		if len(p.Nodes) > 0 {
			remarks = append(remarks, "on "+text.Hosts(p.Nodes))
		}
		if p.InBurst {
			remarks = append(remarks, "during a burst")
		}
		if p.Unfinished {
			remarks = append(remarks, "never ended")
		}
		t.Add(p.phase, p.role, fmt.Sprintf("%.1f s", p.Start), units.Seconds(p.Seconds), units.Count(p.Ranks), strings.Join(remarks, ", "))
	}
	return t
}

func trialTable(r *result.Result) report.Table {
	t := report.Table{
		Header: []string{"GPUs", "Busy", "Data waits", "Checkpoints", "Reads", "Read p99", ""},
		Tones:  map[string]report.Tone{"fed": report.Good, "starved": report.Bad},
	}
	trials := slices.DeleteFunc(slices.Clone(r.Phases), func(p result.Phase) bool { return p.Steps == nil || len(p.Roles) == 0 })
	slices.SortStableFunc(trials, func(a, b result.Phase) int { return a.Steps.GPUs - b.Steps.GPUs })
	for _, p := range trials {
		s, verdict := p.Steps, "starved"
		if r.Train == nil || !r.Complete && p.Name == r.Phases[len(r.Phases)-1].Name {
			verdict = "cut short"
		} else if s.Utilisation >= r.Train.Target {
			verdict = "fed"
		}
		seconds := max(s.Seconds, 1e-9)
		t.Add(units.Count(s.GPUs), units.Percent(s.Utilisation), units.Percent(s.DataWaitSeconds/seconds), units.Percent(s.CheckpointSeconds/seconds),
			units.Rate(p.Roles[0].BytesPerSecond), latency(p.Roles[0].Latency.P99), verdict)
	}
	return t
}

func demand(t *result.Train) report.Paragraph {
	if t == nil {
		return ""
	}
	s := fmt.Sprintf("Each GPU takes %s every %s (%s) from %s", units.Bytes(t.BatchBytes), units.Seconds(t.StepSeconds),
		units.Rate(t.BytesPerSecond), units.Plural(t.Readers, "reader"))
	if t.CheckpointBytes > 0 {
		s += fmt.Sprintf(", and saves %s every %s", units.Bytes(t.CheckpointBytes), units.Seconds(t.CheckpointEverySeconds))
	}
	if s += "."; t.Scale < 1 {
		s += fmt.Sprintf(" Steps ran at %s of that size and time, which asks for the same bandwidth.", units.Percent(t.Scale))
	}
	return report.Paragraph(s)
}

func jobTable(j *result.Job) (t report.Table) {
	if j == nil {
		return t
	}
	t.Header = []string{"Run", "Steps", "Steps/s", "Lost", "Largest cause", "TFLOP/s", "MFU"}
	for i, run := range []*result.JobRun{j.Quiet, j.Loaded} {
		if run == nil {
			continue
		}
		var flops, mfu string
		if run.FLOPS > 0 {
			flops = units.Digits(run.FLOPS / 1e12)
		}
		if run.MFU > 0 {
			mfu = units.Percent(run.MFU)
		}
		t.Add([...]string{"quiet", "under load"}[i], units.Count(run.Steps), units.Digits(run.StepsPerSecond), units.Percent(run.LostRatio), run.Verdict, flops, mfu)
	}
	return t.Filled()
}
