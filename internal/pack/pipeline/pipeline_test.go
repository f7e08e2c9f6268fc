package pipeline

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
)

type job struct {
	number      int
	after, done chan struct{}
	held        *atomic.Int64
}

func (j *job) Weight() int64 { return 10 }

func (j *job) Prepare(ctx context.Context) {
	j.held.Add(1)
	if j.after != nil {
		select {
		case <-j.after:
		case <-ctx.Done():
		}
	}
	close(j.done)
}

// Jobs come in pairs whose first cannot finish before its second.
func TestJobsOverlapButAreUsedInOrderWithinTheLimit(t *testing.T) {
	var held atomic.Int64
	jobs := func(yield func(*job) bool) {
		for n := 0; ; n += 2 {
			second := &job{number: n + 1, done: make(chan struct{}), held: &held}
			if !yield(&job{number: n, after: second.done, done: make(chan struct{}), held: &held}) || !yield(second) {
				return
			}
		}
	}
	next, enough := 0, errors.New("enough")
	err := Run(t.Context(), jobs, Limit{Jobs: 100, Bytes: 40}, func(j *job) error {
		if j.number != next || held.Load() > 4 {
			t.Errorf("job %d came in place of %d, with %d held", j.number, next, held.Load())
		}
		held.Add(-1)
		if next++; next == 500 {
			return enough
		}
		return nil
	})
	if !errors.Is(err, enough) {
		t.Fatal(err)
	}
}
