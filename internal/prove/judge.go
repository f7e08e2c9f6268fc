package prove

import (
	"cmp"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/gds/support"
)

// judge builds a record.
type judge struct {
	Record
	logs []output.Process
	// covered holds the directions in which I/O would have shown, so that silence means none.
	covered map[gds.Direction]bool
	// offered is what the evidence itself says of capability.
	offered []gds.Answer
}

// Judge gives the verdict. It is direct only on positive evidence with none against.
func Judge(e Evidence) Record {
	j := &judge{covered: map[gds.Direction]bool{}, Record: Record{
		Schema: 1, Application: e.Application, Evidence: e,
		Flows: []gds.Flow{}, Exceptions: []gds.Finding{}, Coverage: Coverage{Evidence: []string{}, NotCovered: []string{}},
	}}
	if e.Watch != nil {
		j.live(*e.Watch)
	} else {
		j.saved(e.Texts)
	}
	j.describeHost()
	j.explain()
	j.summarise()
	j.Answer = j.answer()
	return j.Record
}

// add merges flows into those of the same process, mount and direction.
func (j *judge) add(flows ...gds.Flow) {
	for _, f := range flows {
		i := slices.IndexFunc(j.Flows, func(g gds.Flow) bool { return compareFlows(f, g) == 0 })
		if i < 0 {
			i, j.Flows = len(j.Flows), append(j.Flows, gds.Flow{
				PID: f.PID, Process: f.Process, Mount: f.Mount, Device: f.Device, FileSystem: f.FileSystem, Direction: f.Direction, HostWide: f.HostWide,
				Evidence: []string{},
			})
		}
		j.Flows[i].Merge(f)
	}
}

func compareFlows(a, b gds.Flow) int {
	if a.PID != b.PID {
		return cmp.Compare(a.PID, b.PID)
	}
	return cmp.Or(cmp.Compare(a.Mount, b.Mount), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Direction, b.Direction))
}

func (j *judge) rests(on string)    { j.Coverage.Evidence = gds.Union(j.Coverage.Evidence, on) }
func (j *judge) misses(what string) { j.Coverage.NotCovered = gds.Union(j.Coverage.NotCovered, what) }

func (j *judge) except(findings ...gds.Finding) {
	j.Exceptions = gds.AddFindings(j.Exceptions, findings...)
}

func (j *judge) has(direction gds.Direction) bool {
	return slices.ContainsFunc(j.Flows, func(f gds.Flow) bool { return f.Direction == direction })
}

// unsure is I/O that may have happened, by a path that is not known.
func unsure(pid int, direction gds.Direction, code, summary, remedy string) gds.Flow {
	return gds.Flow{
		PID: pid, Direction: direction, Tally: gds.Tally{Unknown: output.Some()},
		Reasons: []gds.Finding{{Code: code, Severity: gds.Unchecked, Summary: summary, Remedy: remedy}},
	}
}

// logged returns the best account that a log gives of a process's transfers, and whether it gives one.
func logged(p output.Process) (flows []gds.Flow, shown bool) {
	transfers := p.Transfers()
	var sum gds.Tally
	for _, f := range transfers {
		sum = sum.Plus(f.Tally)
	}
	if len(p.Stats) > 0 && (!p.Complete() || sum.Unknown.Any() || len(transfers) == 0) {
		return p.Counted(), true
	}
	return transfers, sum.Direct.Any() || sum.Compat.Any() || sum.Unknown.Any()
}

// inCompatMode applies the library's own word that it has no direct route: I/O of unknown path
// must then have fallen back, and a sign of direct I/O is a contradiction.
func inCompatMode(p output.Process, flows []gds.Flow) []gds.Flow {
	if !p.CompatOnly {
		return flows
	}
	for i, f := range flows {
		if f.Direct.Any() {
			flows = append(flows, unsure(p.PID, f.Direction, "contradiction", "The log announces compatibility mode for this process, yet direct I/O shows too",
				"If the log holds several runs with one process ID, judge each alone."))
		} else if f.Unknown.Any() && len(p.Failures) == 0 { // a call on a refused file moves nothing
			flows[i].Compat, flows[i].Unknown, flows[i].Reasons = f.Compat.Plus(f.Unknown), gds.Amount{}, nil
		}
	}
	return flows
}

func (j *judge) describeHost() {
	for _, p := range j.logs {
		if p.Version != "" {
			j.Versions.Libcufile = gds.Union(j.Versions.Libcufile, p.Version)
		}
		if p.CompatOnly || p.Refused {
			j.offered = append(j.offered, gds.No)
		}
	}
	h := j.Evidence.Host
	if h == nil {
		return
	}
	j.Versions.NvidiaFS, j.Versions.Driver, j.Versions.Kernel = h.NvidiaFS.Version, h.Driver.Version, h.Kernel
	for _, gpu := range h.GPUs {
		j.Versions.GPUs = gds.Union(j.Versions.GPUs, gpu.Model)
	}
	for _, m := range h.Mounts {
		if slices.ContainsFunc(j.Flows, func(f gds.Flow) bool { return f.Mount == m.Point }) {
			j.Mounts = append(j.Mounts, support.Judge(*h, m))
		}
	}
}

func (j *judge) prediction(f gds.Flow) (support.Verdict, bool) {
	i := slices.IndexFunc(j.Mounts, func(v support.Verdict) bool { return v.Mount == f.Mount })
	if i < 0 {
		return support.Verdict{}, false
	}
	return j.Mounts[i], true
}

// predicted returns doctor's reasons for a flow. Its blockers serve only if the flow went as they
// foretold. Otherwise what is left are the settings that send some requests to POSIX.
func (j *judge) predicted(f gds.Flow) []gds.Finding {
	v, _ := j.prediction(f)
	reasons := slices.DeleteFunc(slices.Clone(v.Warnings), func(w gds.Finding) bool {
		return !f.Compat.Any() || w.Code != gds.SmallIO.Code && (w.Code != gds.UnalignedWrites.Code || f.Direction != gds.Write)
	})
	if outlook := v.Of(f.Direction); outlook.Expect == f.Path {
		reasons = outlook.Obstacles()
	}
	for i := range reasons {
		reasons[i].Evidence = "predicted from the host"
	}
	return reasons
}

// explain gives each fallback and failure its reasons: those logged, or else those predicted.
func (j *judge) explain() {
	told := map[string]bool{}
	for i := range j.Flows {
		f := &j.Flows[i]
		if !f.Compat.Any() && !f.Failed.Any() {
			continue
		}
		for _, p := range j.logs {
			if p.PID == f.PID || f.PID == 0 && !f.HostWide {
				f.Reasons = gds.AddFindings(f.Reasons, p.Explain(f.Device, f.Direction)...)
			}
		}
		for _, reason := range f.Reasons {
			told[reason.Code] = true
		}
		if len(f.Reasons) == 0 {
			f.Reasons = j.predicted(*f)
		}
		f.Reasons = mostTelling(*f)
	}
	for _, p := range j.logs {
		for _, reason := range p.Reasons {
			if reason.Severity = gds.Warning; !told[reason.Code] {
				j.except(reason.Finding)
			}
		}
	}
}

// mostTelling puts the reasons that name a cause before those that restate the outcome or seldom explain it.
func mostTelling(f gds.Flow) []gds.Finding {
	if len(f.Reasons) == 0 {
		return []gds.Finding{{
			Code: "reason-unknown", Severity: gds.Unchecked, Summary: "The evidence does not say why",
			Remedy: "`gpufeed prove --evidence log -- CMD` records cuFile's own reasons, and `gpufeed doctor PATH` predicts them.",
		}}
	}
	rank := func(reason gds.Finding) int {
		switch {
		case reason.Code == gds.NoDriver.Code && !f.Compat.Any(), reason.Severity == gds.Unchecked: // true, but no cause
			return 3
		case slices.Contains([]string{gds.FileFallback.Code, gds.RegisterFailed.Code, gds.IOFailed.Code, gds.NoCUDA.Code, probeFailed}, reason.Code):
			return 2
		}
		return 1
	}
	return slices.SortedStableFunc(slices.Values(f.Reasons), func(a, b gds.Finding) int { return rank(a) - rank(b) })
}

func (j *judge) summarise() {
	slices.SortStableFunc(j.Flows, compareFlows)
	sums := map[gds.Direction]gds.Tally{}
	var all gds.Tally
	for _, f := range j.Flows {
		sums[f.Direction], all = sums[f.Direction].Plus(f.Tally), all.Plus(f.Tally)
	}
	summary := func(direction gds.Direction) Summary {
		s := Summary{Path: sums[direction].Path(), Tally: sums[direction]}
		// I/O of unstated direction vouches for neither, and unless it was direct it casts doubt on both.
		unstated := sums[gds.Unstated].Path()
		switch {
		case s.Path == gds.NotObserved && (!j.covered[direction] || unstated != gds.NotObserved):
			s.Path = gds.Unknown
		case (s.Path == gds.Direct || s.Path == gds.Bypassed) && unstated != gds.NotObserved && unstated != s.Path:
			s.Path = gds.Unknown
		}
		return s
	}
	j.Read, j.Write, j.Path = summary(gds.Read), summary(gds.Write), all.Path()
	if j.Path == gds.NotObserved && (j.Read.Path == gds.Unknown || j.Write.Path == gds.Unknown) {
		j.Path = gds.Unknown
	}

	j.WentDirect = map[gds.Path]gds.Answer{gds.Direct: gds.Yes, gds.Unknown: gds.Unsure}[j.Path]
	j.WentDirect = cmp.Or(j.WentDirect, gds.No)
	moved := all.Direct.Plus(all.Compat).Plus(all.Bypassed).Plus(all.Unknown)
	switch {
	case all.Failed.Any():
		j.Succeeded = gds.No
	case moved.Bytes > 0 || moved.Ops > 0:
		j.Succeeded = gds.Yes
	default:
		j.Succeeded = gds.Unsure
	}
	j.Capable = j.capable()
}

// capable answers for the mounts and directions that were used. Direct I/O outranks any prediction.
func (j *judge) capable() gds.Answer {
	var answers []gds.Answer
	for _, f := range j.Flows {
		if v, ok := j.prediction(f); f.Direct.Any() {
			answers = append(answers, gds.Yes)
		} else if ok {
			answers = append(answers, v.Of(f.Direction).Capable)
		}
	}
	if len(answers) == 0 || !slices.ContainsFunc(j.Flows, func(f gds.Flow) bool { return f.Direct.Any() }) {
		answers = append(answers, j.offered...)
	}
	switch {
	case slices.Contains(answers, gds.No):
		return gds.No
	case len(answers) == 0 || slices.Contains(answers, gds.Unsure):
		return gds.Unsure
	}
	return gds.Yes
}
