// Package view turns benchmark results into documents.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Document shows a result: the answer, the figures, and then what qualifies them.
func Document(r *result.Result) report.Document {
	d := report.Document{Title: "gpufeed bench " + r.Scenario, Answer: r.Summary, Tone: tone(r)}
	d.Add("The job", jobTable(r.Job))
	d.Add("Log (UTC)", EventLog(r.Soak, 30))
	d.Add("Latest rounds against the first", driftTable(r.Soak))
	d.Add("Trials", trialTable(r), demand(r.Train))
	if r.Train == nil {
		d.Add("Results", roleTable(r))
	}
	d.Add("Nodes that stand out", outlierTable(r))
	d.Add("Timeline", timeline(r))
	if r.Train == nil {
		d.Add("During checkpoint bursts", burstTable(r))
		d.Add("Latency by call", callTable(r))
	}
	d.Add("Data paths", pathTable(r))
	d.Add("Paced roles", paceTable(r))
	if r.Soak == nil { // whose log has them
		d.Add("Pauses over 500 ms", pauseTable(r))
	}
	d.Add("The host meanwhile", hostTable(r))
	d.Add("The storage meanwhile", gaugeTable(r))
	d.Add("What saturated first", saturation(r))
	d.Add("Latency curves", curves(r)...)
	d.Add("Notes", notes(r))
	d.Add("Setting", setting(r))
	if r.Soak != nil && len(r.Soak.Events) > 30 {
		d.AddDetail("The whole log", EventLog(r.Soak, len(r.Soak.Events)))
	}
	d.AddDetail("Nodes", nodeTable(r))
	d.AddDetail("Roles", settingsTable(r))
	d.AddDetail("Telemetry", telemetryTable(r), unmeasured(r))
	return d
}

func tone(r *result.Result) report.Tone {
	switch {
	case !r.Complete || len(r.FailedChecks) > 0:
		return report.Bad
	case len(pauses(r))+len(oddNodes(r)) > 0 || len(cachedPhases(r)) > 0 || r.Train != nil && r.Train.Utilisation < r.Train.Target:
		return report.Warn
	}
	return report.Plain
}

// saturation groups the phases that met the same limit.
func saturation(r *result.Result) (facts report.Facts) {
	var quiet []string
	var nothing string
	for _, p := range r.Phases {
		if !p.Saturation.Found() {
			quiet, nothing = append(quiet, p.Name), p.Saturation.Evidence
		} else {
			facts.Add(p.Name, p.Saturation.Evidence)
		}
	}
	switch {
	case len(quiet) == 1:
		facts.Add(quiet[0], nothing)
	case len(facts) > 0:
		facts.Add("the others", nothing)
	default:
		facts.Add("every phase", nothing)
	}
	return facts
}

func notes(r *result.Result) (list report.List) {
	add := func(format string, args ...any) {
		if note := fmt.Sprintf(format, args...); !slices.Contains(list, note) {
			list = append(list, note)
		}
	}
	for _, failure := range r.FailedChecks {
		add("Failed: %s.", failure)
	}
	for _, p := range r.Phases {
		if c := p.PageCache; c != nil && c.Served && c.Ratio == 1 && !c.Estimated {
			add("Served from memory: %s.", c.Evidence)
		} else if c != nil && c.Served {
			add("The page cache served %s of the reads in %s: %s. Use direct I/O, or a working set larger than memory.", units.Percent(c.Ratio), p.Name, c.Evidence)
		}
		for _, name := range slices.Sorted(maps.Keys(p.UnreadGauges)) {
			add("Gauge %s has no reading: %s.", name, p.UnreadGauges[name])
		}
		if p.Steps != nil && p.Steps.Partial {
			add("Trial %s ended before a whole cycle of steps, so its utilisation is rough. Raise --for or lower --scale.", p.Name)
		}
		for _, role := range p.Roles {
			if role.Unsynced {
				add("%s wrote to the page cache and did not wait for fsync, so its rate may be memory's.", role.Name)
			}
			if role.Restamped {
				add("%s rewrote its random buffers with a new stamp on every 4 KiB. If the storage looks for similar blocks, use --refill.", role.Name)
			}
			if role.CuFile != nil && role.CuFile.Reason != "" {
				add("The path that cuFile took is unknown: %s. `gpufeed prove` has other evidence.", role.CuFile.Reason)
			}
		}
	}
	for _, s := range r.Skipped {
		add("Skipped %s: %s.", s.Name, s.Reason)
	}
	if r.Train != nil {
		add("The GPUs are emulated. This is not an MLPerf result.")
	}
	return append(list, r.Notes...)
}

func setting(r *result.Result) (facts report.Facts) {
	for _, s := range r.Storage {
		facts.Add("Folder", fmt.Sprintf("%s (%s), working set %s", s.Dir, cmp.Or(s.FileSystem, "unknown file system"), units.BinaryBytes(s.WorkingSet)))
		if s.ServerCache > 0 {
			facts.Add("Server cache", units.BinaryBytes(s.ServerCache)+", as declared")
		}
		if s.Stripe != nil {
			facts.Add("Stripes", s.Stripe.Layout)
		}
		var passes []string
		for _, rate := range s.Preconditioning {
			passes = append(passes, units.Rate(rate))
		}
		facts.Add("Preconditioned", strings.Join(passes, ", then "))
		facts.Add("Files kept in", s.Kept)
	}
	var engines []string
	for _, p := range r.Phases {
		for _, role := range p.Roles {
			if role.Kind != "metadata" && !slices.Contains(engines, dataPath(role)) {
				engines = append(engines, dataPath(role))
			}
		}
	}
	facts.Add("Engines", strings.Join(engines, "; "))
	if verified := Verified(r); verified > 0 {
		facts.Add("Verified", units.Bytes(verified))
	}
	facts = append(facts, ClusterFacts(r.Cluster)...)
	facts.Add("Bursts", burstSpread(r))
	facts.Add("GPUs", strings.Join(r.Host.GPUs, ", "))
	facts.Add("Host", fmt.Sprintf("%s, %s, Linux %s", r.Host.Name, units.Plural(r.Host.CPUs, "CPU"), r.Host.Kernel))
	facts.Add("Run", fmt.Sprintf("%s by gpufeed %s", r.Started.Format("2006-01-02 15:04 MST"), r.Gpufeed))
	return facts
}

func dataPath(r result.Role) string {
	if r.Direct {
		return r.Engine + ", O_DIRECT"
	}
	return r.Engine + ", buffered"
}

func settingsTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Role", "Workers", "Engine", "Access", "Block", "Depth", "Files", "Size"}}
	eachRole(r, func(label string, _ result.Phase, role result.Role) {
		t.Add(label, role.Name, units.Count(role.Workers), dataPath(role), role.Access, units.BinaryBytes(role.Block),
			units.Count(role.Depth), units.Count(role.Files), units.BinaryBytes(role.WorkingSet))
	})
	return t
}
