package checkpoint

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

func (r Report) count(match func(Save) bool) (n int) {
	for _, s := range r.Saves {
		if match(s) {
			n++
		}
	}
	return n
}

// Dropped counts the saves that ended without being committed or replaced by a newer one.
func (r Report) Dropped() int {
	return r.count(func(s Save) bool { return s.State == commit.Discarded })
}

// Document presents the report as of now.
func (r Report) Document(now time.Time) report.Document {
	d := report.Document{Title: "Checkpoints", Tone: report.Good}
	orphans := r.count(func(s Save) bool { return !s.State.Final() && !s.DrainerAlive })
	committed := r.count(func(s Save) bool { return s.State == commit.Committed })
	var next report.Block
	switch {
	case r.Failed > 0:
		d.Answer, d.Tone = units.Plural(r.Failed, "save")+" cannot be committed; this node keeps the data until you mend the cause or move it.", report.Bad
		next = report.Code("gpufeed checkpoint drain            # try again\n" +
			"gpufeed checkpoint drain --to DIR   # commit somewhere else\n" +
			"gpufeed checkpoint discard ID       # give up and free the memory")
	case orphans > 0:
		d.Answer, d.Tone = "No drainer is working on "+units.Plural(orphans, "pending save")+"; start one.", report.Warn
		next = report.Code("gpufeed checkpoint drain")
	case r.Pending > 0:
		d.Answer, d.Tone = fmt.Sprintf("%s pending, with %s left to write.", units.Plural(r.Pending, "save"), units.BinaryBytes(r.PendingBytes)), report.Plain
		next = report.Code("gpufeed checkpoint wait")
	case r.Dropped() > 0:
		d.Answer, d.Tone = "Nothing is pending; "+units.Plural(r.Dropped(), "save")+" discarded.", report.Warn
	case committed > 0:
		d.Answer = "Nothing is pending; " + units.Plural(committed, "save") + " committed."
	default:
		d.Answer = "Nothing is pending on this node."
	}
	table := report.Table{
		Header: []string{"State", "Size", "Written", "Age", "Path"},
		Tones:  map[string]report.Tone{"committed": report.Good, "failed": report.Bad, "discarded": report.Warn},
	}
	var notes report.List
	for _, s := range r.Saves {
		state, written, path := string(s.State), "", cmp.Or(s.MovedTo, s.Path, s.ID)
		if s.Failed {
			state = "failed"
		}
		if s.Bytes > 0 {
			written = units.Percent(float64(s.Written) / float64(s.Bytes))
		}
		if s.Rank != nil {
			path += fmt.Sprintf(" (rank %d)", *s.Rank)
		}
		table.Add(state, units.BinaryBytes(s.Bytes), written, units.Seconds(max(0, now.Sub(s.Time).Seconds())), path)
		if s.Error != "" {
			notes = append(notes, fmt.Sprintf("%s (ID %s, %s): %s", path, s.ID, s.State, s.Error))
		}
		for _, note := range slices.Concat([]string{s.Note}, s.Warnings) {
			if note != "" {
				notes = append(notes, path+": "+note)
			}
		}
	}
	d.Add("", table, notes)
	d.Add("Not searched", report.List(r.Problems))
	d.Add("Next", next)
	return d
}

// Document presents the verification.
func (v Verification) Document() report.Document {
	d := report.Document{Title: "Verify " + v.Path, Tone: report.Good}
	table := report.Table{
		Header: []string{"Result", "Size", "Format", "File"},
		Tones:  map[string]report.Tone{"intact": report.Good, "damaged": report.Bad, "no checksums": report.Warn},
	}
	var problems report.List
	var damaged, unchecked int
	var bytes int64
	for _, f := range v.Files {
		result := "intact"
		if len(f.Problems) > 0 {
			result = "damaged"
			damaged++
		} else if f.Unchecked {
			result = "no checksums"
			unchecked++
		}
		bytes += f.Bytes
		table.Add(result, units.BinaryBytes(f.Bytes), string(f.Format), f.Path)
		for _, problem := range f.Problems {
			problems = append(problems, f.Path+": "+problem)
		}
	}
	files := units.Plural(len(v.Files), "checkpoint file")
	switch {
	case damaged > 0:
		d.Answer, d.Tone = fmt.Sprintf("Damage in %d of %s; resume from an earlier checkpoint.", damaged, files), report.Bad
	case unchecked > 0:
		d.Answer, d.Tone = fmt.Sprintf("No damage found, but the data in %d of %s has no checksums to compare.", unchecked, files), report.Warn
	default:
		d.Answer = fmt.Sprintf("Every checksum matches: %s, %s.", files, units.BinaryBytes(bytes))
	}
	d.Add("", table)
	d.Add("Problems", problems)
	return d
}
