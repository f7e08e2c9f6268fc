package prove

import (
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

const probeFailed = "probe-failed"

// probed adds what gpufeed's own probe reported: cuFile's counters, and how far it got.
func (j *judge) probed(run ProbeRun) {
	j.misses("Any application. This qualifies the host for one large, aligned transfer each way; `gpufeed prove -- CMD` tests yours.")
	if run.Report.Unregistered != "" {
		j.except(gds.CannotPin.Found(gds.Warning, run.Report.Unregistered))
	}
	for _, direction := range gds.Directions() {
		if direction == gds.Write && run.ReadOnly {
			j.misses("Writes: an existing file is only read. Name a folder to test both ways.")
			j.Flows = slices.DeleteFunc(j.Flows, func(f gds.Flow) bool { return f.Direction == gds.Write })
			continue
		}
		// Everything here is one process on one file, though some evidence names neither.
		f := gds.Flow{PID: run.PID, Process: "probe", Mount: run.Mount, Device: run.Device, FileSystem: run.FileSystem, Direction: direction}
		for _, g := range j.Flows {
			if g.Direction == direction {
				f.Merge(g)
			}
		}
		j.Flows = slices.DeleteFunc(j.Flows, func(g gds.Flow) bool { return g.Direction == direction })

		counters, watched := run.Report.Counters[direction], f.Tally.Path()
		if told := counters.Path(); told != gds.NotObserved {
			j.rests("cuFile's own counters")
			if watched == gds.NotObserved || watched == gds.Unknown || watched == gds.Direct && told != gds.Direct && told != gds.Unknown {
				f.Tally, f.Reasons, f.Evidence = counters.Tally(), nil, []string{byStatsAPI}
			}
			f.Routes = gds.Union(f.Routes, counters.Routes()...)
		}
		switch verified := run.Report.Verified[direction]; {
		case verified == 0:
			f.Tally, f.Routes = gds.Tally{Failed: output.Some()}, nil
			f.Reasons = append(slices.DeleteFunc(f.Reasons, func(r gds.Finding) bool { return r.Severity == gds.Unchecked }), j.probeFailure(run))
		case f.Tally.Path() == gds.NotObserved:
			f.Merge(unsure(run.PID, direction, "no-evidence", "This libcufile gave no probes, log or counters to tell the path by", "Use libcufile 1.15 or newer."))
			f.Unknown = gds.Amount{Ops: 1, Bytes: verified}
		default:
			j.rests("a comparison of the bytes in the file with those on the GPU")
		}
		j.add(f)
	}
}

func (j *judge) probeFailure(run ProbeRun) gds.Finding {
	last := ""
	for _, p := range j.logs {
		last = p.LastMessage
	}
	f := gds.Finding{Code: probeFailed, Severity: gds.Blocker, Summary: "The probe failed while " + run.Report.Step + ": " + run.Report.Error}
	switch {
	case run.Hung > 0:
		f = startUpFinding(fmt.Sprintf("The probe hung while %s, and was stopped after %s", run.Report.Step, units.Seconds(run.Hung)), last)
		f.Code = "probe-hung"
	case run.Crashed != "":
		f = startUpFinding(fmt.Sprintf("The probe crashed while %s (%s)", run.Report.Step, run.Crashed), last)
		f.Code = "probe-crashed"
	}
	if run.Report.Step != "starting libcufile" || f.Code == probeFailed {
		f.Remedy = "Run `gpufeed doctor " + text.Quote(run.Path) + "`."
	}
	return f
}
