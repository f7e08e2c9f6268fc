package display

import (
	"unicode/utf8"

	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
)

// fit keeps each row to one line. It shortens one column's cells and, if they would say too little, drops the last columns.
func fit(t report.Table, column, width int) report.Table {
	const gap, least, widestPage = 2, 18, 110
	room := min(width, widestPage)
	for i := range t.Header {
		if i != column {
			room -= gap + columnWidth(t, i)
		}
	}
	if last := len(t.Header) - 1; room < min(least, columnWidth(t, column)) && last > 3 {
		t.Header = t.Header[:last]
		for i, row := range t.Rows {
			t.Rows[i] = row[:last]
		}
		return fit(t, column, width)
	}
	for _, row := range t.Rows {
		row[column] = shorten(row[column], max(room, 8))
	}
	return t
}

func columnWidth(t report.Table, column int) int {
	widest := len(t.Header[column])
	for _, row := range t.Rows {
		widest = max(widest, utf8.RuneCountInString(text.Clean(row[column])))
	}
	return widest
}

// shorten cuts out the middle, since jobs' names differ most at their ends.
func shorten(name string, width int) string {
	runes := []rune(text.Clean(name))
	if len(runes) <= width {
		return string(runes)
	}
	return string(runes[:width/2]) + "…" + string(runes[len(runes)-(width-1)/2:])
}
