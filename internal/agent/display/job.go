// Package display shows what was seen from outside a job: one estimate, a node's jobs, and their history.
package display

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/profile/view"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Job is the report of one job. For an estimate, it replaces the sections that count batches.
func Job(r diagnose.Result, rec recording.Recording) report.Document {
	if !r.Estimated {
		return view.Document(r, rec)
	}
	shown := r
	shown.Loaders, shown.Ranks = nil, nil
	if r.Verdict != diagnose.None { // a job that is wholly stuck has no speed-up, but has evidence
		shown.Speedup = max(r.Speedup, 1)
	}
	d := view.Document(shown, rec)
	if at := slices.IndexFunc(d.Sections, func(s report.Section) bool { return s.Title == "Job" }); at >= 0 {
		d.Sections[at].Blocks = []report.Block{estimateFacts(r)}
		if len(r.Ranks) > 1 {
			d.Sections = slices.Insert(d.Sections, at+1, report.Section{Title: "Ranks, slowest first", Blocks: []report.Block{ranks(r)}})
		}
	}
	for _, s := range d.Sections {
		for i, block := range s.Blocks {
			if t, ok := block.(report.Timeline); ok { // unseen batches are not zero batches
				t.Lanes = slices.DeleteFunc(t.Lanes, func(l report.Lane) bool { return strings.HasPrefix(l.Title, "Batches") })
				s.Blocks[i] = t
			}
		}
	}
	return d
}

func estimateFacts(r diagnose.Result) (f report.Facts) {
	loading := "no DataLoader workers"
	if len(r.Loaders) > 0 {
		loading = units.Plural(r.Loaders[0].Workers, "loader worker") + " a rank"
	}
	f.Add("Watched", fmt.Sprintf("%s for %s: %s, %s", r.Command, units.Seconds(r.WallSeconds), units.Plural(len(r.Ranks), "rank"), loading))
	if r.MeasuredOn == "gpu" {
		f.Add("Lost", fmt.Sprintf("about %s, by thread samples and GPU counters; the host waited about %s", units.Percent(*r.LostRatio), units.Percent(*r.HostWaitRatio)))
		f.Add("Cost", "about "+units.Digits(r.IdleGPUHoursPerDay)+" idle GPU-hours a day")
	} else {
		f.Add("Lost", "about "+units.Percent(*r.LostRatio)+", by thread samples")
	}
	return f
}

func ranks(r diagnose.Result) report.Table {
	t := report.Table{Header: []string{"rank", "host", "lost, about", "mostly to"}}
	worst := slices.SortedStableFunc(slices.Values(r.Ranks), func(a, b diagnose.Rank) int { return cmp.Compare(b.LostSeconds, a.LostSeconds) })
	for _, rank := range worst[:min(len(worst), 8)] {
		t.Add(strconv.Itoa(rank.Rank), rank.Host, units.Seconds(rank.LostSeconds), strings.TrimSpace(string(rank.Cause)+" "+rank.Where))
	}
	return t
}
