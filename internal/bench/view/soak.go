package view

import (
	"fmt"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Faults words what would fail a soak, or returns "".
func Faults(s *result.Soak) string {
	nouns := map[result.EventKind]string{
		result.EventWrongData: "wrong block", result.EventError: "error", result.EventTimeout: "timeout",
		result.EventMountLost: "lost mount", result.EventRankLost: "loss of a rank",
	}
	var parts []string
	for _, kind := range result.Faults() {
		if n := s.Counts[kind]; kind == result.EventRankLost && n > 1 {
			parts = append(parts, units.Count(n)+" losses of a rank")
		} else if n > 0 {
			parts = append(parts, units.Plural(n, nouns[kind]))
		}
	}
	return text.List("and", parts...)
}

// Verified is how many bytes were checked in all.
func Verified(r *result.Result) (bytes int64) {
	eachRole(r, func(_ string, _ result.Phase, role result.Role) { bytes += role.Verified })
	return bytes
}

func soakAnswer(r *result.Result) string {
	s := r.Soak
	answer := fmt.Sprintf("In %s of mixed load there was no error, timeout or lost mount", units.Seconds(s.Seconds))
	if faults := Faults(s); faults != "" {
		answer = fmt.Sprintf("In %s of mixed load the soak logged %s", units.Seconds(s.Seconds), faults)
	}
	if verified := Verified(r); verified > 0 {
		answer += fmt.Sprintf("; %s were verified", units.Bytes(verified))
	}
	if answer += "."; s.Counts[result.EventDrift] > 0 {
		answer += " Speed drifted: see the log."
	}
	return answer
}

// EventLine is an event as one line of a log.
func EventLine(e result.Event) string {
	return strings.Join(strings.Fields(e.Time.Format(time.RFC3339)+" "+string(e.Kind)+" "+where(e)), " ")
}

func where(e result.Event) string {
	detail := strings.ReplaceAll(e.Detail, "\n", "; ")
	if e.Node != "" {
		detail = "on " + e.Node + ": " + detail
	}
	if e.Repeats > 0 {
		detail += fmt.Sprintf(" (%s)", units.Plural(e.Repeats+1, "time"))
	}
	return detail
}

// EventLog lists a soak's events: at most so many, with faults given first claim.
func EventLog(s *result.Soak, most int) (log report.Facts) {
	if s == nil {
		return nil
	}
	faults, all := 0, 0
	for _, e := range s.Events {
		if e.Kind.IsFault() {
			faults++
		}
	}
	for _, n := range s.Counts {
		all += n
	}
	others := max(most-faults, 0)
	for _, e := range s.Events {
		fact := report.Fact{Label: e.Time.Format("Jan 2 15:04:05"), Value: string(e.Kind) + ": " + where(e)}
		if e.Kind.IsFault() {
			fact.Tone = report.Bad
		} else if others--; others < 0 {
			continue
		}
		if len(log) < most {
			log, all = append(log, fact), all-e.Repeats-1
		}
	}
	if all > 0 {
		log.Add("Not shown", units.Plural(all, "more event"))
	}
	return log
}

func driftTable(s *result.Soak) report.Table {
	t := report.Table{Header: []string{"Role", "Throughput", "p99 latency"}}
	if s != nil {
		for _, d := range s.Drift {
			t.Add(d.Role, units.Percent(d.ThroughputRatio), units.Digits(d.P99Ratio)+"x")
		}
	}
	return t
}
