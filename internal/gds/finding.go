package gds

import (
	"slices"
	"strings"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	Blocker   Severity = "blocker"   // rules a direct path out
	Warning   Severity = "warning"   // costs speed or safety, or may bite later
	Unchecked Severity = "unchecked" // could not be read, so the answer stays unknown
	Note      Severity = "note"
)

// Finding is one fact that bears on the path, with what to do about it.
type Finding struct {
	Code     string   `json:"code"` // stable, for scripts
	Severity Severity `json:"severity"`
	Summary  string   `json:"summary"`
	Evidence string   `json:"evidence,omitempty"`
	Remedy   string   `json:"remedy,omitempty"`
	Source   string   `json:"source,omitempty"` // where the rule comes from
}

// AddFindings appends those of more that list does not already hold in the same words.
func AddFindings(list []Finding, more ...Finding) []Finding {
	for _, f := range more {
		same := func(g Finding) bool { return g.Code == f.Code && g.Summary == f.Summary }
		if !slices.ContainsFunc(list, same) {
			list = append(list, f)
		}
	}
	return list
}

// Prose spells the finding out: what is so, what shows it and what to do.
func (f Finding) Prose() string {
	prose := f.Summary
	if f.Evidence != "" {
		prose += " (" + f.Evidence + ")"
	}
	return strings.TrimSpace(prose + ". " + f.Remedy)
}

// Prose spells out each finding.
func Prose(findings []Finding) []string {
	var list []string
	for _, f := range findings {
		list = append(list, f.Prose())
	}
	return list
}

// Has reports whether any finding has the severity.
func Has(findings []Finding, severity Severity) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == severity })
}
