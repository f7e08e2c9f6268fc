package recording

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/gpufeed/gpufeed/internal/histogram"
	"github.com/gpufeed/gpufeed/internal/units"
)

const longestLine = 16 << 20

var errNotRecording = errors.New("not a gpufeed recording: name the folder that 'gpufeed run' wrote")

// Open reads the parts in the given folders and files as one job.
func Open(paths ...string) (Recording, error) { return open(paths, func(*Part) {}) }

// OpenLast is Open for a report on a recording's last seconds, or with 0 on all of it.
// It takes far less memory, but the result must not be narrowed again.
func OpenLast(seconds float64, paths ...string) (Recording, error) {
	if seconds == 0 {
		return open(paths, (*Part).poolHistograms)
	}
	rec, err := open(paths, func(p *Part) {
		from := p.End() - seconds
		p.Windows = slices.Clone(slices.DeleteFunc(p.Windows, func(w Window) bool { return w.End <= from }))
	})
	return rec.Between(rec.End()-seconds, math.Inf(1)), err
}

// poolHistograms moves them all to the first window. They are most of a window's size, and are only ever summed.
func (p *Part) poolHistograms() {
	for i := 1; i < len(p.Windows); i++ {
		first, w := &p.Windows[0], &p.Windows[i]
		first.StepTime.Merge(&w.StepTime)
		first.Stall.Merge(&w.Stall)
		w.StepTime, w.Stall = histogram.Histogram{}, histogram.Histogram{}
	}
}

func open(paths []string, shrink func(*Part)) (Recording, error) {
	var files []string
	for _, path := range paths {
		found, err := partsIn(path)
		if err != nil {
			return Recording{}, err
		}
		files = append(files, found...)
	}
	parts := make([]Part, len(files))
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, file := range files {
		group.Go(func() (err error) {
			// Over NFS, a file that another host rolls up vanishes under its reader.
			if parts[i], err = readFile(file); errors.Is(err, syscall.ESTALE) {
				parts[i], err = readFile(file)
			}
			shrink(&parts[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Recording{}, err
	}
	// A part that is named twice, or was copied while it grew, counts once.
	slices.SortFunc(parts, func(a, b Part) int {
		return cmp.Or(cmp.Compare(a.Started, b.Started), cmp.Compare(a.Host, b.Host), cmp.Compare(a.Task, b.Task),
			cmp.Compare(b.End(), a.End()))
	})
	return Recording{Parts: slices.CompactFunc(parts, func(a, b Part) bool { return a.Header == b.Header })}, nil
}

func partsIn(path string) ([]string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist: name the folder that 'gpufeed run' wrote", path)
	}
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, err
	}
	var files []string
	hint := "name the folder that 'gpufeed run' wrote"
	for _, e := range entries {
		inner := filepath.Join(path, e.Name())
		if e.IsDir() {
			hint = "name a single run, such as " + inner
		} else if info, err := e.Info(); err == nil && info.Size() > 0 && IsPart(e.Name()) {
			files = append(files, inner)
		}
	}
	if len(files) == 0 {
		return nil, fmt.Errorf("%s holds no recording: %s", path, hint)
	}
	return files, nil
}

// IsPart reports whether a file's name is that of a part.
func IsPart(name string) bool { return strings.HasSuffix(name, extension) && name[0] != '.' }

func readFile(path string) (Part, error) {
	f, err := os.Open(path)
	if err != nil {
		return Part{}, err
	}
	defer f.Close()
	part, err := Read(f)
	if err != nil {
		return Part{}, fmt.Errorf("%s: %w", path, err)
	}
	return part, nil
}

// Read reads one part, which may be cut short or still growing.
func Read(r io.Reader) (Part, error) {
	lines, err := newScanner(r)
	if err != nil {
		return Part{}, err
	}
	part := Part{Header: lines.header}
	for l := range lines.all {
		if l.Window != nil {
			part.Windows = append(part.Windows, *l.Window)
		}
		if l.Facts != nil {
			part.Facts = *l.Facts
		}
	}
	if lines.damaged > 0 {
		part.Facts.Gap(fmt.Sprintf("The recording has %s, whose losses are not counted.", units.Plural(lines.damaged, "damaged line")))
	}
	return part, lines.err()
}

// scanner reads a part's lines.
type scanner struct {
	text   *bufio.Scanner
	header Header
	// damaged counts the lines that could not be read, apart from the last, which may just be cut.
	damaged int
}

func newScanner(r io.Reader) (*scanner, error) {
	s := &scanner{text: bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder())))}
	s.text.Buffer(make([]byte, 64<<10), longestLine)
	if json.Unmarshal(s.next(), &s.header) != nil || s.header.Format != formatName {
		return nil, cmp.Or(s.err(), errNotRecording)
	}
	if s.header.Version > Version {
		return nil, fmt.Errorf("the recording has format version %d and this gpufeed reads up to %d: upgrade gpufeed", s.header.Version, Version)
	}
	return s, nil
}

// next returns the next line that is not blank, or nil at the end.
func (s *scanner) next() []byte {
	for s.text.Scan() {
		if text := bytes.TrimSpace(s.text.Bytes()); len(text) > 0 {
			return text
		}
	}
	return nil
}

// all yields each whole line after the header.
func (s *scanner) all(yield func(line) bool) {
	lastWasDamaged := false
	for text := s.next(); text != nil; text = s.next() {
		if lastWasDamaged {
			s.damaged++
		}
		var l line
		if lastWasDamaged = json.Unmarshal(text, &l) != nil; !lastWasDamaged && !yield(l) {
			return
		}
	}
}

func (s *scanner) err() error {
	if errors.Is(s.text.Err(), bufio.ErrTooLong) {
		return errNotRecording
	}
	return s.text.Err()
}
