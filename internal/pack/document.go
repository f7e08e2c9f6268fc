package pack

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// shownRows is how much of a long list the text shows; the JSON has it all.
const shownRows = 8

// Document describes the pack, and ends with the lines that load it.
func (r *Result) Document() report.Document {
	d := report.Document{Title: "gpufeed pack", Answer: r.answer(), Tone: report.Good}
	if r.Omitted.Skipped > 0 {
		d.Tone = report.Warn
	}
	d.Add("", r.facts())
	if r.DryRun {
		d.Add("Sizes", r.sizeBars())
		d.Add("Shard plan", r.shardTable())
	}
	if r.DryRun || len(r.Groups) > 1 {
		d.Add("Samples by their fields", r.groupTable())
	}
	d.Add("Left out", r.omissions()...)
	d.Add("Notes", report.List(r.Notes))
	if !r.DryRun {
		var lines []report.Block
		for _, snippet := range r.Load {
			lines = append(lines, report.Paragraph(snippet.Purpose+":"), report.Code(snippet.Code))
		}
		d.Add("Load it", lines...)
	}
	return d
}

func (r *Result) answer() string {
	what, into := units.Plural(r.Samples, "sample"), units.Plural(len(r.Shards), r.Format+" shard")
	if r.Tokens != nil {
		what, into = units.Plural(r.Samples, "document"), units.Plural(r.Tokens.Count, "token")
	}
	skipped := ""
	if r.Omitted.Skipped > 0 {
		skipped = fmt.Sprintf(", skipping %s that could not be read", units.Count(r.Omitted.Skipped))
	}
	if !r.DryRun {
		return fmt.Sprintf("Packed %s into %s in %s%s.", what, into, r.Dir, skipped)
	}
	if r.Tokens != nil {
		into = r.Tokens.Prefix + ".bin and .idx"
	}
	return fmt.Sprintf("Would pack %s into %s in %s%s. Nothing was written.", what, into, r.Dir, skipped)
}

func (r *Result) facts() (facts report.Facts) {
	kind := map[string]string{FromJSONL: "JSON Lines ", FromParquet: "Parquet ", FromList: "listed "}[r.From]
	facts.Add("Source", fmt.Sprintf("%s, %s", units.Plural(r.Files, kind+"file"), units.Bytes(r.SourceBytes)))
	facts.Add("Root", r.Root)
	if len(r.Classes) > 0 {
		var names []string
		for _, class := range r.Classes[:min(len(r.Classes), shownRows)] {
			names = append(names, fmt.Sprintf("%s (%s)", class.Name, units.Count(class.Samples)))
		}
		facts.Add("Classes", strings.Join(andMore(names, int64(len(r.Classes))), ", "))
	}
	if r.Seed != nil {
		facts.Add("Order", fmt.Sprintf("shuffled with seed %d", *r.Seed))
	} else {
		facts.Add("Order", "as in the source")
	}
	if t := r.Tokens; t != nil {
		facts.Add("Field", t.Field)
		facts.Add("Token type", t.DType)
		if t.EOD != nil {
			facts.Add("Document end", fmt.Sprintf("token %d", *t.EOD))
		}
		if t.Tokenizer != nil {
			facts.Add("Tokenizer", strings.TrimSpace("sha256:"+t.Tokenizer.SHA256[:16]+" "+t.Tokenizer.Library))
		}
	}
	if r.Resumed > 0 {
		facts.Add("Resumed", units.Count(r.Resumed)+" were already packed")
	}
	if !r.DryRun {
		written := fmt.Sprintf("%s in %s", units.Bytes(r.Bytes), units.Seconds(r.Seconds))
		if r.Ranks > 1 {
			written += ", by " + units.Plural(r.Ranks, "rank")
		}
		facts.Add("Written", written)
	}
	return facts
}

func andMore(shown []string, total int64) []string {
	if more := total - int64(len(shown)); more > 0 {
		return append(shown, fmt.Sprintf("and %s more", units.Count(more)))
	}
	return shown
}

func (r *Result) sizeBars() (bars report.Bars) {
	for i, bucket := range r.Sizes.Buckets {
		label := "empty"
		if i == 1 {
			label = "under " + units.Bytes(bucket.Below)
		} else if i > 1 {
			label = units.Bytes(r.Sizes.Buckets[i-1].Below) + " to " + units.Bytes(bucket.Below)
		}
		if bucket.Count > 0 {
			bars = append(bars, report.Bar{Label: label, Value: units.Count(bucket.Count), Share: float64(bucket.Count) / float64(r.Sizes.Count)})
		}
	}
	return bars
}

func (r *Result) shardTable() report.Table {
	table := report.Table{Header: []string{"Shard", "Samples", "Data"}}
	for i, s := range r.Shards {
		if i < shownRows-2 || i == len(r.Shards)-1 || len(r.Shards) <= shownRows {
			table.Add(s.Name, units.Count(s.Samples), units.Bytes(s.Bytes))
		} else if i == shownRows-2 {
			table.Add(fmt.Sprintf("(%s more)", units.Count(len(r.Shards)-shownRows+1)), "", "")
		}
	}
	return table
}

func (r *Result) groupTable() report.Table {
	table := report.Table{Header: []string{"Fields", "Samples", "For example"}}
	if IsRows(r.From) {
		table.Header = table.Header[:2]
	}
	for _, g := range r.Groups[:min(len(r.Groups), shownRows)] {
		fields := slices.Clone(g.Fields)
		if last := len(fields) - 1; r.Format == manifest.Arrow && len(r.Classes) > 0 && fields[last] == shard.LabelField {
			fields[last] = "label"
		}
		table.Add([]string{strings.Join(fields, " + "), units.Count(g.Samples), strings.Join(names(g.Example), ", ")}[:len(table.Header)]...)
	}
	if more := len(r.Groups) - shownRows; more > 0 {
		table.Add(fmt.Sprintf("(%d more kinds)", more))
	}
	return table
}

func names(paths []manifest.Path) []string {
	names := make([]string, len(paths))
	for i, path := range paths {
		names[i] = string(path)
	}
	return names
}

func (r *Result) omissions() []report.Block {
	var skipped, ignored []string
	for _, o := range r.Omitted.First {
		where := string(o.Path)
		if o.Line > 0 {
			where += fmt.Sprintf(":%d", o.Line)
		}
		if o.Skipped {
			skipped = append(skipped, "skipped "+where+": "+o.Reason)
		} else if len(ignored) < shownRows/2 {
			ignored = append(ignored, "ignored "+where+": "+o.Reason)
		}
	}
	blocks := []report.Block{report.List(slices.Concat(andMore(skipped, r.Omitted.Skipped), andMore(ignored, r.Omitted.Ignored)))}
	if !r.DryRun && r.Omitted.Skipped+r.Omitted.Ignored > 0 {
		blocks = append(blocks, report.Paragraph("The full list is in "+filepath.Join(r.Dir, manifest.OmittedName)))
	}
	return blocks
}

// Document says whether the pack is whole.
func (v *Verification) Document() report.Document {
	d := report.Document{Title: "gpufeed verify", Tone: report.Bad}
	switch {
	case v.OK:
		noun := "sample"
		if v.Format == manifest.Megatron {
			noun = "document"
		}
		d.Tone = report.Good
		d.Answer = fmt.Sprintf("%s is intact: %s in %s (%s), and every checksum matches.",
			v.Dir, units.Plural(v.Samples, noun), units.Plural(v.Files, "file"), units.Bytes(v.Bytes))
		if v.Skipped > 0 {
			d.Add("", report.Paragraph(fmt.Sprintf("When it was packed, %s could not be read; see %s",
				units.Plural(v.Skipped, "input"), filepath.Join(v.Dir, manifest.OmittedName))))
		}
		return d
	case v.Problems[0].Kind == "unfinished":
		d.Answer = v.Dir + " is unfinished. Run the same gpufeed pack command again to finish it."
		return d
	}
	d.Answer = fmt.Sprintf("%s is damaged: %s. Copy the files below again, or pack the source anew.", v.Dir, units.Plural(len(v.Problems), "problem"))
	var list report.List
	for _, p := range v.Problems[:min(len(v.Problems), 4*shownRows)] {
		line := p.File + ": " + p.Detail
		if p.Affected > 0 {
			line += "; this loses " + text.List("and", names(p.Originals[:min(p.Affected, 3)])...)
			if p.Affected > 3 {
				line += fmt.Sprintf(", among %s files", units.Count(p.Affected))
			}
		}
		list = append(list, line)
	}
	d.Add("", report.List(andMore(list, int64(len(v.Problems)))))
	return d
}

// Document says what was restored.
func (u *Unpacked) Document() report.Document {
	d := report.Document{Title: "gpufeed unpack", Tone: report.Good}
	d.Answer = fmt.Sprintf("Restored %s (%s) into %s.", units.Plural(u.Files, "file"), units.Bytes(u.Bytes), u.Out)
	if u.Lost > 0 {
		d.Tone = report.Bad
		d.Answer = fmt.Sprintf("%s of %s could not be restored, because the pack is damaged. The rest are in %s.",
			units.Count(u.Lost), units.Plural(u.Lost+u.Files, "file"), u.Out)
		d.Add("Lost", report.List(andMore(names(u.Damaged), u.Lost)))
	}
	if omitted := u.Skipped + u.Ignored; omitted > 0 {
		d.Add("", report.Paragraph(fmt.Sprintf("The source had %s that never entered the pack; see %s",
			units.Plural(omitted, "item"), filepath.Join(u.Dir, manifest.OmittedName))))
	}
	return d
}
