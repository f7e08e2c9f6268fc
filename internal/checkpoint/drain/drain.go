// Package drain is the process that moves a job's staged saves to their destinations.
//
// One loop owns all state and starts a goroutine for each step that touches storage.
// A save's image is let go only after a status that says so is in the spool, so a
// drainer can be killed anywhere and the next one carries on from the spool alone.
package drain

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Options configures a drainer. Only Stores is required.
type Options struct {
	// Stores finds the store for a destination.
	Stores func(location string, s3 store.S3Config) (store.Store, error)
	// Terminate is closed when the job is being ended: the rate limit is lifted for good.
	Terminate <-chan struct{}
	// Ready is called once the drainer is listening.
	Ready func()
	// Linger is how long saves that are failing, or waiting for other ranks, keep the
	// drainer alive after the last trainer has gone.
	Linger time.Duration
}

type drainer struct {
	Options
	spool   spool.Spool
	jobs    map[string]*job
	done    chan result
	pacer   *pacer
	buffers map[commit.Buffer]bool
	alone   time.Time // since when no trainer has been alive
	ending  bool
}

const (
	busyTick = 100 * time.Millisecond
	idleTick = time.Second
)

// Run serves a spool until its trainers are gone and nothing more can be done.
// It returns spool.ErrServed if another drainer has it.
func Run(ctx context.Context, sp spool.Spool, opts Options) error {
	for {
		post, err := sp.Occupy(ctx)
		if err != nil {
			return err
		}
		if opts.Ready != nil {
			opts.Ready()
		}
		d := &drainer{
			Options: opts, spool: sp, jobs: map[string]*job{}, done: make(chan result),
			pacer: newPacer(), buffers: map[commit.Buffer]bool{},
		}
		err = d.serve(ctx, post)
		post.Leave()
		// A trainer may have rung just as we stopped listening.
		if err != nil || !d.wanted() {
			return err
		}
	}
}

func (d *drainer) wanted() bool {
	c, _ := d.spool.Read()
	return c.Attended() ||
		slices.ContainsFunc(c.Saves, func(id string) bool { return d.jobs[id] == nil })
}

func (d *drainer) serve(ctx context.Context, post *spool.Post) error {
	ctx, cancel := context.WithCancel(ctx)
	defer d.settle()
	defer cancel()
	for {
		contents, err := d.spool.Read()
		if !post.Held() {
			return nil // someone has wiped the arena
		}
		if err == nil {
			err = d.admit(contents)
		}
		if err != nil {
			return err
		}
		queue := slices.SortedFunc(maps.Values(d.jobs), func(a, b *job) int { return strings.Compare(a.Save.ID, b.Save.ID) })
		d.giveUpWaiting(queue)
		d.publish(ctx, queue)
		d.tidy(contents)
		d.dispatch(ctx, queue)

		tick := busyTick
		if !slices.ContainsFunc(queue, (*job).open) {
			tick = idleTick
			d.pacer.hurry(d.ending)
		}
		if d.finished(queue) {
			for buffer := range d.buffers {
				buffer.Sweep(ctx)
			}
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case r := <-d.done:
			r.job.finish(r)
		case signal := <-post.Signals:
			d.obey(signal)
		case <-d.Terminate:
			d.Terminate, d.ending = nil, true
			d.obey(spool.Hurry)
		case <-time.After(tick):
		}
	}
}

// settle waits for the steps in flight, so that none outlives the hold on the spool.
func (d *drainer) settle() {
	for _, j := range d.jobs {
		if j.step != idle {
			<-d.done
		}
	}
}

func (d *drainer) obey(signal spool.Signal) {
	if signal == spool.Hurry {
		d.pacer.hurry(true)
	}
	if signal == spool.Hurry || signal == spool.Retry {
		for _, j := range d.jobs {
			j.due, j.urged = time.Time{}, j.Status.Failed
		}
	}
}

// admit takes in new saves and orders, and drops the saves that their trainer has cleared away.
func (d *drainer) admit(c spool.Contents) error {
	for _, id := range c.Saves {
		if d.jobs[id] != nil {
			continue
		}
		entry, err := d.spool.Load(id)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		d.jobs[id] = newJob(entry, d.spool)
	}
	maps.DeleteFunc(d.jobs, func(id string, j *job) bool {
		_, listed := slices.BinarySearch(c.Saves, id)
		return j.released && !listed
	})
	for _, id := range c.Orders {
		if j := d.jobs[id]; j != nil && j.step != idle {
			j.interrupt() // the order is taken when the step has stopped
		} else if order, err := d.spool.Take(id); err == nil && j != nil {
			j.follow(order)
		}
	}
	switch {
	case c.Attended():
		d.alone = time.Time{}
	case d.alone.IsZero():
		d.alone = time.Now()
		d.pacer.hurry(true) // no dataset reads are left to protect, and the job may be about to go
	}
	return nil
}

func (d *drainer) lingered() bool { return !d.alone.IsZero() && time.Since(d.alone) >= d.Linger }

// giveUpWaiting drops the parts whose job has ended without the rest arriving. Nothing
// is lost: they are at the destination, where a late rank can still complete them.
func (d *drainer) giveUpWaiting(queue []*job) {
	for _, j := range queue {
		if j.Save.Shard != nil && j.Status.State == commit.Waiting && j.step == idle && j.tried && d.lingered() {
			j.reach(commit.Outcome{State: commit.Discarded, Note: "the job ended when " + j.Status.Note})
		}
	}
}

// publish writes the statuses that have changed, and only then empties the burst buffer.
func (d *drainer) publish(ctx context.Context, queue []*job) {
	for _, j := range queue {
		j.observe()
		if j.changed && d.spool.SetStatus(j.Save.ID, j.Status) == nil {
			j.changed = false
		}
		if j.Save.Buffer != "" {
			d.buffers[j.buffer] = true
		}
		if j.Status.State.Final() && !j.changed && !j.released {
			j.released = true
			if j.Save.Buffer != "" {
				_ = j.buffer.Release(ctx, j.Save.ID) // what stays is found to be committed when recovered
			}
		}
	}
}

// tidy frees whatever dead trainers have left that no save still needs.
func (d *drainer) tidy(c spool.Contents) {
	needed := map[string]bool{}
	for id, j := range d.jobs {
		if j.Unreadable && !j.released {
			return // it may refer to any slot
		}
		if j.Status.State == commit.Staged || j.changed {
			needed[j.Save.Slot] = true
		}
		if j.released && !d.spool.Alive(j.Save.Writer) {
			d.spool.Forget(id)
		}
	}
	for slot, writer := range c.Slots {
		// A writer that is not listed has been forgotten, or has only just arrived.
		if alive, listed := c.Writers[writer]; !needed[slot] && !alive && (listed || !d.spool.Alive(writer)) {
			d.spool.FreeSlot(slot)
		}
	}
	for writer, alive := range c.Writers {
		if !alive {
			d.spool.ForgetWriter(writer)
		}
	}
}

// dispatch starts what is due. Each writer's saves go through each step one at a time
// and in order, except that a failing save does not hold up those behind it.
func (d *drainer) dispatch(ctx context.Context, queue []*job) {
	type lane struct {
		writer string
		step   step
	}
	busy := map[lane]bool{}
	for _, j := range queue {
		busy[lane{j.Save.Writer, j.step}] = true
	}
	for _, j := range queue {
		next := j.next()
		if next == idle || j.step == idle && time.Now().Before(j.due) {
			continue
		}
		if l := (lane{j.Save.Writer, next}); j.step == idle && !busy[l] && (next == landing || !blocked(j, queue)) {
			busy[l] = true
			d.start(ctx, j, next)
		}
		if next == landing {
			busy[lane{j.Save.Writer, delivering}] = true
		}
	}
}

// blocked reports whether j would rename a folder that another save has yet to write into.
func blocked(j *job, queue []*job) bool {
	return j.Save.Folder != nil && slices.ContainsFunc(queue, func(other *job) bool {
		return other.open() && strings.HasPrefix(other.Save.Path, j.Save.Folder.From+"/")
	})
}

func (d *drainer) finished(queue []*job) bool {
	if d.alone.IsZero() {
		return false
	}
	return !slices.ContainsFunc(queue, func(j *job) bool {
		stuck := j.Unreadable || blocked(j, queue) || j.tried && (j.Status.Failed || j.Status.State == commit.Waiting)
		return j.step != idle || (j.open() || j.changed) && (!stuck || !d.lingered())
	})
}
