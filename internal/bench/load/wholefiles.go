package load

import (
	"cmp"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// fileOrder returns the worker's order over its role's files.
func (w *worker) fileOrder() order {
	if w.Sharing == scenario.Shared {
		return newOrder(w.Access, uint64(w.Files), 0, 1, w.rng.Uint64())
	}
	return newOrder(w.Access, uint64(w.Files), w.index, w.Workers, w.rng.Uint64())
}

// repeat calls operate with each file of the order, at the role's pace, until
// the passes are done or time is up.
func (w *worker) repeat(op operation, operate func(file int, due time.Duration) error) error {
	files := w.fileOrder()
	for done := int64(0); w.Passes == 0 || done/int64(files.count) < w.Passes; done++ {
		due, ok := w.awaitTurn()
		if !ok {
			break
		}
		if err := operate(int(files.next()), due); err != nil {
			return err
		}
		if w.Think > 0 {
			w.run.sleepUntil(min(w.run.now()+w.Think, w.deadline))
		}
	}
	w.endPace(op)
	return nil
}

// wholeFiles is the work of a dataset of small files.
func (w *worker) wholeFiles() error { return w.repeat(opRead, w.readFile) }

// readFile opens, reads and closes a file, as one operation that was due then.
func (w *worker) readFile(index int, due time.Duration) error {
	if err := w.openFile(index); err != nil {
		return err
	}
	if w.evictsEachPass() {
		_ = unix.Fadvise(w.open[0].fd, 0, 0, unix.FADV_DONTNEED)
	}
	blocks := w.blocks()
	started, err := w.pump(&blocks, int64(blocks.count), never)
	if err = cmp.Or(err, w.closeFiles()); err != nil || started < int64(blocks.count) {
		return err
	}
	w.meter.mu.Lock()
	defer w.meter.mu.Unlock()
	w.meter.tally(opRead, w.run.overlapsBurst(due)).record(w.run.now() - due)
	return nil
}
