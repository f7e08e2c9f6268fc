package report

import (
	"cmp"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/gpufeed/gpufeed/internal/text"
)

// Style is what a terminal can show. The zero value suits pipes and logs.
type Style struct {
	Width  int
	Colour bool
}

// WriteText renders the document for a terminal.
func WriteText(w io.Writer, d Document, style Style) error {
	p := printer{width: min(max(cmp.Or(style.Width, 80), 40), 110), colour: style.Colour}
	for _, line := range wrap(d.Answer, p.width) {
		p.line(p.paint(line, "1"+toneCode(d.Tone)))
	}
	for _, s := range d.Sections {
		blocks := slices.DeleteFunc(slices.Clone(s.Blocks), isChart)
		if s.Detail || len(blocks) == 0 {
			continue
		}
		p.line("")
		p.indent = ""
		if s.Title != "" {
			p.line(p.paint(text.Clean(s.Title), "1"))
			p.indent = "  "
		}
		for i, b := range blocks {
			if _, code := b.(Code); i > 0 && !code {
				p.line("")
			}
			p.block(b)
		}
	}
	_, err := io.WriteString(w, p.out.String())
	return err
}

func isChart(b Block) bool {
	switch b.(type) {
	case Timeline, Curves:
		return true
	}
	return false
}

type printer struct {
	out    strings.Builder
	width  int
	indent string
	colour bool
}

func (p *printer) block(b Block) {
	switch b := b.(type) {
	case Paragraph:
		p.hang("", string(b), Plain)
	case List:
		for _, item := range b {
			p.hang("- ", item, Plain)
		}
	case Code:
		for line := range strings.SplitSeq(strings.TrimRight(string(b), "\n"), "\n") {
			p.line("  " + text.Clean(strings.ReplaceAll(line, "\t", "    ")))
		}
	case Facts:
		p.facts(b)
	case Table:
		p.table(b)
	case Bars:
		t := Table{}
		for _, bar := range b {
			t.Add(bar.Label, bar.Value, strings.Repeat("█", int(math.Ceil(min(max(bar.Share, 0), 1)*24))))
		}
		p.table(t)
	}
}

func (p *printer) facts(facts Facts) {
	widest := 0
	for _, f := range facts {
		widest = max(widest, width(text.Clean(f.Label)))
	}
	for _, f := range facts {
		p.hang(pad(text.Clean(f.Label), widest+2, false), f.Value, f.Tone)
	}
}

// table wraps its widest columns until it fits.
func (p *printer) table(t Table) {
	rows := t.Rows
	if t.Header != nil {
		rows = append([][]string{t.Header}, rows...)
	}
	var widths, floors []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths, floors = append(widths, 0), append(floors, 0)
			}
			cell = text.Clean(cell)
			widths[i] = max(widths[i], width(cell))
			floors[i] = max(floors[i], min(width(cell), 10))
			for word := range strings.FieldsSeq(cell) {
				floors[i] = max(floors[i], width(word))
			}
		}
	}
	shrink(widths, floors, p.width-len(p.indent)-2*(len(widths)-1))
	right := make([]bool, len(widths))
	for i := range right {
		right[i] = t.numeric(i)
	}
	for r, row := range rows {
		cells, height := make([][]string, len(row)), 0
		for i, cell := range row {
			cells[i] = wrap(cell, widths[i])
			height = max(height, len(cells[i]))
		}
		for n := range height {
			parts := make([]string, len(row))
			for i, lines := range cells {
				code, part := toneCode(t.Tones[row[i]]), ""
				if r == 0 && t.Header != nil {
					code = "2"
				}
				if n < len(lines) {
					part = lines[n]
				}
				parts[i] = p.paint(pad(part, widths[i], right[i]), code)
			}
			p.line(strings.Join(parts, "  "))
		}
	}
}

// shrink narrows the columns with the most slack until they total room, or none has slack.
func shrink(widths, floors []int, room int) {
	for _, w := range widths {
		room -= w
	}
	for ; room < 0; room++ {
		most := 0
		for i := range widths {
			if widths[i]-floors[i] > widths[most]-floors[most] {
				most = i
			}
		}
		if widths[most] <= floors[most] {
			return
		}
		widths[most]--
	}
}

// hang prints prose wrapped under its own first word.
func (p *printer) hang(lead, prose string, tone Tone) {
	for _, line := range wrap(prose, max(p.width-len(p.indent)-width(lead), 20)) {
		p.line(lead + p.paint(line, toneCode(tone)))
		lead = strings.Repeat(" ", width(lead))
	}
}

func (p *printer) line(s string) { p.out.WriteString(strings.TrimRight(p.indent+s, " ") + "\n") }

func (p *printer) paint(s, code string) string {
	if !p.colour || code == "" {
		return s
	}
	return "\x1b[" + strings.TrimPrefix(code, ";") + "m" + s + "\x1b[0m"
}

func toneCode(t Tone) string { return map[Tone]string{Good: ";32", Warn: ";33", Bad: ";31"}[t] }

// wrap breaks cleaned prose at spaces. A long word, such as a path, stays whole.
func wrap(prose string, limit int) []string {
	var lines []string
	line := ""
	for i, word := range strings.Split(text.Clean(prose), " ") {
		switch {
		case i == 0:
			line = word
		case width(line)+1+width(word) > limit:
			lines, line = append(lines, line), word
		default:
			line += " " + word
		}
	}
	return append(lines, line)
}

func width(s string) int { return utf8.RuneCountInString(s) }

func pad(s string, to int, right bool) string {
	fill := strings.Repeat(" ", max(to-width(s), 0))
	if right {
		return fill + s
	}
	return s + fill
}
