package output

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// entry is one line of cufile.log:
//
//	25-12-2026 04:12:47:999 [pid=639 tid=639] NOTICE  cufio-drv:851 running in compatible mode
type entry struct {
	pid, tid       int
	level, message string
}

func (e entry) verbose() bool        { return e.level == "DEBUG" || e.level == "TRACE" }
func (e entry) has(text string) bool { return strings.Contains(e.message, text) }

func parseEntry(line string) (entry, bool) {
	_, rest, _ := strings.Cut(line, "[pid=")
	ids, rest, closed := strings.Cut(rest, "]")
	pid, tid, _ := strings.Cut(ids, "tid=")
	var e entry
	var badPID, badTID error
	e.pid, badPID = strconv.Atoi(strings.TrimSpace(pid))
	e.tid, badTID = strconv.Atoi(tid)
	e.level, rest = cutWord(rest)
	_, e.message = cutWord(rest) // module:line changes with every release
	return e, closed && badPID == nil && badTID == nil && e.pid > 0
}

func cutWord(s string) (word, rest string) {
	s = strings.TrimSpace(s)
	if end := strings.IndexAny(s, " \t"); end >= 0 {
		return s[:end], strings.TrimSpace(s[end:])
	}
	return s, ""
}

// logParser keeps processes apart, since they may share one log.
type logParser struct{ processes map[int]*processState }

type processState struct {
	Process
	threads map[int]*threadState
	devices map[uint64]string // by descriptor
	files   map[FileKey]*File
	// calls counts the cuFileRead and cuFileWrite calls that returned, and open those in flight.
	calls, open map[gds.Direction]int
	p2pdmaOff   bool // the configuration leaves it off, so the driver's refusal is harmless
}

type threadState struct {
	// Of the file being registered:
	device   string
	reasons  []Reason
	fellBack bool
	refused  bool

	call     gds.Direction // of the call it is in, if any
	hostCall bool
	transfer transfer
}

func (l *logParser) take(e entry) bool {
	p := l.processes[e.pid]
	first := p == nil
	if first {
		p = &processState{
			Process: Process{PID: e.pid},
			threads: map[int]*threadState{}, devices: map[uint64]string{}, files: map[FileKey]*File{},
			calls: map[gds.Direction]int{}, open: map[gds.Direction]int{},
		}
		if l.processes == nil {
			l.processes = map[int]*processState{}
		}
		l.processes[e.pid] = p
	}
	t := p.threads[e.tid]
	if t == nil {
		t = &threadState{}
		p.threads[e.tid] = t
	}
	if e.verbose() && !p.Verbose {
		p.Verbose, first = true, true
	}
	if !e.verbose() {
		p.LastMessage = e.message
	}
	explained := p.explain(t, e)
	return p.transferLine(t, e) || p.registrationLine(t, e) || p.startUpLine(e) || explained || first
}

func (p *processState) startUpLine(e entry) bool {
	switch {
	case e.has("Lib being used for"), e.has("nvidia_fs driver open invoked"):
		p.Started = true
	case e.has("CUFile initialization complete"):
		p.Ready = true
	case e.has("GDS release version"):
		p.Version = gds.Version(wordAfter(e.message, ":"))
	case e.has("cuFile using") && e.has("P2PDMA"):
		p.P2PDMA = true
	case e.has("Config doesn't support PCIP2PDMA"):
		p.p2pdmaOff = true
	case e.has("running in compatible mode"), e.has("forcing cufile into compatible mode"):
		p.CompatOnly = true
	case e.has("nvidia-fs.ko driver not loaded"), e.has("invalid json config"), e.level == "ERROR" && e.has("missing cuda symbols"):
		p.Refused = true
	case e.has("cuFileBufRegister error") && !e.has("already registered"):
		p.PinFailed = true
	default:
		return false
	}
	return true
}

// registrationLine follows cuFileHandleRegister. Its notice of a fallback is not final: a hard
// error may follow on the same thread.
func (p *processState) registrationLine(t *threadState, e entry) bool {
	switch {
	case e.has("dev_no:"):
		if device := wordAfter(e.message, "dev_no:"); device != t.device {
			if t.fellBack && t.device != "" {
				p.endRegistration(t)
			}
			t.device = device
		}
	case e.has("user_fd:"):
		for _, label := range []string{"user_fd:", "posix_fd:", "direct_fd"} {
			if fd, ok := numberAfter(e.message, label); ok {
				p.devices[fd] = t.device
			}
		}
	case e.has("DIO status for file descriptor"):
		if fd, ok := numberAfter(e.message, "file descriptor"); ok {
			p.devices[fd] = t.device
		}
	case e.has("cuFileHandleRegister GDS not supported"):
		t.fellBack = true
	case e.has("cuFileHandleRegister error") && e.has("already registered"):
		return false
	case e.has("cuFileHandleRegister error:"):
		t.refused = true
		p.endRegistration(t)
	case e.has("cuFileHandleRegister error"):
		t.refused = true
	case e.has("cuFileHandleRegister invoked"), e.has("cuFileHandleRegister success"):
		p.endRegistration(t)
	default:
		return false
	}
	return true
}

func (p *processState) endRegistration(t *threadState) {
	switch {
	case t.refused:
		p.Failures = gds.Union(p.Failures, t.device)
	case t.fellBack:
		p.Fallbacks = gds.Union(p.Fallbacks, t.device)
	}
	for _, r := range t.reasons {
		if r.Code != gds.FileFallback.Code || !t.refused {
			r.Device = t.device
			p.Reasons = addReason(p.Reasons, r)
		}
	}
	t.device, t.reasons, t.fellBack, t.refused = "", nil, false, false
}

func (l *logParser) finish() []Process {
	var all []Process
	for _, pid := range slices.Sorted(maps.Keys(l.processes)) {
		p := l.processes[pid]
		for _, tid := range slices.Sorted(maps.Keys(p.threads)) {
			p.endRegistration(p.threads[tid])
			p.endTransfer(p.threads[tid])
		}
		p.Refused = p.Refused && !p.Ready && !p.CompatOnly && !p.P2PDMA
		p.CompatOnly = p.CompatOnly && !p.P2PDMA
		p.listFiles()
		all = append(all, p.Process)
	}
	return all
}
