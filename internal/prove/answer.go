package prove

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// answer is the opening of the report: the verdict, then its first reason.
func (r Record) answer() string {
	if len(r.Flows) == 0 && r.Path == gds.Unknown {
		return r.answerWithoutIO()
	}
	var answer string
	switch read, write := r.Read.Path, r.Write.Path; {
	case r.Path == gds.Direct && read == gds.Unknown && write == gds.Unknown:
		answer = "The I/O shown went direct, but the evidence does not say whether it read or wrote."
	case r.Path == gds.Unknown && read == write:
		answer = "The evidence cannot tell which path any bytes took."
	case r.Path == gds.NotObserved:
		answer = "No data I/O was observed."
	case read == write:
		answer = "Reads and writes " + outcome(read) + "."
	case read == gds.NotObserved || read == gds.Unknown && write != gds.NotObserved:
		answer = fmt.Sprintf("Writes %s; reads %s.", outcome(write), outcome(read))
	default:
		answer = fmt.Sprintf("Reads %s; writes %s.", outcome(read), outcome(write))
	}

	switch reason, ok := r.firstReason(); {
	case r.Path == gds.Bypassed:
		answer += " This job gains nothing from GPUDirect Storage."
	case ok:
		answer += " " + reason.Summary + "."
	case r.Path == gds.Unknown && r.Capable == gds.Yes:
		answer += " The host is capable" + r.offers() + "."
	case r.Path == gds.Unknown && r.Capable == gds.No:
		answer += " The host has no direct route."
	}
	if r.Path == gds.Direct && slices.ContainsFunc(r.Flows, func(f gds.Flow) bool { return f.HostWide }) {
		answer += " These counts are for the whole host, not one job."
	}
	if r.Evidence.Mode == Probe {
		answer += " This speaks for the host, not for any application."
	}
	return answer
}

// answerWithoutIO leads with what the evidence does show, which is at most what the host can do.
func (r Record) answerWithoutIO() string {
	answer := "The evidence cannot tell which path any bytes took."
	switch r.Capable {
	case gds.Yes:
		return "The host is capable" + r.offers() + ", but the evidence cannot tell which path any bytes took."
	case gds.No:
		answer = "The host has no direct route, though the evidence shows no I/O."
	}
	if reason, ok := r.firstReason(); ok {
		return answer + " " + reason.Summary + "."
	}
	if i := slices.IndexFunc(r.Exceptions, func(f gds.Finding) bool { return f.Code == gds.P2PDMARefused.Code }); i >= 0 {
		return answer + " " + r.Exceptions[i].Summary + "."
	}
	if slices.Contains(r.Coverage.NotCovered, countersOff) {
		return answer + " nvidia-fs's counters are switched off."
	}
	return answer
}

func outcome(path gds.Path) string {
	return map[gds.Path]string{
		gds.Direct: "went direct", gds.Compat: "fell back to host memory (compat)", gds.Mixed: "went only partly direct (mixed)",
		gds.Bypassed: "never entered cuFile (bypassed)", gds.Failed: "failed", gds.NotObserved: "were not observed", gds.Unknown: "are unknown",
	}[path]
}

// firstReason prefers what went wrong inside cuFile to what went round it.
func (r Record) firstReason() (gds.Finding, bool) {
	for _, path := range []gds.Path{gds.Failed, gds.Mixed, gds.Compat, gds.Unknown, gds.Bypassed} {
		for _, f := range r.Flows {
			if f.Path == path && len(f.Reasons) > 0 && f.Reasons[0].Code != "reason-unknown" {
				return f.Reasons[0], true
			}
		}
	}
	if i := slices.IndexFunc(r.Exceptions, func(f gds.Finding) bool { return f.Severity == gds.Blocker }); i >= 0 {
		return r.Exceptions[i], true
	}
	return gds.Finding{}, false
}

// offers lists the storage that gdscheck found a route to.
func (r Record) offers() string {
	var offers []string
	for _, s := range r.Storage {
		if len(s.Routes) > 0 {
			offers = append(offers, s.Name+" by "+routes(s.Routes))
		}
	}
	if len(offers) == 0 {
		return ""
	}
	return " (" + strings.Join(offers, ", ") + ")"
}

func routes(list []gds.Route) string {
	var names []string
	for _, route := range list {
		names = append(names, string(route))
	}
	return text.List("and", names...)
}

func noun(direction gds.Direction) string {
	if direction == gds.Unstated {
		return "I/O"
	}
	return string(direction) + "s"
}

// spell prints an amount with as much as is known of it.
func spell(a gds.Amount, estimated bool) string {
	var parts []string
	if a.Bytes > 0 && estimated {
		parts = append(parts, units.BinaryBytes(a.Bytes)+" (estimate)")
	} else if a.Bytes > 0 {
		parts = append(parts, units.BinaryBytes(a.Bytes))
	}
	if a.Ops > 0 {
		parts = append(parts, units.Plural(a.Ops, "op"))
	}
	switch {
	case len(parts) == 0:
		return "not counted"
	case a.Uncounted:
		return "over " + strings.Join(parts, " in ")
	}
	return strings.Join(parts, " in ")
}
