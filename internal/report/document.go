// Package report is the document model that every command's result is turned
// into, with its renderers for terminals and for one offline HTML page. All
// strings in a document are plain text; the renderers escape them.
package report

import (
	"slices"
	"time"
)

// Document opens with one sentence to act on, followed by the evidence.
type Document struct {
	Title    string
	Answer   string
	Tone     Tone
	Sections []Section
}

// Add appends a section, unless none of its blocks has anything to show.
func (d *Document) Add(title string, blocks ...Block) { d.add(Section{Title: title}, blocks) }

// AddDetail is Add for long evidence: HTML shows it folded, and text leaves it out.
func (d *Document) AddDetail(title string, blocks ...Block) {
	d.add(Section{Title: title, Detail: true}, blocks)
}

// Append adds the whole of another document as one detail.
func (d *Document) Append(title string, other Document) {
	blocks := []Block{Paragraph(other.Answer)}
	for _, s := range other.Sections {
		blocks = append(append(blocks, heading(s.Title)), s.Blocks...)
	}
	d.AddDetail(title, blocks...)
}

// heading titles a section of an appended document.
type heading string

func (h heading) empty() bool { return h == "" }

func (d *Document) add(s Section, blocks []Block) {
	for _, b := range blocks {
		if b != nil && !b.empty() {
			s.Blocks = append(s.Blocks, b)
		}
	}
	if len(s.Blocks) > 0 {
		d.Sections = append(d.Sections, s)
	}
}

// Tone colours a verdict.
type Tone string

// The tones.
const (
	Plain Tone = ""
	Good  Tone = "good"
	Warn  Tone = "warn"
	Bad   Tone = "bad"
)

// Section is a titled run of blocks. The title may be empty.
type Section struct {
	Title  string
	Detail bool
	Blocks []Block
}

// Block is one of the types below.
type Block interface{ empty() bool }

// Paragraph is prose, wrapped to fit.
type Paragraph string

// List is bulleted prose.
type List []string

// Code is preformatted text, such as a command to copy or a tree. It is never wrapped.
type Code string

// Facts are labelled values.
type Facts []Fact

// Fact is one labelled value.
type Fact struct {
	Label, Value string
	Tone         Tone
}

// Add appends a fact, unless its value is empty.
func (f *Facts) Add(label, value string) {
	if value != "" {
		*f = append(*f, Fact{Label: label, Value: value})
	}
}

// Table has a header and rows. Columns of numbers are aligned right.
type Table struct {
	Header []string
	Rows   [][]string
	// Tones colours each cell that holds exactly one of these words.
	Tones map[string]Tone
}

// Add appends a row.
func (t *Table) Add(cells ...string) { t.Rows = append(t.Rows, cells) }

// Filled returns the table without the columns that are blank in every row.
func (t Table) Filled() Table {
	filled := Table{Rows: make([][]string, len(t.Rows)), Tones: t.Tones}
	for column, name := range t.Header {
		if slices.ContainsFunc(t.Rows, func(row []string) bool { return row[column] != "" }) {
			filled.Header = append(filled.Header, name)
			for i, row := range t.Rows {
				filled.Rows[i] = append(filled.Rows[i], row[column])
			}
		}
	}
	return filled
}

// Bars compare shares of a whole.
type Bars []Bar

// Bar is a share from 0 to 1. Colour indexes the palette.
type Bar struct {
	Label, Value string
	Share        float64
	Colour       int
}

// Unit tells a chart how to print its values.
type Unit string

// The units.
const (
	Number         Unit = ""
	Ratio          Unit = "ratio"
	Seconds        Unit = "seconds"
	BytesPerSecond Unit = "rate"
)

// Timeline is lanes over one zoomable time axis. Text leaves it out.
type Timeline struct {
	// Start, if set, lets the page show the time of day.
	Start time.Time `json:"start,omitzero"`
	// Edges bound the buckets, in seconds from the start: one more than each series has values.
	Edges Values `json:"edges"`
	Lanes []Lane `json:"lanes"`
}

// Lane is one strip of a timeline, holding series, spans or both.
type Lane struct {
	Title   string   `json:"title"`
	Unit    Unit     `json:"unit"`
	Stacked bool     `json:"stacked"`
	Series  []Series `json:"series,omitempty"`
	Spans   []Span   `json:"spans,omitempty"`
}

// Series is a named line. Colour indexes the palette; 0 takes the next in order.
type Series struct {
	Name   string `json:"name"`
	Colour int    `json:"colour"`
	Values Values `json:"values"`
}

// Span marks a stretch of time, in seconds from the start.
type Span struct {
	Label  string  `json:"label"`
	From   float64 `json:"from"`
	To     float64 `json:"to"`
	Colour int     `json:"colour"`
}

// Curves plots series over labelled, evenly spaced points, such as percentiles. Text leaves it out.
type Curves struct {
	Title  string   `json:"title"`
	Unit   Unit     `json:"unit"`
	Log    bool     `json:"log"`
	Points []string `json:"points"`
	Series []Series `json:"series"`
}

func (p Paragraph) empty() bool { return p == "" }
func (l List) empty() bool      { return len(l) == 0 }
func (c Code) empty() bool      { return c == "" }
func (f Facts) empty() bool     { return len(f) == 0 }
func (t Table) empty() bool     { return len(t.Rows) == 0 }
func (b Bars) empty() bool      { return len(b) == 0 }
func (t Timeline) empty() bool  { return len(t.Edges) < 2 || len(t.Lanes) == 0 }
func (c Curves) empty() bool    { return len(c.Points) == 0 || len(c.Series) == 0 }

// numeric reports whether every cell of a column starts like a number or is blank.
func (t Table) numeric(column int) bool {
	for _, row := range t.Rows {
		if column < len(row) && row[column] != "" {
			if c := row[column][0]; (c < '0' || c > '9') && c != '-' && c != '+' {
				return false
			}
		}
	}
	return column > 0
}
