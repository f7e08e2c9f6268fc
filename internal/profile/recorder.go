package profile

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// closePatience is how long gpufeed waits for the recording's disk once the job has ended.
const closePatience = 5 * time.Second

// recorder writes windows from a goroutine of its own. While the disk is full or
// hung they merge in memory, and are written as one if it recovers.
type recorder struct {
	header recording.Header
	wake   chan struct{}
	done   chan struct{}

	mu        sync.Mutex
	windows   int
	digest    digest
	unwritten *recording.Window
	facts     recording.Facts
	dir       string
	err       error
}

func newRecorder(dirs []string, header recording.Header) *recorder {
	r := &recorder{header: header, dir: dirs[0], wake: make(chan struct{}, 1), done: make(chan struct{})}
	go r.write(dirs)
	return r
}

func (r *recorder) add(window *recording.Window, facts recording.Facts) {
	r.mu.Lock()
	r.digest.add(window)
	r.facts = facts
	r.hold(window)
	due := facts.Exit != nil || r.windows%r.header.Grain() == 0
	r.windows++
	r.mu.Unlock()
	if !due {
		return
	}
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *recorder) hold(window *recording.Window) {
	if r.unwritten != nil {
		window.Merge(r.unwritten)
	}
	r.unwritten = window
}

func (r *recorder) write(dirs []string) {
	defer close(r.done)
	writer, err := r.create(dirs)
	for range r.wake {
		r.mu.Lock()
		window, facts := r.unwritten, r.facts
		r.unwritten = nil
		r.mu.Unlock()
		if window == nil {
			continue
		}
		if writer == nil {
			writer, err = r.create(dirs)
		}
		if writer != nil {
			err = writer.Append(window, &facts)
		}
		r.mu.Lock()
		if r.err = err; err != nil {
			r.hold(window)
		}
		r.mu.Unlock()
	}
	if writer != nil {
		err = errors.Join(err, writer.Close())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
}

func (r *recorder) create(dirs []string) (*recording.Writer, error) {
	var first error
	for _, dir := range dirs {
		writer, err := recording.Create(dir, r.header)
		if err == nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.dir = dir
			return writer, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

func (r *recorder) close() Outcome {
	close(r.wake)
	var hung error
	select {
	case <-r.done:
	case <-time.After(closePatience):
		hung = fmt.Errorf("its file system has not answered for %s", closePatience)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	part := recording.Part{Header: r.header, Facts: r.facts, Windows: r.digest}
	return Outcome{Totals: recording.Recording{Parts: []recording.Part{part}}, Dir: r.dir, SaveErr: errors.Join(hung, r.err)}
}
