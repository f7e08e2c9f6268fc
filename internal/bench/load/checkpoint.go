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
		if !r.run.rest(min(due, r.deadline())) || r.run.now() >= r.deadline() {
			return
		}
		r.run.each(r.workers, (*worker).deleteFiles)
		r.burst(length)
		due = max(due+r.Every, r.run.now())
	}
}

// burst has every worker write at once, and returns when all have synced. With
// a length they write for that long; without, their files once.
func (r *role) burst(length time.Duration) {
	b := span{from: r.run.now(), unfinished: true}
	r.run.bursting.Add(1)
	r.mu.Lock()
	r.bursts = append(r.bursts, b)
	r.mu.Unlock()

	var written atomic.Int64
	r.run.each(r.workers, func(w *worker) error {
		n, err := w.writeBurst(b.from, length)
		written.Add(n)
		return err
	})

	b.to, b.bytes, b.unfinished = r.run.now(), written.Load(), false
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
