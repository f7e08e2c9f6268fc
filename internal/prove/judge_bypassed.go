package prove

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Ordinary I/O is incidental, like a file's header or a settings file, when a direction has no more
// of it than this and cuFile moved incidentalFactor times as much. It is then listed, not counted.
const (
	incidentalBytes  = 1 << 20
	incidentalFactor = 100
)

// bypassed adds the data that never entered cuFile.
func (j *judge) bypassed(o watch.Observation) {
	cuFile := slices.Clone(j.Flows)
	var cuFileBytes uint64
	for _, f := range cuFile {
		cuFileBytes += f.Direct.Bytes + f.Compat.Bytes + f.Unknown.Bytes
	}

	for _, direction := range gds.Directions() {
		flows := j.ordinary(o, cuFile, direction)
		var sum gds.Flow
		for _, f := range flows {
			sum.Merge(f)
		}
		if n := sum.Bypassed.Bytes; len(flows) > 0 && !sum.Bypassed.Uncounted && n <= incidentalBytes && n*incidentalFactor <= cuFileBytes {
			j.except(gds.Finding{
				Code: "incidental", Severity: gds.Note, Evidence: strings.Join(sum.Files, ", "),
				Summary: fmt.Sprintf("%s of ordinary %s is too little to count against the verdict", units.Bytes(n), noun(direction)),
			})
		} else {
			j.add(flows...)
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
		}
	}

	// Sampling can miss a quick job altogether. But where nothing used cuFile, all of it bypassed cuFile.
	least := map[gds.Direction]uint64{gds.Read: 1, gds.Write: incidentalBytes}[direction] // stdout may be a file
	if total := o.Totals[direction]; len(flows)+len(cuFile) == 0 && total >= least && j.Application != nil && len(o.Data) == 0 {
		add(gds.Flow{PID: j.Application.PID, Process: j.Application.Command, Direction: direction, Evidence: []string{bySampling}}, gds.Amount{Bytes: total}, true)
		j.misses("No data file was caught open, so the bypassed amount is the whole job's, its own code included.")
	} else if len(flows)+len(cuFile) == 0 && total >= least {
		j.covered[direction] = false
	}
	if o.Lost.Syscalls > 0 && len(flows) > 0 {
		flows[0].Bypassed = flows[0].Bypassed.Plus(output.Some())
	} else if o.Lost.Syscalls > 0 {
		j.add(unsure(0, direction, "events-lost", units.Plural(o.Lost.Syscalls, "system call")+" found the kernel's table full", "Watch a job that opens fewer files."))
	}
	return flows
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
	} else {
		j.rests("samples of the job's open and mapped files")
		gap := "Ordinary I/O was sampled, not counted (" + o.NotTraced + "), so files open only briefly can be missed"
		if usedCuFile {
			gap += ", as can pread and pwrite beside cuFile in one process, which is how KvikIO moves small requests"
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
