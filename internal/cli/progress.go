package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// progress is a status line on stderr: redrawn on a terminal, and a line every ten seconds in a log.
type progress struct {
	w     io.Writer
	width int
	live  bool

	mu           sync.Mutex
	stage        string
	began, shown time.Time
}

func newProgress(cmd *cobra.Command) *progress {
	width, live := terminal(cmd.ErrOrStderr())
	return &progress{w: cmd.ErrOrStderr(), width: cmp.Or(width, 80), live: live, shown: time.Now()}
}

// show reports that a share of a stage is done; a negative share is unknown. It is cheap to call often.
func (p *progress) show(stage string, share float64, detail string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if stage != p.stage {
		p.stage, p.began = stage, now
	}
	if since := now.Sub(p.shown); since < 100*time.Millisecond || !p.live && since < 10*time.Second {
		return
	}
	p.shown = now
	parts := []string{stage}
	if share = min(share, 1); share >= 0 {
		if filled := int(share * 16); p.live {
			parts = append(parts, strings.Repeat("█", filled)+strings.Repeat("░", 16-filled))
		}
		parts = append(parts, fmt.Sprintf("%.0f%%", 100*share))
	}
	if detail != "" {
		parts = append(parts, detail)
	}
	if spent := now.Sub(p.began).Seconds(); share > 0 && spent > 1 {
		parts = append(parts, units.Seconds(float64(int(spent*(1-share)/share)+1))+" left")
	}
	line := []rune(text.Clean(strings.Join(parts, "  ")))
	if p.live {
		fmt.Fprint(p.w, "\r", string(line[:min(len(line), p.width-1)]), "\x1b[K")
	} else {
		fmt.Fprintln(p.w, string(line))
	}
}

// clear removes the line, before anything else is printed.
func (p *progress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.live {
		fmt.Fprint(p.w, "\r\x1b[K")
	}
}

// interrupter returns a function that prints a message in the line's place.
func (p *progress) interrupter(cmd *cobra.Command) func(string) {
	return func(message string) {
		p.clear()
		warn(cmd, "%s", message)
	}
}
