package prove

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Ordinary I/O is incidental, like a file's header or a settings file, up to this much in each
// direction, if the job moved incidentalFactor times as much in all. It is then listed, not counted.
const (
	incidentalBytes  = 1 << 20
	incidentalFactor = 100
)

// bypassed adds the data that never entered cuFile.
func (j *judge) bypassed(o watch.Observation) {
	cuFile := slices.Clone(j.Flows)
	ordinary := slices.Concat(j.ordinary(o, cuFile, gds.Read), j.ordinary(o, cuFile, gds.Write))
	var total uint64
	for _, f := range slices.Concat(cuFile, ordinary) {
		total += f.Direct.Bytes + f.Compat.Bytes + f.Unknown.Bytes + f.Bypassed.Bytes
	}
	allowance := min(incidentalBytes, total/incidentalFactor)

	slices.SortStableFunc(ordinary, func(a, b gds.Flow) int { return cmp.Compare(a.Bypassed.Bytes, b.Bypassed.Bytes) })
	for _, direction := range gds.Directions() {
		var incidental gds.Flow
		for _, f := range ordinary {
			switch {
			case f.Direction != direction:
			case f.Bypassed.Uncounted || incidental.Bypassed.Bytes+f.Bypassed.Bytes > allowance:
				j.add(f)
			default:
				incidental.Merge(f)
			}
		}
		if incidental.Bypassed.Any() {
			j.except(gds.Finding{
				Code: "incidental", Severity: gds.Note, Evidence: strings.Join(incidental.Files, ", "),
				Summary: fmt.Sprintf("%s of ordinary %s is too little to count", units.BinaryBytes(incidental.Bypassed.Bytes), noun(direction)),
			})
		}
	}
	j.bypassGaps(o, len(cuFile) > 0)
}

func (j *judge) ordinary(o watch.Observation, cuFile []gds.Flow, direction gds.Direction) []gds.Flow {
	var flows []gds.Flow
	add := func(f gds.Flow, amount gds.Amount, estimated bool) {
		if amount.Any() {
			f.Bypassed, f.Estimated, f.Reasons = amount, estimated, []gds.Finding{gds.NotCuFile.Found(gds.Blocker, "")}
			flows = append(flows, f)
		}
	}
	for _, c := range o.Counts {
		usesCuFile := slices.ContainsFunc(cuFile, func(f gds.Flow) bool { return f.PID == c.PID })
		switch {
		case c.Direction != direction:
		case c.Source == watch.Plain:
			add(flowOf(c, bySyscalls), lessFallbacks(c, cuFile), false)
		case c.Source == watch.Mapped && o.Traced:
			add(flowOf(c, bySyscalls), c.Amount(), true)
		// cuFile's own fallback reads while a file is open too, but never moves the file's offset.
		case c.Source == watch.Mapped, c.Source == watch.Offset && usesCuFile, c.Source == watch.WhileOpen && !usesCuFile:
			add(flowOf(c, bySampling), c.Amount(), true)
		case c.Source == watch.WhileOpen && direction == gds.Read: // writes are swamped by the log's own
			j.besideCuFile(c, lessFallbacks(c, cuFile).Bytes)
		}
	}

	// Sampling can miss a quick job altogether. But where nothing used cuFile, all of it bypassed cuFile.
	least := map[gds.Direction]uint64{gds.Read: 1, gds.Write: incidentalBytes}[direction] // stdout may be a file
	if total := o.Totals[direction]; len(flows)+len(cuFile) == 0 && total >= least && j.Application != nil && len(o.Data) == 0 {
		add(gds.Flow{PID: j.Application.PID, Process: j.Application.Command, Direction: direction, Evidence: []string{bySampling}}, gds.Amount{Bytes: total}, true)
		j.misses("No data file was caught open, so the bypassed amount is the whole job's.")
	} else if len(flows)+len(cuFile) == 0 && total >= least {
		j.covered[direction] = false
	}
	if lost := map[gds.Direction]uint64{gds.Read: o.Lost.Reads, gds.Write: o.Lost.Writes}[direction]; lost > 0 && len(flows) > 0 {
		flows[0].Bypassed = flows[0].Bypassed.Plus(output.Some())
	} else if lost > 0 {
		j.add(unsure(0, direction, "events-lost", units.Plural(lost, "system call")+" found the kernel's table full", "Watch a job that opens fewer files."))
	}
	return flows
}

// startUpReads is more than libcufile and late imports read while a data file is open.
const startUpReads = 64 << 20

// besideCuFile weighs what a sampled process read by system call, beyond cuFile's fallbacks, while it
// had data open. It may be data, as when KvikIO goes round cuFile, or code, or a pipe.
func (j *judge) besideCuFile(c watch.Count, excess uint64) {
	doubt := unsure(c.PID, gds.Read, "unexplained-reads",
		fmt.Sprintf("Process %d also read %s by ordinary calls while it had data files open", c.PID, units.BinaryBytes(excess)),
		"Run as root to see from which files.")
	direct := slices.ContainsFunc(j.Flows, func(f gds.Flow) bool { return f.PID == c.PID && f.Direction == gds.Read && f.Direct.Any() })
	switch {
	case !direct:
	case excess > startUpReads:
		doubt.Mount, doubt.Device = c.Mount, c.Device
		j.add(doubt)
	case excess > incidentalBytes:
		j.except(doubt.Reasons...)
	}
}

// lessFallbacks takes out of a process's system calls those that cuFile made for it.
func lessFallbacks(c watch.Count, cuFile []gds.Flow) gds.Amount {
	left := c.Amount()
	for _, f := range cuFile {
		if f.PID != c.PID || f.Device != "" && f.Device != c.Device || f.Direction != c.Direction && f.Direction != gds.Unstated {
			continue
		}
		for _, theirs := range []gds.Amount{f.Compat, f.Unknown} {
			if theirs.Bytes >= left.Bytes || theirs.Any() && theirs.Bytes == 0 { // unmeasured, so it may be all of it
				return gds.Amount{}
			}
			left = gds.Amount{Ops: left.Ops - min(theirs.Ops, left.Ops), Bytes: left.Bytes - theirs.Bytes}
		}
	}
	return left
}

func (j *judge) bypassGaps(o watch.Observation, usedCuFile bool) {
	if o.Traced {
		j.rests("the job's system calls, on each file")
		if o.Lost.Skipped > 0 {
			j.misses("The kernel skipped the trace for " + units.Plural(o.Lost.Skipped, "system call") + " on this host, some of which may be the job's.")
		}
	} else {
		j.rests("samples of the job's open and mapped files")
		gap := "Ordinary I/O was sampled, not counted (" + o.NotTraced + "), so files open only briefly can be missed"
		if usedCuFile {
			gap += ", and small pread and pwrite calls beside cuFile, such as KvikIO makes, cannot be tied to a file"
		}
		if total := o.Totals[gds.Read]; total > 0 {
			gap += ". System calls read " + units.BinaryBytes(total) + " in all, the job's own code included"
		}
		j.misses(gap + ".")
	}
	if len(o.Data) > 0 {
		j.misses("Ordinary I/O outside " + text.List("and", o.Data...) + ".")
	} else {
		j.misses("Ordinary I/O on code, logs and system folders. --data names what counts.")
	}
	for _, c := range o.Counts {
		switch c.Source {
		case watch.MappedToo:
			j.misses("Files that cuFile used were also mapped into memory, and bytes read that way are not counted: " + strings.Join(c.Files, ", ") + ".")
		case watch.Mapped:
			j.misses("A mapped file counts at the size mapped; how much of it was touched is not seen.")
		case watch.Queued:
			j.misses("The job used io_uring or AIO, whose files and bytes are not seen.")
			if !usedCuFile {
				clear(j.covered)
			}
		}
	}
}
