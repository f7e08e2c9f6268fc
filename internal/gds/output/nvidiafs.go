package output

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// ModuleStats is one reading of /proc/driver/nvidia-fs/stats. It counts direct I/O by every
// process on the host, only while IO stats are on, and never that of P2PDMA.
type ModuleStats struct {
	Version gds.Version
	Off     bool // IO stats are switched off
	Counts  map[gds.Direction]gds.Counters
	seen    map[string]bool
}

var (
	moduleRow     = regexp.MustCompile(`^(Reads|Writes)\s*:.*\bio_state_err=`)
	moduleVersion = regexp.MustCompile(`^NVFS Driver\(version: *([\d.:]+)`)
	affinityRow   = regexp.MustCompile(`^GPU :\S+ :([\d ]+)$`)
	kernelFailure = regexp.MustCompile(`nvidia-fs: ?(read|write) IO failed`)
)

// module returns the reading that a line belongs to: a new one if the last already has such a line.
func (r *Reading) module(row string) *ModuleStats {
	if len(r.Module) == 0 || r.Module[len(r.Module)-1].seen[row] {
		r.Module = append(r.Module, ModuleStats{Counts: map[gds.Direction]gds.Counters{}, seen: map[string]bool{}})
	}
	m := &r.Module[len(r.Module)-1]
	m.seen[row] = true
	return m
}

func (r *Reading) takeModule(line string) bool {
	if m := moduleVersion.FindStringSubmatch(line); m != nil {
		r.module("version").Version = gds.Version(strings.ReplaceAll(m[1], ":", "."))
	} else if strings.HasPrefix(line, "IO stats:") {
		r.module("switch").Off = wordAfter(line, "IO stats:") != "Enabled"
	} else if m := moduleRow.FindStringSubmatch(line); m != nil {
		n := pairs(line)
		r.module(m[1]).Counts[directionIn(m[1])] = gds.Counters{
			Total: n["ok"] + n["err"], NVFS: n["ok"], Errors: n["err"], Bytes: scale(max(n["readMiB"], n["writeMiB"]), 20),
		}
	} else {
		return false
	}
	return true
}

// Follows reports whether m can be a later reading than earlier, with no reset between.
func (m ModuleStats) Follows(earlier ModuleStats) bool {
	for direction, now := range m.Counts {
		if !now.Follows(earlier.Counts[direction]) {
			return false
		}
	}
	return true
}

// Since returns the flows counted after an earlier reading, which may be the zero value.
func (m ModuleStats) Since(earlier ModuleStats) []gds.Flow {
	var flows []gds.Flow
	for _, direction := range gds.Directions() {
		before, known := earlier.Counts[direction]
		if !known && earlier.Counts != nil {
			continue
		}
		counts := m.Counts[direction].Since(before)
		if f := flow(KindModule, direction, counts.Tally()); f.Path != gds.NotObserved {
			f.Routes, f.HostWide = counts.Routes(), true
			flows = append(flows, f)
		}
	}
	return flows
}

// takeAffinity reads a row of peer_affinity: DMA mappings by PCI distance, the last column being
// those through the root complex.
func (r *Reading) takeAffinity(line string) bool {
	m := affinityRow.FindStringSubmatch(line)
	if m == nil {
		return false
	}
	var last uint64
	var mapped bool
	for column := range strings.FieldsSeq(m[1]) {
		last, _ = numberAfter(column, "")
		mapped = mapped || last > 0
	}
	if mapped {
		f := flow(KindAffinity, gds.Unstated, gds.Tally{Direct: Some()})
		f.Routes, f.HostWide = []gds.Route{gds.NvidiaFS}, true
		if last > 0 {
			f.Notes = []gds.Finding{gds.RootComplex.Found(gds.Note, fmt.Sprintf("%d mappings for GPU %s", last, wordAfter(line, "GPU :")))}
		}
		r.Affinity = append(r.Affinity, f)
	}
	return true
}

func (r *Reading) takeKernel(line string) bool {
	switch m := kernelFailure.FindStringSubmatch(line); {
	case m != nil:
		f := flow(KindKernel, directionIn(m[1]), gds.Tally{Failed: gds.Amount{Ops: 1}})
		f.HostWide = true
		f.Reasons = []gds.Finding{gds.IOFailed.Found(gds.Blocker, line)}
		if wordAfter(line, "failed :") == "-14" {
			f.Reasons = []gds.Finding{gds.NvidiaFSBroken.Found(gds.Warning, line)}
		}
		r.Kernel = append(r.Kernel, f)
	case strings.Contains(line, "nvidia_fs: module using GPL-only symbols"):
		r.LoadErrors = gds.AddFindings(r.LoadErrors, gds.ProprietaryDriver.Found(gds.Blocker, line))
	default:
		return false
	}
	return true
}
