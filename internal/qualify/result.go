package qualify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/prove"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Kind marks a saved report.
const Kind = "qualify"

// Report is the acceptance report.
type Report struct {
	Schema  int    `json:"schema"`
	Kind    string `json:"kind"`
	Summary string `json:"summary"`
	// Accepted means that the run was whole and every required line passed.
	Accepted bool `json:"accepted"`
	// Complete is false for a run that was cut short or lost a rank. Error says why.
	Complete bool   `json:"complete"`
	Error    string `json:"error,omitempty"`

	Gpufeed string          `json:"gpufeed"`
	Started time.Time       `json:"started"`
	Seconds float64         `json:"seconds"`
	Dir     string          `json:"dir"`
	Host    string          `json:"host"`
	Policy  string          `json:"policy,omitempty"` // its file; the limits are in the checks
	Cluster *result.Cluster `json:"cluster,omitempty"`
	Lines   []Line          `json:"lines"`
}

// Status is the verdict on a line or a check.
type Status string

// The verdicts.
const (
	Pass      Status = "pass"
	Fail      Status = "fail"
	NotTested Status = "not-tested"
)

// Line is one item of the checklist.
type Line struct {
	Number   int    `json:"number"`
	Name     string `json:"name"`
	Title    string `json:"title"`
	Required bool   `json:"required"`
	Status   Status `json:"status"`
	// Evidence is that of the checks which decided the status.
	Evidence string   `json:"evidence"`
	Checks   []Check  `json:"checks"`
	Notes    []string `json:"notes,omitempty"`

	// What was measured, whole, so that it can be judged again.
	Results []*result.Result `json:"results,omitempty"`
	Proof   *prove.Record    `json:"proof,omitempty"`
}

// Check is one condition of a line. Measured and Limit are in seconds, bytes a second, ratios or counts.
type Check struct {
	Name     string   `json:"name"`
	Status   Status   `json:"status"`
	Measured *float64 `json:"measured,omitempty"`
	Limit    *float64 `json:"limit,omitempty"`
	Evidence string   `json:"evidence"`
}

// Load reads a saved report. For anything else, the error is result.ErrNotResult.
func Load(path string) (*Report, error) { return result.LoadKind[Report](path, Kind) }

func (l *Line) check(name string, status Status, format string, args ...any) {
	l.Checks = append(l.Checks, Check{Name: name, Status: status, Evidence: fmt.Sprintf(format, args...)})
}

func (l *Line) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(l.Notes, note) {
		l.Notes = append(l.Notes, note)
	}
}

// atLeast checks a measure against its floor. what has one verb, for the measure.
func (l *Line) atLeast(name string, measured, limit float64, format func(float64) string, what string) {
	shown := format(measured)
	if measured < limit && shown == format(limit) {
		shown = "just under " + shown
	}
	l.compare(name, measured >= limit, measured, limit, fmt.Sprintf(what, shown)+" (at least "+format(limit)+")")
}

func (l *Line) within(name string, seconds float64, limit time.Duration, what string) {
	shown, most := units.Seconds(seconds), limit.Seconds()
	if seconds > most && shown == units.Seconds(most) {
		shown = "just over " + shown
	}
	l.compare(name, seconds <= most, seconds, most, fmt.Sprintf(what, shown)+" (at most "+units.Seconds(most)+")")
}

func (l *Line) compare(name string, met bool, measured, limit float64, evidence string) {
	status := Fail
	if met {
		status = Pass
	}
	l.Checks = append(l.Checks, Check{name, status, &measured, &limit, evidence})
}

// conclude gives the line the worst status of its checks. No check is no pass.
func (l *Line) conclude() {
	for _, l.Status = range []Status{Fail, NotTested, Pass} {
		var evidence []string
		for _, c := range l.Checks {
			if c.Status == l.Status {
				evidence = append(evidence, c.Evidence)
			}
		}
		if l.Evidence = strings.Join(evidence, "; "); len(evidence) > 0 {
			return
		}
	}
	l.Status, l.Checks = NotTested, []Check{}
}

// conclude words the report as it stands.
func (r *Report) conclude(err error) {
	if r.Complete, r.Error = err == nil, ""; err != nil {
		r.Error = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	r.Seconds = time.Since(r.Started).Seconds()
	names := map[Status][]string{}
	var lenient []string
	for _, l := range r.Lines {
		if l.Required {
			names[l.Status] = append(names[l.Status], l.Name)
		} else if l.Status == Fail {
			lenient = append(lenient, l.Name)
		}
	}
	var against []string
	if failed := names[Fail]; len(failed) > 0 {
		against = append(against, text.List("and", failed...)+" failed")
	}
	if untested := names[NotTested]; len(untested) > 0 {
		against = append(against, text.List("and", untested...)+" could not be tested")
	}
	switch r.Accepted = r.Complete && len(against) == 0 && len(names[Pass]) > 0; {
	case r.Accepted:
		r.Summary = fmt.Sprintf("Accepted. Every required line passed (%d of the %d): %s.", len(names[Pass]), len(r.Lines), text.List("and", names[Pass]...))
	case !r.Complete:
		r.Summary = "Not accepted. Partial report: " + r.Error + "."
	case len(against) == 0:
		r.Summary = "Not accepted: the policy requires no line."
	default:
		r.Summary = "Not accepted: " + strings.Join(against, "; ") + "."
	}
	if len(lenient) > 0 {
		r.Summary += " Not required, but failed: " + text.List("and", lenient...) + "."
	}
	for _, l := range r.Lines {
		for _, measured := range l.Results {
			if s := measured.Soak; s != nil && l.Status == Pass && s.PlannedSeconds < fullSoak.Seconds() {
				r.Summary += fmt.Sprintf(" The soak was a short form, of %s.", units.Seconds(s.PlannedSeconds))
			}
		}
	}
}
