package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/browser"
)

const hostile = "</script><img src=x onerror=alert(1)>\x1b[2J"

func example() Document {
	d := Document{Title: hostile, Answer: strings.Repeat("a long answer ", 10) + hostile, Tone: Bad}
	d.Add("Empty", List{}, Paragraph(""))
	d.Add("Evidence", Facts{{Label: "path", Value: hostile}}, Code(hostile), Bars{{Label: "open", Value: "50%", Share: 0.5, Colour: 2}},
		Table{Header: []string{"name", "size", "why"}, Rows: [][]string{{"a", "9 KB", strings.Repeat("because ", 20)}, {"b", "120 KB", "no"}}})
	d.Add("Charts",
		Timeline{Edges: Values{0, 10, 20, 100}, Lanes: []Lane{
			{Title: hostile, Unit: Ratio, Stacked: true, Series: []Series{{Name: hostile, Values: Values{0.25, math.NaN(), 1}}}},
			{Title: "saves", Spans: []Span{{Label: hostile, From: 1, To: 2}}},
		}},
		Curves{Title: "latency", Unit: Seconds, Log: true, Points: []string{"p50", "p99"}, Series: []Series{{Name: "read", Values: Values{1e-4, 0.2}}}})
	return d
}

func TestTextFitsEightyColumnsAndHoldsNoControls(t *testing.T) {
	var out strings.Builder
	testkit.Must(t, WriteText(&out, example(), Style{}))
	for line := range strings.SplitSeq(out.String(), "\n") {
		if width(line) > 80 || strings.Contains(line, "\x1b") {
			t.Errorf("bad line %q", line)
		}
	}
	if s := out.String(); !strings.Contains(s, "  a       9 KB  because") || strings.Contains(s, "Empty") || strings.Contains(s, "Charts") {
		t.Errorf("wrong layout:\n%s", s)
	}
}

func TestThePageKeepsTextAsTextAndZooms(t *testing.T) {
	var out strings.Builder
	testkit.Must(t, WriteHTML(&out, example()))
	page := browser.Open(t, out.String())
	if n := page.Eval(`document.images.length`); n != "0" || !strings.Contains(page.Text(), "<img src=x") {
		t.Errorf("user text became markup: %s images", n)
	}
	if n := page.Eval(`document.querySelectorAll(".Curves circle").length`); n != "2" {
		t.Errorf("the curve has %s points, want 2", n)
	}
	page.Eval(`(window.f = document.querySelector(".Timeline"), window.at = (type, share) => f.dispatchEvent(
		new PointerEvent(type, {bubbles: true, clientX: f.getBoundingClientRect().left + 72 + share * (f.clientWidth - 72)})))`)
	if page.Eval(`at("pointermove", 0.05)`); !strings.Contains(page.Eval(`f.querySelector(".legend").innerText`), "25%") {
		t.Error("pointing at the first bucket does not show its value")
	}
	span, _ := strconv.ParseFloat(page.Eval(`(at("pointerdown", 0.25), at("pointerup", 0.5), f.dataset.to - f.dataset.from)`), 64)
	if math.Abs(span-25) > 1 {
		t.Errorf("dragging over a quarter shows %v s, want 25", span)
	}
	if to := page.Eval(`(at("dblclick", 0.5), f.dataset.to)`); to != "100" {
		t.Errorf("a double click shows up to %s s, want 100", to)
	}
}

func TestFilledDropsOnlyColumnsThatAreBlankThroughout(t *testing.T) {
	table := Table{Header: []string{"at", "size", "path"}, Rows: [][]string{{"1 s", "", ""}, {"2 s", "", "/a"}}}
	if got := table.Filled(); fmt.Sprintf("%q %q", got.Header, got.Rows) != `["at" "path"] [["1 s" ""] ["2 s" "/a"]]` {
		t.Errorf("%+v", got)
	}
}
