package prove

import (
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// The kinds of live evidence, beside those of package output.
const (
	byProbes   = "usdt"
	bySyscalls = "syscalls"
	bySampling = "sampling"
	byStatsAPI = "cuFileGetStatsL3"
)

func (j *judge) live(o watch.Observation) {
	j.logs = o.Logs
	j.covered[gds.Read], j.covered[gds.Write] = true, true
	for _, user := range o.Users {
		for _, f := range j.userFlows(o, user) {
			if i := slices.IndexFunc(o.Mounts, func(p watch.Place) bool { return p.Device == f.Device }); i >= 0 && f.Mount == "" {
				f.Mount, f.FileSystem = o.Mounts[i].Mount, o.Mounts[i].FileSystem
			}
			f.Process = user.Process
			j.add(f)
		}
	}
	if o.Lost.CuFile > 0 {
		j.add(unsure(0, gds.Unstated, "events-lost", units.Plural(o.Lost.CuFile, "cuFile transfer")+" found the kernel's table full", "Run again with --evidence log."))
	}
	if run := j.Evidence.Probe; run != nil {
		j.probed(*run)
	} else {
		j.bypassed(o)
	}
	j.liveModule(o)

	if o.Attached {
		j.misses("Anything before or after the " + units.Seconds(o.Seconds) + " that were watched.")
	}
	if o.Survivors > 0 {
		j.misses(units.Plural(o.Survivors, "process") + " outlived the command, and what they did next was not watched.")
	}
	if app := j.Application; app != nil && app.ExitCode != nil && *app.ExitCode != 0 {
		j.except(gds.Finding{Code: "application-failed", Severity: gds.Warning, Summary: fmt.Sprintf("The application exited with status %d", *app.ExitCode)})
	}
}

// userFlows gives the best account of one process's cuFile I/O: probes, then its log, then statistics.
func (j *judge) userFlows(o watch.Observation, user watch.User) []gds.Flow {
	log := output.Process{PID: user.PID}
	if i := slices.IndexFunc(o.Logs, func(p output.Process) bool { return p.PID == user.PID }); i >= 0 {
		log = o.Logs[i]
		j.rests("cuFile's log")
	}
	if user.Version != "" && log.Version == "" {
		j.Versions.Libcufile = gds.Union(j.Versions.Libcufile, user.Version)
	}
	if stats := output.Parse(user.Stats).Stats; len(stats) > 0 {
		log.Stats = stats
		j.rests("gds_stats, which counts since the process started and names no mount")
	}

	flows, shown := logged(log)
	switch {
	case user.Probed && (!user.Late || !log.Complete()):
		j.rests("libcufile's USDT probes, on each transfer")
		if probed := probeFlows(o, user, log); !anyUnknown(probed) || !shown || anyUnknown(flows) {
			flows = probed
		}
	case log.Complete() && o.LogLost:
		flows = append(flows, unsure(user.PID, gds.Unstated, "log-lost", "libcufile truncated its log while gpufeed was held up", "Run again, or as root."))
	case log.Complete() || len(log.Stats) > 0:
		if o.Attached && log.Verbose {
			j.misses("The job's own log covers its whole life, not just the time watched.")
		}
	case shown:
		flows = append(flows, unsure(user.PID, gds.Unstated, "log-lost", "The log no longer holds the process's first I/O", "Start the job as `gpufeed prove -- CMD`."))
	case len(log.Announced())+len(log.Refusals()) > 0:
		flows = append(flows, log.Announced()...)
		j.misses("The log shows no transfers, so it cannot say how much I/O there was, or in which direction.")
	case !log.Starting() || o.Attached:
		for _, direction := range gds.Directions() {
			flows = append(flows, unsure(user.PID, direction, "no-evidence", "The process started cuFile, but neither probes nor a detailed log show its transfers", blindRemedy(o, user)))
		}
	}

	if log.Starting() && len(flows) == 0 && !o.Attached && j.Evidence.Probe == nil {
		for _, direction := range gds.Directions() {
			flows = append(flows, gds.Flow{
				PID: user.PID, Direction: direction, Tally: gds.Tally{Failed: output.Some()}, Evidence: []string{output.KindLog},
				Reasons: []gds.Finding{startUpFinding("libcufile never finished starting: it hung, or the process died", log.LastMessage)},
			})
		}
	}
	return append(inCompatMode(log, flows), log.Refusals()...)
}

func anyUnknown(flows []gds.Flow) bool {
	return slices.ContainsFunc(flows, func(f gds.Flow) bool { return f.Unknown.Any() })
}

func blindRemedy(o watch.Observation, user watch.User) string {
	switch {
	case o.Attached && !o.Traced:
		return "Run as root, or start the job as `gpufeed prove -- CMD`."
	case o.Attached:
		return "Its libcufile has no probes; start the job as `gpufeed prove -- CMD`."
	case user.OwnLog != "":
		return "The job keeps its own log at " + text.Quote(user.OwnLog) + ". Let it inherit the CUFILE_ variables, or run as root."
	}
	return "Run again with --evidence log."
}

func startUpFinding(summary, lastMessage string) gds.Finding {
	f := gds.Finding{
		Code: "start-up", Severity: gds.Blocker, Summary: summary, Source: gds.SourceLibrary,
		Remedy: "Releases 1.16 and 1.17 hang where /proc/modules is missing. Otherwise try another libcufile, and look in `sudo dmesg`.",
	}
	if lastMessage != "" {
		f.Evidence = "its last message: " + lastMessage
	}
	return f
}

func flowOf(c watch.Count, evidence string) gds.Flow {
	return gds.Flow{
		PID: c.PID, Process: c.Process, Mount: c.Mount, Device: c.Device, FileSystem: c.FileSystem,
		Direction: c.Direction, Files: c.Files, Evidence: []string{evidence},
	}
}

// probeFlows turns a process's probe counts into flows.
func probeFlows(o watch.Observation, user watch.User, log output.Process) []gds.Flow {
	counts := slices.DeleteFunc(slices.Clone(o.Counts), func(c watch.Count) bool { return c.PID != user.PID })
	sibling := func(c watch.Count, source watch.Source) watch.Count {
		c.Source = source
		if i := slices.IndexFunc(counts, func(d watch.Count) bool { return d.CountKey == c.CountKey }); i >= 0 {
			return counts[i]
		}
		return watch.Count{}
	}
	var flows []gds.Flow
	for _, c := range counts {
		f := flowOf(c, byProbes)
		f.Failed.Ops = c.Errors
		switch c.Source {
		case watch.Direct, watch.RDMA:
			f.Failed.Ops -= min(c.Errors, sibling(c, watch.Retry).Ops) // those were retried, and worked
			creditDirect(&f, c, log)
		case watch.POSIX:
			f.Compat = c.Amount()
		case watch.Retry: // it may or may not fire the POSIX probe as well
			if sibling(c, watch.POSIX).Ops < c.Ops {
				f.Compat = c.Amount()
			}
			f.Reasons = []gds.Finding{gds.Retried.Found(gds.Blocker, "")}
		case watch.Call:
			f.Unknown = unaccounted(c, counts, o.CutShort)
			f.Reasons = unprobed("Some cuFile calls fired no transfer probe: they failed early, or took a route that has none")
			if !f.Unknown.Any() {
				continue
			}
		case watch.Stream, watch.Batch:
			f.Unknown, f.Reasons = gds.Amount{Ops: c.Ops}, unprobed("The probes are not known to cover cuFile's "+string(c.Source)+" API")
		default:
			continue
		}
		if c.HostBuffer {
			f.Reasons = append(f.Reasons, gds.HostBuffer.Found(gds.Blocker, ""))
		}
		if f.Path = f.Tally.Path(); f.Path != gds.NotObserved || len(f.Reasons) > 0 {
			flows = append(flows, f)
		}
	}
	if user.Late {
		flows = append(flows, unsure(user.PID, gds.Unstated, "probes-late", "The probes went on after libcufile had started, and may have missed its first I/O",
			"Run again with --library "+text.Quote(user.Library)+"."))
	}
	return flows
}

func creditDirect(f *gds.Flow, c watch.Count, log output.Process) {
	switch {
	case c.HostBuffer:
		f.Compat = c.Amount()
		return
	case c.Bytes == 0: // a read at the end of a file shows nothing
		return
	case c.Source == watch.RDMA:
		f.Routes = []gds.Route{gds.RDMA}
	case log.Ready && !log.P2PDMA: // one probe serves both kernel routes
		f.Routes = []gds.Route{gds.NvidiaFS}
	}
	f.Direct = c.Amount()
	if c.Bounced > 0 {
		f.Notes = []gds.Finding{gds.GPUBounce.Found(gds.Note, fmt.Sprintf("%s of %s", units.Count(c.Bounced), units.Plural(c.Ops, "transfer")))}
	}
}

func unprobed(summary string) []gds.Finding {
	return []gds.Finding{{Code: "not-probed", Severity: gds.Unchecked, Summary: summary, Remedy: "Run again with --evidence log."}}
}

// unaccounted returns what the calls asked for beyond what the transfer probes saw asked.
func unaccounted(calls watch.Count, counts []watch.Count, cutShort bool) gds.Amount {
	var asked uint64
	short := false
	for _, c := range counts {
		if c.Direction == calls.Direction && slices.Contains([]watch.Source{watch.Direct, watch.RDMA, watch.POSIX}, c.Source) {
			asked, short = asked+c.Asked, short || c.Bytes < c.Asked
		}
	}
	missing := calls.Asked - min(asked, calls.Asked)
	const inFlight = 16 // calls, when the watch ended
	switch {
	case asked == 0 && missing > 0:
		return gds.Amount{Ops: calls.Ops, Bytes: missing}
	case short: // a call stops at an error or the end of its file
		return gds.Amount{}
	case cutShort && missing <= inFlight*calls.Asked/max(calls.Ops, 1):
		return gds.Amount{}
	}
	return gds.Amount{Bytes: missing}
}

// liveModule sets nvidia-fs's counters beside the verdict. They can cast doubt on it, never make it.
func (j *judge) liveModule(o watch.Observation) {
	before, after := output.Parse(o.ModuleBefore).Module, output.Parse(o.ModuleAfter).Module
	if len(before) == 0 || len(after) == 0 {
		return
	}
	if before[0].Off || after[0].Off {
		j.misses(countersOff)
		return
	}
	counted := map[gds.Direction]bool{}
	for _, f := range after[0].Since(before[0]) {
		counted[f.Direction] = f.Direct.Any()
		j.corroborate(f)
	}
	for _, f := range slices.Clone(j.Flows) {
		if slices.Equal(f.Routes, []gds.Route{gds.NvidiaFS}) && !counted[f.Direction] && after[0].Follows(before[0]) && !o.Attached {
			doubt := unsure(f.PID, f.Direction, "contradiction", "libcufile reports direct "+noun(f.Direction)+", but nvidia-fs counted none", "Run again with --evidence log.")
			doubt.Mount, doubt.Device = f.Mount, f.Device
			j.add(doubt)
		}
	}
}
