package load

import (
	"runtime"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// feed connects a reader to the training loop, as a DataLoader's queues do: the
// reader loads a batch for each request, and the loop requests another whenever
// it takes one.
type feed struct {
	requests, batches chan struct{}
}

// train runs emulated accelerators. The first role reads for them, and the
// second may write their checkpoints. Any others are their neighbours.
func (r *run) train() {
	s, readers := r.Phase.Steps, r.roles[0]
	feeds := make([]feed, len(readers.workers))
	for i := range feeds {
		feeds[i] = feed{make(chan struct{}, s.Prefetch+1), make(chan struct{}, s.Prefetch+1)}
		for n := 0; n < s.Prefetch && !s.Inline; n++ {
			feeds[i].requests <- struct{}{}
		}
	}
	var all sync.WaitGroup
	for i, role := range r.roles {
		if i > 1 || i == 1 && !s.Saves {
			all.Go(role.play)
		}
	}
	all.Go(func() {
		readers.measure(func() {
			r.each(readers.workers, func(w *worker) error { return w.loadBatches(feeds[w.index]) })
		})
	})
	all.Go(func() {
		runtime.LockOSThread() // ends with the goroutine, like a worker's
		sharpenTimers()
		defer r.stop()
		defer time.AfterFunc(readers.deadline()-r.now(), r.stop).Stop()
		loop := trainer{run: r, Steps: s, feeds: feeds}
		if !s.Saves {
			loop.runSteps()
			return
		}
		loop.writers = r.roles[1]
		loop.writers.measure(loop.runSteps)
	})
	all.Wait()
}

func (w *worker) loadBatches(f feed) (err error) {
	s := w.run.Phase.Steps
	files, blocks := w.fileOrder(), w.blocks()
	var reads float64 // owed: a batch need not be a whole number of them
	var decoding time.Duration
	for w.run.receive(f.requests) {
		for reads += s.Reads; reads >= 1; reads-- {
			if w.WholeFiles {
				err = w.readFile(int(files.next()), w.run.now())
			} else {
				_, err = w.pump(&blocks, 1, never)
			}
			if err != nil || !w.active(w.run.now()) {
				return err
			}
			// Like a real loader, decode between reads; what a sleep overshoots is taken off the next.
			if decoding += time.Duration(float64(s.Preprocess) / s.Reads); decoding > 0 {
				end := w.run.now() + decoding
				w.run.sleepUntil(end)
				decoding = end - w.run.now()
			}
		}
		f.batches <- struct{}{}
	}
	return nil
}

// receive waits for a value, and returns false if the phase is stopped first.
func (r *run) receive(from chan struct{}) bool {
	select {
	case <-from:
		return !r.stopping.Load()
	case <-r.running.Done():
		return false
	}
}

// trainer is all the accelerators. With a barrier at every step they compute at
// the same time, so one thread can stand for them all.
type trainer struct {
	*scenario.Steps
	run     *run
	feeds   []feed
	writers *role

	began   time.Duration // of the stretch that tally covers
	tally   result.Steps
	overrun time.Duration // of the last sleep, to be taken off the next
}

// runSteps trains until time is up. Batches arrive a round of readers at a time
// and checkpoints once a cycle, so the figures cover whole cycles, from the end
// of the first round.
func (t *trainer) runSteps() {
	t.began = t.run.now()
	cycleBegan := t.began
	for step := 1; t.step(step - 1); step++ {
		switch measured := step - t.Readers; {
		case measured == 0:
			t.began, t.tally = t.run.now(), result.Steps{}
			cycleBegan = t.began
		case measured > 0 && measured%t.Cycle == 0:
			if t.checkpoint() {
				t.publish(false)
			}
			now := t.run.now()
			if t.run.longest("step", now+(now-cycleBegan)/2-t.run.origin) >= t.run.Phase.For {
				t.run.stop()
			}
			cycleBegan = now
		}
	}
	if t.run.steps.Load() == nil {
		t.publish(true)
	}
}

// step waits for every accelerator's batch and then computes.
func (t *trainer) step(n int) bool {
	asked := t.run.now()
	for gpu := 0; t.Inline && gpu < t.GPUs; gpu++ {
		t.feeds[gpu].requests <- struct{}{}
	}
	fed := true
	for gpu := 0; fed && gpu < t.GPUs; gpu++ {
		f := t.feeds[gpu*t.Readers+n%t.Readers]
		if fed = t.run.receive(f.batches); fed && !t.Inline {
			f.requests <- struct{}{}
		}
	}
	// The step starts when the last rank has its batch. Hearing of that takes a
	// moment, which the compute hides.
	own := t.run.now() - asked
	wait := t.run.longest("step", own)
	t.tally.OwnWaitSeconds += own.Seconds()
	t.tally.DataWaitSeconds += wait.Seconds()
	end := asked + wait + t.Compute + t.Overhead - t.overrun
	if !fed || !t.run.sleepUntil(end) {
		return false
	}
	t.overrun = min(t.run.now()-end, t.Compute)
	t.tally.Steps++
	t.tally.OverheadSeconds += t.Overhead.Seconds()
	return true
}

// checkpoint stalls the loop for a synchronous save, and reports whether it was completed.
func (t *trainer) checkpoint() bool {
	if t.writers == nil {
		return true
	}
	began := t.run.now()
	t.run.each(t.writers.workers, (*worker).deleteFiles)
	t.writers.burst(t.run.now(), 0)
	t.tally.Checkpoints++
	t.tally.CheckpointSeconds += (t.run.now() - began).Seconds()
	return !t.run.stopping.Load()
}

func (t *trainer) publish(partial bool) {
	s := t.tally
	s.GPUs, s.Partial, s.Seconds = t.GPUs, partial, (t.run.now() - t.began).Seconds()
	if computing := max(s.Seconds-s.DataWaitSeconds-s.CheckpointSeconds-s.OverheadSeconds, 0); s.Steps > 0 {
		s.Utilisation, s.WithoutCheckpoints = computing/s.Seconds, computing/(s.Seconds-s.CheckpointSeconds)
	}
	t.run.steps.Store(&s)
}
