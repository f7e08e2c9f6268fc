package output

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// Stats is one dump of a process's cuFile statistics.
type Stats struct {
	// Global holds the totals by their printed names; "Read: ok = 1 err = 0" gives "Read" and "Read err".
	Global map[string]uint64 `json:"global,omitempty"`
	Rows   []StatsRow        `json:"rows,omitempty"`
	owner  int
}

// StatsRow is one direction of a per-GPU line.
type StatsRow struct {
	GPU       string        `json:"gpu,omitempty"`
	Direction gds.Direction `json:"direction"`
	gds.Counters
	Unaligned uint64 `json:"unaligned,omitempty"`
	Routed    uint64 `json:"routed,omitempty"`
}

type statsParser struct {
	dumps []Stats
	row   string // the per-GPU line so far, which a paste may have wrapped
	owner int    // the process whose log this is, if any
}

var (
	statsOutcome = regexp.MustCompile(`^(\w+) ?: +ok = (\d+) +err = (\d+)`)
	statsTotal   = regexp.MustCompile(`^(Total (?:Batch )?(?:Read|Write) (?:Size|Errors))(?: \(\w+\))? ?: +(\d+)`)
	statsSection = regexp.MustCompile(`\b(Read|Write|BufRegister):`)
	statsStart   = regexp.MustCompile(`\b(Read|Write): +bw=`)
	statsGPU     = regexp.MustCompile(`GPU (\d+)`)
	statsWrapped = regexp.MustCompile(`^(pcie |Write:|BufRegister:|[\w()%]+=)`)
)

func (s *statsParser) current() *Stats {
	if len(s.dumps) == 0 {
		s.begin()
	}
	return &s.dumps[len(s.dumps)-1]
}

func (s *statsParser) begin() {
	s.dumps = append(s.dumps, Stats{Global: map[string]uint64{}, owner: s.owner})
}

func (s *statsParser) take(line string) bool {
	if s.row != "" && statsWrapped.MatchString(line) {
		s.row += " " + line
		return true
	}
	s.endRow()
	if strings.Contains(line, "cuFile STATS VERSION") {
		s.begin()
	} else if statsStart.MatchString(line) {
		s.current()
		s.row = line
	} else if m := statsOutcome.FindStringSubmatch(line); m != nil {
		s.setGlobal(m[1], m[2])
		s.setGlobal(m[1]+" err", m[3])
	} else if m := statsTotal.FindStringSubmatch(line); m != nil {
		s.setGlobal(m[1], m[2])
	} else {
		return false
	}
	return true
}

func (s *statsParser) setGlobal(name, value string) {
	if _, again := s.current().Global[name]; again {
		s.begin()
	}
	s.current().Global[name], _ = numberAfter(value, "")
}

func (s *statsParser) endRow() {
	line := s.row
	s.row = ""
	sections := statsSection.FindAllStringSubmatchIndex(line, -1)
	for i, at := range sections {
		end := len(line)
		if i+1 < len(sections) {
			end = sections[i+1][0]
		}
		n := pairs(line[at[1]:end])
		direction := directionIn(line[at[2]:at[3]])
		if _, counted := n["n"]; !counted || direction == gds.Unstated {
			continue
		}
		_, hasPOSIX := n["posix"]
		_, whole := n["err"] // which comes later, so the count of POSIX requests was not cut short
		row := StatsRow{Direction: direction, Unaligned: n["unalign"], Routed: n["dr"], Counters: gds.Counters{
			Total: n["n"], P2PDMA: n["p2pdma"], NVFS: n["nvfs"], POSIX: n["posix"], Errors: n["err"],
			Bytes:  scale(max(n["MiB"], n["mb"]), 20),
			Legacy: hasPOSIX && whole && !strings.Contains(line, "nvfs=") && !strings.Contains(line, "p2pdma="),
		}}
		if m := statsGPU.FindStringSubmatch(line); m != nil {
			row.GPU = m[1]
		}
		if _, again := s.current().row(row); again {
			s.begin()
		}
		s.current().Rows = append(s.current().Rows, row)
	}
}

func (s *statsParser) finish() []Stats {
	s.endRow()
	return Latest(s.dumps)
}

// Latest drops each dump that the next one continues. The counters are cumulative, so a series
// such as gds_stats -d prints must be counted once.
func Latest(dumps []Stats) []Stats {
	var kept []Stats
	for i, d := range dumps {
		if i+1 == len(dumps) || !dumps[i+1].follows(d) {
			kept = append(kept, d)
		}
	}
	return kept
}

func (s Stats) follows(earlier Stats) bool {
	for _, before := range earlier.Rows {
		if now, ok := s.row(before); !ok || !now.Follows(before.Counters) {
			return false
		}
	}
	for name, before := range earlier.Global {
		if s.Global[name] < before {
			return false
		}
	}
	return s.owner == earlier.owner
}

func (s Stats) row(like StatsRow) (StatsRow, bool) {
	i := slices.IndexFunc(s.Rows, func(r StatsRow) bool { return r.GPU == like.GPU && r.Direction == like.Direction })
	if i < 0 {
		return StatsRow{}, false
	}
	return s.Rows[i], true
}

// Covers reports whether the dump would have shown cuFile I/O in a direction.
func (s Stats) Covers(direction gds.Direction) bool {
	_, total := s.Global["Total "+title(direction)+" Size"]
	return total || slices.ContainsFunc(s.Rows, func(r StatsRow) bool { return r.Direction == direction })
}

func title(direction gds.Direction) string {
	return map[gds.Direction]string{gds.Read: "Read", gds.Write: "Write"}[direction]
}

// Flows returns a flow for each direction that had I/O.
func (s Stats) Flows() []gds.Flow {
	var flows []gds.Flow
	for _, direction := range gds.Directions() {
		f := s.perGPU(direction)
		f.Merge(s.batches(direction))
		if refused := s.Global["HandleRegister err"]; refused > 0 {
			failure := flow(KindStats, direction, gds.Tally{Failed: Some()})
			failure.Reasons = []gds.Finding{gds.RegisterFailed.Found(gds.Blocker, fmt.Sprintf("HandleRegister: err = %d", refused))}
			f.Merge(failure)
		}
		if f.Path != gds.NotObserved {
			flows = append(flows, f)
		}
	}
	return flows
}

func (s Stats) perGPU(direction gds.Direction) gds.Flow {
	f := flow(KindStats, direction, gds.Tally{})
	var sum gds.Counters
	var rounding uint64 = 1 << 20 // each figure is in whole MiB
	for _, row := range s.Rows {
		if row.Direction != direction {
			continue
		}
		sum, rounding = sum.Plus(row.Counters), rounding+1<<20
		g := flow(KindStats, direction, row.Tally())
		g.Routes = row.Routes()
		if g.Direct.Any() && row.Unaligned > 0 {
			g.Notes = append(g.Notes, gds.GPUBounce.Found(gds.Note, fmt.Sprintf("unalign=%d", row.Unaligned)))
		}
		if g.Direct.Any() && row.Routed > 0 {
			g.Notes = append(g.Notes, gds.OtherGPU.Found(gds.Note, fmt.Sprintf("dr=%d", row.Routed)))
		}
		f.Merge(g)
	}

	// What the totals hold and no GPU accounts for was cut from the paste, counted below level 3,
	// or moved to or from host memory.
	name := title(direction)
	var rest gds.Tally
	total := scale(s.Global["Total "+name+" Size"], 20)
	if total > sum.Bytes && (total-sum.Bytes > rounding || sum.Total == 0) {
		rest.Unknown.Bytes = total - sum.Bytes
	} else if sum.Total == 0 && s.Global[name] > 0 {
		rest.Unknown = Some()
	}
	if failed := max(s.Global[name+" err"], s.Global["Total "+name+" Errors"]); failed > sum.Errors {
		rest.Failed.Ops = failed - sum.Errors
	}
	g := flow(KindStats, direction, rest)
	if rest.Unknown.Any() {
		g.Reasons = []gds.Finding{{
			Code: "no-per-gpu-line", Severity: gds.Unchecked,
			Summary: "The totals hold I/O that no per-GPU line accounts for, and only those lines tell the path",
			Remedy:  "Set profile.cufile_stats to 3 and save all of `gds_stats -p PID -l 3`.",
		}}
	}
	f.Merge(g)
	return f
}

// batches judges the batch API, whose path counters are shared by both directions.
func (s Stats) batches(direction gds.Direction) gds.Flow {
	entries := func(path string) bool { return s.Global[path+"BatchNumEntriesSubmitted"] > 0 }
	reads, writes := s.Global["Total Batch Read Size"], s.Global["Total Batch Write Size"]
	amount := gds.Amount{Bytes: scale(s.Global["Total Batch "+title(direction)+" Size"], 20)}
	direct := entries("Nvfs") || entries("P2p")
	staged := entries("Aio") || entries("Iouring") || s.Global["PosixBatchProcessed"] > 0 || s.Global["PosixBatchEnqueued"] > 0

	var t gds.Tally
	switch {
	case reads == 0 && writes == 0 && s.Global["BatchSubmit"] > 0:
		t.Unknown = Some()
	case !amount.Any():
	case direct && !staged && !entries("MixedIo"):
		t.Direct = amount
	case direct && staged && (reads == 0 || writes == 0):
		t.Direct, t.Compat = Some(), Some()
	case staged && !direct:
		t.Compat = amount
	default:
		t.Unknown = amount
	}
	return flow(KindStats, direction, t)
}
