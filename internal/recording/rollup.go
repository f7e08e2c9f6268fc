package recording

import (
	"encoding/json"
	"io"
	"os"

	"github.com/gpufeed/gpufeed/internal/durable"
)

const (
	// A window may grow to this share of its age, so a file grows with the logarithm of the run's length.
	resolution = 1.0 / 100
	// rollUpEvery is the seconds between roll-ups.
	rollUpEvery = 600
)

// Grain is the seconds that a part's newest windows should span. The more tasks write to
// one folder, the coarser each records, so that together they load its storage little.
func (h Header) Grain() int { return min(max(h.Tasks/16, 1), 10) }

// rollUp rewrites a file with its old windows merged, holding one window in memory at a time.
func rollUp(path string, now float64) error {
	old, err := os.Open(path)
	if err != nil {
		return err
	}
	defer old.Close()
	lines, err := newScanner(old)
	if err != nil {
		return err
	}
	widest := resolution * float64(lines.header.Grain())
	return durable.Write(path, 0o640, func(out io.Writer) error {
		encoder := json.NewEncoder(out)
		_ = encoder.Encode(lines.header) // buffered: errors surface at the flush
		var held line
		for l := range lines.all {
			switch next := l.Window; {
			case l.Facts != nil:
				held.Facts = l.Facts
			case next == nil:
			case held.Window == nil:
				held.Window = next
			case next.End-held.Window.Start <= (now-next.End)*widest:
				held.Window.Merge(next)
			default:
				_ = encoder.Encode(line{Window: held.Window})
				held.Window = next
			}
		}
		_ = encoder.Encode(line{Window: held.Window})
		_ = encoder.Encode(line{Facts: held.Facts})
		return lines.err()
	})
}
