package load

import (
	"cmp"
	"math"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

const endless = math.MaxInt64

// stream is the work of a role whose operations are blocks.
func (w *worker) stream() error {
	for pass := int64(0); w.active(w.run.now()) && (w.Passes == 0 || pass < w.Passes); pass++ {
		if w.Recreate {
			if err := w.deleteFiles(); err != nil {
				return err
			}
		}
		if err := w.pass(); err != nil {
			return err
		}
	}
	w.endPace(operation(math.Floor(w.Writes)))
	if w.Fsync == scenario.Never {
		return nil
	}
	return w.syncFiles()
}

// pass goes once through the worker's files, or as far as the role's limit.
func (w *worker) pass() error {
	left := (w.Limit + w.Block - 1) / w.Block
	for k := 0; w.active(w.run.now()); {
		started, err := w.useGroup(k, left)
		if err != nil {
			return err
		}
		if k += w.openAtOnce(); k >= w.ownFiles() {
			k = 0
		}
		if left -= started; w.Limit > 0 && left <= 0 || w.Limit == 0 && k == 0 {
			break
		}
		left = max(left, 0)
	}
	return nil
}

// useGroup does I/O on the files from the kth on: on every block, or on at most
// limit if that is set.
func (w *worker) useGroup(k int, limit int64) (started int64, err error) {
	held := w.holdsFiles()
	if !held {
		if err := w.openGroup(k); err != nil {
			return 0, err
		}
	}
	if w.evictsEachPass() {
		for _, f := range w.open {
			_ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) // the result says if it did not work
		}
	}
	blocks := w.blocks()
	// With nothing to do between rounds, the queue need not drain between them.
	// Verified writes need it, or two to one block could be in flight together.
	if held && w.Passes == 0 && w.Limit == 0 && !w.evictsEachPass() && len(w.ledger) == 0 {
		limit = endless
	} else {
		limit = min(cmp.Or(limit, endless), int64(blocks.count))
	}
	if started, err = w.transfer(&blocks, limit); err != nil || held {
		return started, err
	}
	if w.Fsync != scenario.Never {
		err = w.syncFiles()
	}
	return started, cmp.Or(err, w.closeFiles())
}

// transfer pumps up to limit blocks, with the role's pauses and periodic fsyncs.
func (w *worker) transfer(blocks *order, limit int64) (total int64, err error) {
	thinkEvery := w.ThinkEvery
	if w.Think > 0 && w.ThinkAfter == 0 {
		thinkEvery = max(thinkEvery, 1)
	}
	// untilNext is how many more operations reach the next multiple of every.
	untilNext := func(every int64) int64 {
		if every == 0 {
			return endless
		}
		return every - w.issued%every
	}
	for now := w.run.now(); total < limit && w.active(now); now = w.run.now() {
		until := never
		if w.Think > 0 && w.ThinkAfter > 0 {
			w.thinkAt = cmp.Or(w.thinkAt, now+w.ThinkAfter)
			until = w.thinkAt
		}
		toSync, toThink := untilNext(w.FsyncEvery), untilNext(thinkEvery)
		started, err := w.pump(blocks, min(limit-total, toSync, toThink), until)
		total, w.issued = total+started, w.issued+started
		if err == nil && started == toSync {
			err = w.syncFiles()
		}
		if err != nil {
			return total, err
		}
		if now = w.run.now(); started == toThink || now >= until {
			w.thinkAt = 0
			w.run.sleepUntil(min(now+w.Think, w.deadline))
		}
	}
	return total, nil
}
