// Package output reads what libcufile and NVIDIA's tools print: cufile.log, gds_stats, gdscheck,
// gdsio, the files of nvidia-fs and its kernel messages.
//
// Each is recognised line by line from its content, so one text may hold several of them, cut
// short or amid prompts and prose.
package output

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// The kinds of output, as reports name them.
const (
	KindLog      = "cufile.log"
	KindStats    = "gds_stats"
	KindCheck    = "gdscheck"
	KindGdsio    = "gdsio"
	KindModule   = "nvidia-fs stats"
	KindAffinity = "nvidia-fs peer_affinity"
	KindKernel   = "kernel log"
)

// Reading is all that was recognised in one text.
type Reading struct {
	Kinds     []string
	Processes []Process     // from cufile.log
	Stats     []Stats       // from gds_stats; a dump inside a log is with its process
	Checks    []Check       // from gdscheck, or the same table inside a log
	Module    []ModuleStats // in the order given
	Gdsio     []gds.Flow
	Affinity  []gds.Flow
	Kernel    []gds.Flow
	// LoadErrors say why nvidia-fs would not load.
	LoadErrors []gds.Finding
}

// Append adds what another text showed.
func (r *Reading) Append(more Reading) {
	r.Kinds = gds.Union(r.Kinds, more.Kinds...)
	r.Processes, r.Stats = append(r.Processes, more.Processes...), append(r.Stats, more.Stats...)
	r.Checks, r.Module = append(r.Checks, more.Checks...), append(r.Module, more.Module...)
	r.Gdsio, r.Affinity = append(r.Gdsio, more.Gdsio...), append(r.Affinity, more.Affinity...)
	r.Kernel, r.LoadErrors = append(r.Kernel, more.Kernel...), gds.AddFindings(r.LoadErrors, more.LoadErrors...)
}

// Parser takes lines one at a time, in bounded memory, so it can follow a live log.
type Parser struct {
	reading Reading
	log     logParser
	stats   statsParser
	check   checkParser
}

// Parse reads a whole text, as people paste it. The lines of each host or rank are read apart.
func Parse(text string) (all Reading) {
	sources := parsers{}
	for source, line := range pasted(text) {
		sources.of(source).Line(line)
	}
	for _, source := range slices.Sorted(maps.Keys(sources)) {
		all.Append(sources[source].Finish())
	}
	return all
}

type parsers map[string]*Parser

func (p parsers) of(source string) *Parser {
	if p[source] == nil {
		p[source] = &Parser{}
	}
	return p[source]
}

var colourCodes = regexp.MustCompile(`\x1b\[[0-9;]*[A-Za-z]`)

// Line takes the next line. It reports false for debugging chatter that can be dropped from the
// text with no change to the reading.
func (p *Parser) Line(line string) bool {
	if strings.ContainsRune(line, '\x1b') {
		line = colourCodes.ReplaceAllString(line, "")
	}
	line = strings.ReplaceAll(line, "\u00a0", " ") // as copied from a web page

	if e, ok := parseEntry(line); ok {
		p.saw(KindLog)
		mattered := p.log.take(e)
		if e.verbose() {
			return mattered
		}
		p.stats.owner = e.pid
		if !p.stats.take(e.message) {
			p.check.take(e.message)
		}
		return true
	}

	line = strings.TrimSpace(strings.TrimLeft(line, "> \t"))
	switch {
	case line == "":
	case p.stats.take(line):
		if p.stats.current().owner == 0 {
			p.saw(KindStats)
		}
	case p.reading.takeModule(line):
		p.saw(KindModule)
	case p.reading.takeAffinity(line):
		p.saw(KindAffinity)
	case p.reading.takeGdsio(line):
		p.saw(KindGdsio)
	case p.reading.takeKernel(line):
		p.saw(KindKernel)
	case p.check.take(line):
		p.saw(KindCheck)
		p.stats.owner = 0
	default:
		p.stats.owner = 0 // a prompt or prose: what follows is no longer part of a log
	}
	return true
}

func (p *Parser) saw(kind string) { p.reading.Kinds = gds.Union(p.reading.Kinds, kind) }

// Finish ends the text and returns what it showed.
func (p *Parser) Finish() Reading {
	r := p.reading
	r.Processes = p.log.finish()
	r.Checks = p.check.checks
	for _, s := range p.stats.finish() {
		if i := slices.IndexFunc(r.Processes, func(p Process) bool { return p.PID == s.owner }); i >= 0 {
			r.Processes[i].Stats = append(r.Processes[i].Stats, s)
		} else {
			r.Stats = append(r.Stats, s)
		}
	}
	return r
}

// Progress returns what the log has said so far of each process's start-up. Transfers are left out.
func (p *Parser) Progress() []Process {
	var all []Process
	for _, state := range p.log.processes {
		all = append(all, state.Process)
	}
	return all
}

// Condense drops the debugging chatter that no verdict depends on.
func Condense(text string) string {
	sources := parsers{}
	var kept strings.Builder
	for source, line := range pasted(text) {
		if sources.of(source).Line(line) {
			kept.WriteString(source + line + "\n")
		}
	}
	return kept.String()
}

// wordAfter returns the word that follows label in s.
func wordAfter(s, label string) string {
	_, rest, _ := strings.Cut(s, label)
	rest = strings.TrimLeft(rest, " \t")
	if end := strings.IndexAny(rest, " \t,)]"); end >= 0 {
		return rest[:end]
	}
	return rest
}

// numberAfter returns the count that follows label in s.
func numberAfter(s, label string) (uint64, bool) {
	n, err := strconv.ParseUint(wordAfter(s, label), 10, 64)
	return n, err == nil
}

// pairs reads the key=count words of s.
func pairs(s string) map[string]uint64 {
	counts := map[string]uint64{}
	for word := range strings.FieldsSeq(s) {
		key, value, _ := strings.Cut(word, "=")
		if n, err := strconv.ParseUint(value, 10, 64); err == nil {
			counts[key] = n
		}
	}
	return counts
}

// scale multiplies a count by a unit of 2^shift bytes, saturating.
func scale(count uint64, shift uint) uint64 { return min(count, ^uint64(0)>>shift) << shift }

func flow(kind string, direction gds.Direction, tally gds.Tally) gds.Flow {
	return gds.Flow{Direction: direction, Path: tally.Path(), Tally: tally, Evidence: []string{kind}}
}

// Some is I/O that the evidence shows without measuring it.
func Some() gds.Amount { return gds.Amount{Uncounted: true} }
