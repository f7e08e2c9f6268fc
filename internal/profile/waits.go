package profile

import (
	"time"

	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
)

const (
	// gapPatience is how long a span waits for its GPU time before the host's is used.
	gapPatience = 300 * probe.Second
	// warmUpBatches allows for loops that fetch ahead before their first step.
	warmUpBatches = 3
)

// trainer is the state of a process's training thread.
type trainer struct {
	rank    int
	ranked  bool
	gpu     string
	loaders map[int]*loader
	saving  probe.Saving
	waits   []*wait
	// advances is what has been counted of long waits before they ended, by their start.
	advances map[probe.Nanos]tab
	// stops are workers being shut down, which counts only if the job then goes on.
	stops []*wait

	started             bool
	step, batches       int64
	lastBatch, lastWait probe.Nanos // their ends
	warmUp              probe.Nanos
	claimed             probe.Nanos // how far into the idleLog's idle time its waits have reached
}

// wait is a span on its way to being counted.
type wait struct {
	probe.Span
	read     probe.Nanos
	saving   probe.Saving
	idle     probe.Nanos
	measured bool
	stages   []stage
}

// stage is a stretch of a wait, with what it is blamed on.
type stage struct {
	length probe.Nanos
	shares recording.Shares
}

func (tr *trainer) add(span probe.Span, now probe.Nanos) {
	tr.waits = append(tr.waits, &wait{Span: span, read: now, saving: tr.saving, idle: span.End - span.Start})
}

// measure gives a wait its GPU time. Gaps come in order, so earlier waits will get none now.
func (tr *trainer) measure(gap probe.Gap) {
	for i := len(tr.waits) - 1; i >= 0 && !tr.waits[i].measured; i-- {
		if w := tr.waits[i]; w.Start == gap.Span {
			w.idle, w.measured = gap.Idle, true
		} else if w.Start < gap.Span {
			w.OnGPU = false
		}
	}
}

func (t *tracker) settle(p *process, now probe.Nanos) {
	tr := &p.trainer
	for _, w := range tr.waits {
		if w.stages == nil && (w.read < now || p.died != 0) {
			w.stages = t.stages(p, w)
		}
	}
	for len(tr.waits) > 0 {
		w := tr.waits[0]
		if w.stages == nil || p.died == 0 && t.awaitsGPU(w, now) {
			return
		}
		tr.waits = tr.waits[1:]
		if !w.OnGPU {
			if idle, ok := t.idle.claim(tr, w.Span); ok {
				w.idle, w.measured = idle, true
			}
		}
		if _, long := tr.advances[w.Start]; tr.stopsWorkers(w) && !long {
			if tr.stops = append(tr.stops, w); w.Kind == probe.Last && tr.started {
				t.latest = max(t.latest, w.Start)
			}
			continue
		}
		for _, stop := range tr.stops {
			t.count(p, stop)
		}
		tr.stops = nil
		t.count(p, w)
	}
}

// awaitsGPU reports whether a wait's idle time is still to come, from CUDA events or else from the counters.
func (t *tracker) awaitsGPU(w *wait, now probe.Nanos) bool {
	if w.OnGPU {
		return !w.measured && now-w.read < gapPatience
	}
	return t.idle.awaits(w.Span) && now-w.read < readingPatience
}

// stopsWorkers reports whether a wait was a shutdown. The fetch that finds an epoch over makes one.
func (tr *trainer) stopsWorkers(w *wait) bool {
	l := tr.loaders[w.Loader]
	return w.Kind == probe.Stop || w.Kind == probe.Last && l != nil && l.hasWorkers
}

// stages divides a wait by what it was for, latest first.
func (t *tracker) stages(p *process, w *wait) []stage {
	length, l := w.End-w.Start, p.trainer.loaders[w.Loader]
	seen := p.takeLooks(w.Start)
	if shares := t.evident(w.Kind, l, w.saving); shares != nil {
		return []stage{{length, shares}}
	}
	if b, handoff, ok := t.takeBatch(w.Span); ok && l.hasWorkers {
		// The whole fetch takes the blame, not just its end, which is all that the trainer saw.
		stages := []stage{{handoff, l.handoff()}, {w.End - b.Start - handoff, b.shares}}
		if w.Ordinal == 1 {
			return append(stages, stage{length, blame(recording.WorkerStartup, "")})
		}
		return append(stages, stage{length, b.shares})
	}
	if l.hasWorkers {
		return []stage{{length, l.all}}
	}
	shares := l.explain(seen)
	if w.Kind == probe.Fetch && p.trainer.started {
		t.countFetch(l, length, shares)
	}
	return []stage{{length, shares}}
}

// evident returns the blame for a wait whose kind says it all, or nil for one that needs samples.
func (t *tracker) evident(kind probe.Kind, l *loader, saving probe.Saving) recording.Shares {
	switch {
	case kind == probe.Save:
		return blame(recording.Checkpoint, t.destination(saving.Path))
	case kind == probe.Copy, kind == probe.PageableCopy:
		return blame(recording.HostToDevice, "")
	case kind == probe.Stop, kind != probe.Fetch && l != nil && l.hasWorkers:
		return blame(recording.WorkerStartup, "")
	case l == nil:
		return blame(recording.Other, "")
	}
	return nil
}

func blame(cause recording.Cause, where string) recording.Shares {
	return recording.Shares{{Cause: cause, Where: where}: 1}
}

// lost blames the idle time. A GPU runs dry at the end of a wait, so the last stages come first.
func (w *wait) lost() (lost recording.Shares) {
	left := w.idle
	for i, s := range w.stages {
		part := min(left, s.length)
		if i == len(w.stages)-1 { // an asynchronous copy outlasts its call
			part = left
		}
		lost.Spread(part.Seconds(), s.shares)
		left -= part
	}
	return lost
}

func (t *tracker) count(p *process, w *wait) {
	tr, window := &p.trainer, t.window
	l := tr.loaders[w.Loader]
	if w.Step > 0 && w.Step != tr.step && p.loader != nil {
		window.Loader(p.loader.name).Updates++
	}
	tr.step = w.Step
	t.countWarmUp(tr, w)
	if l != nil {
		t.countBatch(p, l, w)
	}
	if !tr.started && w.Step <= 0 { // all before the first batch's arrival is start-up
		if w.Kind == probe.Fetch {
			t.start(tr, w.End)
		}
		return
	}
	t.start(tr, w.Start)

	lost, length := w.lost(), (w.End - w.Start).Seconds()
	rest := tab{wait: length - tr.advances[w.Start].wait}
	rest.lost.AddScaled(lost, 1)
	rest.lost.AddScaled(tr.advances[w.Start].lost, -1)
	delete(tr.advances, w.Start)
	t.charge(p, l, w.Step, rest, w.End)
	if w.measured {
		window.Rank(tr.rank).OnGPU += length
	}

	top := lost.Top()
	stall := recording.Stall{At: t.at(w.Start), Seconds: length, Lost: w.idle.Seconds(), Rank: tr.rank, Cause: top.Cause, Where: top.Where}
	switch w.Kind {
	case probe.Save:
		stall.Cause, stall.Method, stall.Path, stall.Bytes = recording.Checkpoint, w.saving.Method, w.saving.Path, w.Bytes
		stall.Synchronous = w.saving.Synchronous
		window.Saves = append(window.Saves, stall)
		window.SaveCount++
		return
	case probe.Fetch:
		window.Stall.Record(time.Duration(w.idle))
	case probe.PageableCopy:
		window.Copies.PageableBytes += float64(w.Bytes)
		fallthrough
	case probe.Copy:
		window.Copies.Count++
		window.Copies.Bytes += float64(w.Bytes)
	}
	if w.idle >= probe.Second/1000 {
		window.Stalls = append(window.Stalls, stall)
	}
}

func (t *tracker) countWarmUp(tr *trainer, w *wait) {
	if worked := w.Start - tr.lastWait; tr.batches > 0 && tr.batches <= warmUpBatches && worked > tr.warmUp {
		t.window.Rank(tr.rank).WarmUp += (worked - tr.warmUp).Seconds()
		tr.warmUp = worked
	}
	if tr.lastWait = w.End; w.Kind == probe.Fetch {
		tr.batches++
	}
}

func (t *tracker) countBatch(p *process, l *loader, w *wait) {
	switch w.Kind {
	case probe.Start:
		t.window.Loader(l.name).Epochs++
	case probe.Fetch:
		t.window.Loader(l.name).Batches++
		t.window.Rank(p.trainer.rank).Batches++
		if p.loader == l {
			t.window.StepTime.Record(time.Duration(w.End - p.trainer.lastBatch))
		}
		p.loader, p.trainer.lastBatch = l, w.End
	}
}

func (t *tracker) start(tr *trainer, at probe.Nanos) {
	if t.counted == 0 {
		t.counted, t.latest = at, at
	}
	tr.started = true
}

// charge books a loss to its rank, its loader and its step.
func (t *tracker) charge(p *process, l *loader, step int64, amount tab, until probe.Nanos) {
	rank := t.window.Rank(p.trainer.rank)
	rank.HostWait += amount.wait
	rank.Lost.AddScaled(amount.lost, 1)
	if l != nil {
		loading := t.window.Loader(l.name)
		loading.HostWait += amount.wait
		loading.Lost.AddScaled(amount.lost, 1)
	}
	t.ledger.add(step, p, amount, until)
	t.latest = max(t.latest, until)
}

// countOpenWait counts a long wait as it goes, so that a hung job shows while it hangs.
// The wait's end corrects the figure.
func (t *tracker) countOpenWait(p *process, now probe.Nanos) {
	tr := &p.trainer
	open, ok := p.ring.Open()
	if !ok || p.worker != nil || p.died != 0 || now-open.Since < probe.Second || !tr.started && open.Step <= 0 {
		return
	}
	t.start(tr, open.Since)
	l := tr.loaders[open.Loader]
	shares := t.evident(open.Kind, l, tr.saving)
	if seen := p.looks[open.Since]; shares == nil && seen != nil {
		shares = seen.shares
	} else if shares == nil {
		shares = t.underWay(l)
	}
	if tr.advances == nil {
		tr.advances = map[probe.Nanos]tab{}
	}
	sofar := tr.advances[open.Since]
	more := tab{wait: (now - open.Since).Seconds() - sofar.wait}
	more.lost.Spread(more.wait, shares)
	sofar.add(more)
	tr.advances[open.Since] = sofar
	t.charge(p, l, open.Step, more, now)
}
