package drain

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/units"
)

// step is a piece of work on a save.
type step int

const (
	idle       step = iota
	landing         // from the arena to the burst buffer
	delivering      // from either to the destination
	gathering       // looking for the other parts
)

// job is a save in the drainer's care. Only the loop touches it, apart from written.
type job struct {
	spool.Entry
	buffer commit.Buffer

	step      step
	interrupt context.CancelFunc
	started   time.Time
	written   atomic.Int64

	due          time.Time
	waitingSince time.Time
	looks        int

	tried       bool // a step has ended in this process
	landedHere  bool // so the buffer's copy needs no checking
	urged       bool // the next failure is retried at once
	skipBuffer  bool
	warnedGrace bool
	changed     bool // the spool has an older status
	released    bool // final, and cleared from the buffer
}

type result struct {
	job     *job
	outcome commit.Outcome
	err     error
}

func newJob(entry spool.Entry, sp spool.Spool) *job {
	j := &job{Entry: entry, changed: entry.Unreadable}
	j.buffer = commit.Buffer{Store: store.Dir{FS: store.OS{}}, Dir: filepath.Join(entry.Save.Buffer, sp.Job())}
	return j
}

func (j *job) open() bool { return !j.Status.State.Final() }

func (j *job) next() step {
	switch {
	case !j.open() || j.Unreadable:
		return idle
	case j.Status.State == commit.Waiting:
		return gathering
	case j.Status.State == commit.Staged && j.Save.Buffer != "" && !j.skipBuffer:
		return landing
	}
	return delivering
}

// target is the save as it is to be delivered.
func (j *job) target() commit.Save {
	s := j.Save
	if j.Status.MovedTo != "" {
		s.Path, s.Replaces, s.Keep = j.Status.MovedTo, "", 0
	}
	return s
}

func (j *job) follow(order spool.Order) {
	switch {
	case !j.open():
	case order.Discard:
		j.reach(commit.Outcome{State: commit.Discarded, Note: "discarded by `gpufeed checkpoint discard`"})
	case order.To != "":
		j.Status.MovedTo, j.due = order.To, time.Time{}
		j.Status.Error, j.Status.Failed, j.changed = "", false, true
	}
}

func (j *job) warn(format string, args ...any) {
	j.Status.Warnings = append(j.Status.Warnings, fmt.Sprintf(format, args...))
	j.changed = true
}

// observe notes a delivery's progress, and warns as soon as it looks too slow for the grace period.
func (j *job) observe() {
	written := j.written.Load()
	if j.step != delivering {
		return
	}
	if written != j.Status.Written {
		j.Status.Written, j.changed = written, true
	}
	spent := time.Since(j.started).Seconds()
	expected := spent
	if written > 0 && spent > 1 {
		expected = spent * float64(j.Save.Size) / float64(written)
	}
	if grace := j.Save.Grace; grace > 0 && expected > grace && !j.warnedGrace {
		j.warnedGrace = true
		remedy := "set GPUFEED_BUFFER_DIR to a local disk that outlives the job"
		if j.Save.Rate > 0 {
			remedy = "raise GPUFEED_DRAIN_RATE (SIGTERM lifts it)"
		} else if j.Status.State == commit.Durable {
			remedy = "run `gpufeed checkpoint drain` on this node afterwards"
		}
		j.warn("the drain takes %s or more, longer than the %s grace period, so ending the job may cut it off; ask the scheduler for more notice (and set GPUFEED_GRACE to match), or %s",
			units.Seconds(expected), units.Seconds(grace), remedy)
	}
}

// quickRetries are the pauses before a failure is reported to the trainer.
var quickRetries = [...]time.Duration{100 * time.Millisecond, 500 * time.Millisecond}

func (j *job) finish(r result) {
	was := j.step
	j.interrupt()
	j.step, j.tried = idle, true
	switch {
	case errors.Is(r.err, context.Canceled):
	case r.err != nil && was == landing:
		j.skipBuffer = true
		j.warn("the burst buffer was skipped: %v", r.err)
	case r.err != nil:
		j.fail(r.err)
	case r.outcome.State == commit.Waiting:
		j.keepWaiting(r.outcome)
	default:
		j.landedHere = j.landedHere || was == landing
		if j.Status.Error != "" && r.outcome.State == commit.Committed {
			j.warn("committed after %s: %s", units.Plural(j.Status.Failures, "failed attempt"), j.Status.Error)
		}
		j.reach(r.outcome)
	}
}

func (j *job) fail(err error) {
	j.Status.Failures++
	j.Status.Error, j.Status.Written, j.changed = err.Error(), 0, true
	if n := j.Status.Failures; n <= len(quickRetries) {
		j.due = time.Now().Add(quickRetries[n-1])
	} else {
		j.Status.Failed = true
		j.due = time.Now().Add(time.Second << min(n-len(quickRetries), 5))
	}
	if j.urged {
		j.due, j.urged = time.Time{}, false
	}
}

func (j *job) keepWaiting(outcome commit.Outcome) {
	if j.waitingSince.IsZero() {
		j.waitingSince = time.Now()
	} else if waited := time.Since(j.waitingSince).Seconds(); j.Save.Timeout > 0 && waited > j.Save.Timeout {
		j.Status.Failures = max(j.Status.Failures, len(quickRetries))
		j.fail(fmt.Errorf("after %s, %s", units.Seconds(waited), outcome.Note))
		return
	}
	j.looks++
	j.due = time.Now().Add(min(time.Duration(j.looks)*50*time.Millisecond, 2*time.Second))
	if j.Status.State != outcome.State || j.Status.Note != outcome.Note || j.Status.Error != "" {
		j.reach(outcome)
	}
}

func (j *job) reach(outcome commit.Outcome) {
	s := &j.Status
	s.State, s.Note, s.Error, s.Failed, j.changed = outcome.State, outcome.Note, "", false, true
	age := time.Since(time.Unix(0, j.Save.Time)).Seconds()
	switch outcome.State {
	case commit.Durable:
		s.DurableSeconds = age
	case commit.Waiting:
		s.Written = j.Save.Size
	case commit.Committed:
		s.Written, s.CommittedSeconds = j.Save.Size, age
	}
}
