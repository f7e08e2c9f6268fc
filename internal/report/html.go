package report

import (
	"embed"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/gpufeed/gpufeed/internal/text"
)

//go:embed assets
var assets embed.FS

// WriteHTML renders the document as one page that needs no network.
func WriteHTML(w io.Writer, d Document) error {
	css, _ := assets.ReadFile("assets/page.css")
	js, _ := assets.ReadFile("assets/charts.js")
	page, err := template.New("page.html").Funcs(template.FuncMap{
		"css":     func() template.CSS { return template.CSS(css) },
		"js":      func() template.JS { return template.JS(js) },
		"kind":    func(b Block) string { return strings.TrimPrefix(fmt.Sprintf("%T", b), "report.") },
		"clean":   func(s any) string { return text.Clean(fmt.Sprint(s)) },
		"percent": func(share float64) string { return fmt.Sprintf("%.2f", 100*min(max(share, 0), 1)) },
		"numeric": func(t Table) map[int]bool {
			columns := map[int]bool{}
			for i := range t.Rows[0] {
				columns[i] = t.numeric(i)
			}
			return columns
		},
		"json": func(v any) (template.JS, error) {
			data, err := json.Marshal(v) // escapes <, > and &, so it cannot end its script element
			return template.JS(data), err
		},
	}).ParseFS(assets, "assets/page.html")
	if err != nil {
		return err
	}
	return page.Execute(w, d)
}
