// Package browser opens HTML reports in a real Chromium.
package browser

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Page is an open report.
type Page struct {
	t   testing.TB
	ctx context.Context
}

// Open shows the HTML. The test fails if the page throws, or loads anything besides itself.
func Open(t testing.TB, html string) *Page {
	t.Helper()
	dir, err := os.MkdirTemp("", "gpufeed-browser-") // not t.TempDir: Chromium's helpers write on after it exits
	testkit.Must(t, err)
	path := filepath.Join(dir, "report.html")
	const listener = `<script>var errors = []; addEventListener("error", e => errors.push(e.message || "failed load"), true)</script>`
	testkit.Must(t, os.WriteFile(path, []byte(strings.Replace(html, "<head>", "<head>"+listener, 1)), 0o644))

	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.WindowSize(1200, 1600),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND"), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.UserDataDir(filepath.Join(dir, "profile")), chromedp.WSURLReadTimeout(2*time.Minute))
	ctx, expire := context.WithTimeout(context.Background(), testkit.Patience)
	ctx, quit := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(func() {
		closeTab()
		quit()
		expire()
		_ = os.RemoveAll(dir)
	})
	p := &Page{t: t, ctx: ctx}
	testkit.Must(t, chromedp.Do(ctx, chromedp.Navigate("file://"+path)))
	t.Cleanup(func() {
		if faults := p.Eval(`errors.concat(performance.getEntriesByType("resource").map(r => r.name)).join()`); faults != "" {
			t.Errorf("the page threw or loaded: %s", faults)
		}
	})
	return p
}

// Eval returns the value of a JavaScript expression as a string.
func (p *Page) Eval(expression string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	testkit.Must(p.t, err)
	return value
}

// Text is what a reader sees on the page.
func (p *Page) Text() string { return p.Eval("document.body.innerText") }
