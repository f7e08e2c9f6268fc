package load

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"
)

// checkpoints is the work of a checkpoint role: a burst in the middle of each
// period, so that there is calm on both sides to compare it with.
func (r *role) checkpoints() {
	length := time.Duration(r.Duty * float64(r.Every))
	due := r.start() + (r.Every-length)/2
	// Getting ready early lets the burst start on time, on every rank.
	lead := min(r.Every-length, time.Second) / 2
	for n := int64(0); r.Passes == 0 || n < r.Passes; n++ {
		if !r.run.rest(min(due-lead, r.deadline())) {
			return
		}
		ready := never
		if max(due, r.run.now()) < r.deadline() {
			r.run.each(r.workers, (*worker).retireCheckpoint)
			ready = due
		}
		start := r.run.agreeOn("burst "+r.Name, ready)
		if start == never {
			r.run.rest(r.deadline())
			return
		}
		r.burst(start, length)
		due = max(due+r.Every, r.run.now())
	}
}

// retireCheckpoint makes way for the next, once it is known to have been right.
func (w *worker) retireCheckpoint() error {
	if err := w.readBack(w.run.running); err != nil {
		return err
	}
	return w.deleteFiles()
}

// burst has every worker write from start on, and returns when those of all ranks have
// synced. With a length they write for that long; without, their files once.
// A rank with no workers in the role thus still knows when others are writing.
func (r *role) burst(start, length time.Duration) {
	var written, first atomic.Int64
	var writing sync.WaitGroup
	writing.Go(func() {
		r.run.each(r.workers, func(w *worker) error {
			if !r.run.sleepUntil(start) {
				return nil
			}
			first.CompareAndSwap(0, int64(r.run.now()))
			n, err := w.writeBurst(start, length)
			written.Add(n)
			return err
		})
	})
	defer writing.Wait()
	if !r.run.sleepUntil(start) {
		return
	}
	b := span{from: start, unfinished: true}
	r.run.bursting.Add(1)
	r.mu.Lock()
	r.bursts = append(r.bursts, b)
	r.mu.Unlock()
	writing.Wait()
	r.run.longest("burst "+r.Name, 0)

	b = span{from: max(b.from, time.Duration(first.Load())), to: r.run.now(), bytes: written.Load()}
	r.run.burstEnded.Store(int64(b.to))
	r.run.bursting.Add(-1)
	r.mu.Lock()
	r.bursts[len(r.bursts)-1] = b
	r.mu.Unlock()
}

func (w *worker) writeBurst(began, length time.Duration) (int64, error) {
	before := w.moved
	err := w.openGroup(0)
	if err == nil {
		blocks := w.blocks()
		if length == 0 {
			_, err = w.pump(&blocks, int64(blocks.count), never)
		}
		for until := began + length; err == nil && w.run.now() < until && w.active(w.run.now()); {
			_, err = w.pump(&blocks, int64(blocks.count), until)
		}
	}
	if err == nil {
		err = w.syncFiles()
	}
	return w.moved - before, cmp.Or(err, w.closeFiles())
}
