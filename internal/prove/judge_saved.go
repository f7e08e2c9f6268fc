package prove

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/text"
)

const kindConfig = "cufile.json"

// kindsIn names what a text holds.
func kindsIn(t Text, reading output.Reading) []string {
	if len(reading.Kinds) == 0 && asConfig(t).Recognised() {
		return []string{kindConfig}
	}
	return reading.Kinds
}

func asConfig(t Text) config.Config {
	return config.Config{Files: []config.File{{Path: t.Name, Text: t.Text}}}
}

// saved judges pasted outputs. What a process said of itself comes first; the host's counters and
// gdsio speak only where that is missing.
func (j *judge) saved(texts []Text) {
	var all output.Reading
	for _, t := range texts {
		r := output.Parse(t.Text)
		kinds := kindsIn(t, r)
		j.rests(fmt.Sprintf("%s: %s", t.Name, text.List("and", kinds...)))
		if slices.Contains(kinds, kindConfig) {
			j.except(asConfig(t).Lint("")...)
			j.misses("A configuration says what is allowed, not what happened.")
		}
		all.Append(r)
	}
	j.logs = all.Processes
	stats := output.Latest(all.Stats)
	for _, p := range all.Processes {
		j.savedLog(p, stats)
	}
	for _, s := range stats {
		j.savedStats(s)
	}
	if len(all.Processes)+len(stats) > 0 {
		j.misses("I/O that never entered cuFile leaves no trace in its log or statistics. `gpufeed prove -- CMD` sees it.")
	}
	if len(stats) > 0 && slices.ContainsFunc(all.Processes, func(p output.Process) bool { return len(p.Files)+len(p.Stats) > 0 }) {
		j.misses("gds_stats names no process, so I/O that a log also shows is counted twice.")
	}
	j.savedChecks(all)
	j.savedModule(all)
	for _, direction := range gds.Directions() {
		if !j.has(direction) && !j.covered[direction] {
			j.add(slices.DeleteFunc(slices.Clone(all.Gdsio), func(f gds.Flow) bool { return f.Direction != direction })...)
		}
	}
}

func (j *judge) savedLog(p output.Process, stats []output.Stats) {
	flows, shown := logged(p)
	// Statistics that agree with a notice of compatibility mode say more: which directions had I/O.
	counted := len(stats) > 0 && p.CompatOnly && !slices.ContainsFunc(stats, func(s output.Stats) bool {
		return slices.ContainsFunc(s.Flows(), func(f gds.Flow) bool { return f.Direct.Any() })
	})
	switch {
	case shown && (p.Complete() || len(p.Stats) > 0):
		j.covered[gds.Read], j.covered[gds.Write] = true, true
	case shown:
		j.misses(fmt.Sprintf("The log of process %d begins after start-up. It was cut, or truncated at 32 MB, and earlier I/O is missing.", p.PID))
	case !counted:
		flows = append(flows, p.Announced()...)
		j.misses("A log that shows no transfers cannot say how much I/O there was, and its silence does not mean direct.")
	}
	j.add(inCompatMode(p, flows)...)
	j.add(p.Refusals()...)
}

func (j *judge) savedStats(s output.Stats) {
	j.add(s.Flows()...)
	for _, direction := range gds.Directions() {
		j.covered[direction] = j.covered[direction] || s.Covers(direction)
	}
	j.misses("cuFile's statistics are kept by GPU, so they name no mount, and they split operations by path but not bytes.")
}

func (j *judge) savedChecks(all output.Reading) {
	for _, c := range all.Checks {
		if answer := c.Capable(); answer != gds.Unsure {
			j.offered = append(j.offered, answer)
		}
		if c.Version != "" {
			j.Versions.Libcufile = gds.Union(j.Versions.Libcufile, c.Version)
		}
		j.Versions.NvidiaFS, j.Versions.Kernel = cmp.Or(c.NvidiaFS, j.Versions.NvidiaFS), cmp.Or(gds.Version(c.Kernel), j.Versions.Kernel)
		j.Versions.GPUs = gds.Union(j.Versions.GPUs, c.GPUs...)
		if len(c.Storage) > 0 {
			j.Storage = c.Storage
		}
		j.except(c.Findings...)
	}
	if slices.Contains(all.Kinds, output.KindCheck) {
		j.misses(`gdscheck shows capability alone. It prints "supports GDS" and "Platform verification succeeded" even with no direct route.`)
	}
	if j.except(all.LoadErrors...); len(all.LoadErrors) > 0 {
		j.offered = append(j.offered, gds.No)
	}
}

// savedModule uses nvidia-fs's counters and messages, which any process on the host may have caused.
func (j *judge) savedModule(all output.Reading) {
	flows := slices.Concat(all.Affinity, all.Kernel)
	if n := len(all.Module); n > 0 {
		first, last := output.ModuleStats{}, all.Module[n-1]
		if n > 1 {
			first = all.Module[0]
		}
		if !last.Follows(first) && first.Follows(last) {
			first, last = last, first
			j.misses("The nvidia-fs counters fall from the first reading to the last, so they were taken as given in reverse. If they were reset in between, judge the later one alone.")
		}
		j.Versions.NvidiaFS = cmp.Or(last.Version, j.Versions.NvidiaFS)
		flows = append(flows, last.Since(first)...)
		j.misses("nvidia-fs counts for the whole host, and sees neither P2PDMA nor I/O that fell back.")
		if last.Off {
			j.misses(countersOff)
		} else if n == 1 {
			j.misses("One reading of nvidia-fs covers all the time since its counters were reset. Give one from before the job and one from after.")
		}
	}
	if len(j.Flows) == 0 {
		j.add(flows...)
		return
	}
	for _, f := range flows {
		j.corroborate(f)
	}
}

const countersOff = "nvidia-fs's counters are switched off, so their zeros mean nothing. " +
	"To turn them on: `echo 1 | sudo tee /sys/module/nvidia_fs/parameters/rw_stats_enabled`."

// corroborate mentions what the host counted, without letting it decide.
func (j *judge) corroborate(f gds.Flow) {
	if f.Direct.Any() {
		j.rests(fmt.Sprintf("nvidia-fs, for the whole host, counted direct %s: %s", noun(f.Direction), spell(f.Direct, false)))
	}
	if f.Failed.Any() {
		j.except(gds.Finding{Code: "host-errors", Severity: gds.Warning, Summary: "nvidia-fs reports failed " + noun(f.Direction) + " somewhere on the host"})
		j.except(f.Reasons...)
	}
}
