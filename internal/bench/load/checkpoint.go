package load

import (
	"cmp"
	"sync/atomic"
	"time"
)

// checkpoints is the work of a checkpoint role: a burst in the middle of each
// period, so that there is calm on both sides to compare it with.
func (r *role) checkpoints() {
	length := time.Duration(r.Duty * float64(r.Every))
	due := r.start() + (r.Every-length)/2
	for n := int64(0); r.Passes == 0 || n < r.Passes; n++ {
		if !r.run.rest(min(due, r.deadline())) {
			return
		}
		ready := never
		if r.run.now() < r.deadline() {
			r.run.each(r.workers, (*worker).retireCheckpoint)
			ready = r.run.now()
		}
		if r.run.startTogether("burst "+r.Name, ready) == never {
			return
		}
		r.burst(length)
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

// burst has every worker write at once, and returns when those of all ranks have
// synced. With a length they write for that long; without, their files once.
// A rank with no workers in the role thus still knows when others are writing.
func (r *role) burst(length time.Duration) {
	b := span{from: r.run.now(), unfinished: true}
	r.run.bursting.Add(1)
	r.mu.Lock()
	r.bursts = append(r.bursts, b)
	r.mu.Unlock()

	var written, first atomic.Int64
	r.run.each(r.workers, func(w *worker) error {
		first.CompareAndSwap(0, int64(r.run.now()))
		n, err := w.writeBurst(b.from, length)
		written.Add(n)
		return err
	})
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
