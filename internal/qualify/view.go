package qualify

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

func (s Status) word() string { return strings.ReplaceAll(string(s), "-", " ") }

func (s Status) tone() report.Tone {
	return map[Status]report.Tone{Pass: report.Good, Fail: report.Bad, NotTested: report.Warn}[s]
}

// Document shows the verdict, the checklist, and then each line's evidence.
func (r *Report) Document() report.Document {
	d := report.Document{Title: "gpufeed acceptance report", Answer: r.Summary, Tone: report.Bad}
	if r.Accepted {
		d.Tone = report.Good
	}
	overview := report.Table{Header: []string{"Line", "Result", "Required"}, Tones: map[string]report.Tone{}}
	for _, l := range r.Lines {
		overview.Add(l.heading(), l.Status.word(), map[bool]string{true: "yes", false: "no"}[l.Required])
		overview.Tones[l.Status.word()] = l.Status.tone()
	}
	d.Add("", overview)
	for _, l := range r.Lines {
		if l.Required || len(l.Checks) > 1 || l.Status != NotTested {
			l.addTo(&d)
		}
	}
	d.Add("Setting", r.setting())
	for _, l := range r.Lines {
		for _, measured := range l.Results {
			d.Append(fmt.Sprintf("Evidence for %d. %s", l.Number, l.Name), view.Document(measured))
		}
		if l.Proof != nil {
			d.Append(fmt.Sprintf("Evidence for %d. %s", l.Number, l.Name), l.Proof.Document())
		}
	}
	return d
}

func (l Line) heading() string { return fmt.Sprintf("%d. %s", l.Number, l.Title) }

func (l Line) addTo(d *report.Document) {
	var checks report.Facts
	for _, c := range l.Checks {
		checks = append(checks, report.Fact{Label: c.Status.word(), Value: c.Evidence, Tone: c.Status.tone()})
	}
	blocks := []report.Block{checks, report.List(l.Notes)}
	for _, measured := range l.Results {
		if l.Status == Fail {
			blocks = append(blocks, view.EventLog(measured.Soak, 10))
		}
	}
	d.Add(l.heading(), blocks...)
}

func (r *Report) setting() (facts report.Facts) {
	facts.Add("Folder", r.Dir)
	facts.Add("Policy", cmp.Or(r.Policy, "the defaults"))
	if r.Cluster == nil {
		facts.Add("Node", r.Host)
	}
	facts = append(facts, view.ClusterFacts(r.Cluster)...)
	facts.Add("Run", fmt.Sprintf("%s, for %s, by gpufeed %s", r.Started.Format("2006-01-02 15:04 MST"), units.Seconds(r.Seconds), r.Gpufeed))
	return facts
}
