package profile

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// tracker turns what the probe says and what the sampler sees into windows.
type tracker struct {
	root    host.Root
	began   probe.Nanos
	beganAt float64

	mu        sync.Mutex
	window    *recording.Window
	facts     recording.Facts
	processes []*process
	loaders   map[loaderKey]*loader
	owners    map[int]*loader // by the worker's PID in the job's namespace
	ledger    ledger
	mounts    mountSet
	gpus      map[string]bool // UUIDs
	idle      idleLog         // empty for a job that has CUDA events
	read      ioCounters      // by the job's fetchers, in this window
	// counted is where the time that windows have covered ends, and latest is where the last wait ended.
	counted, latest probe.Nanos
}

// ring is what the tracker needs of a probe.Ring.
type ring interface {
	PID() (int, bool)
	Drain() ([]probe.Event, bool)
	Open() (probe.Open, bool)
	Opens() int64
	Close()
}

// process is a trainer or a loader's worker.
type process struct {
	ring   ring
	pid    int // in our namespace
	ownPID int
	born   probe.Nanos
	died   probe.Nanos
	// looks are the samples of each span or fetch that is still to be blamed, by its start.
	looks map[probe.Nanos]*looks
	// loader is the one that it works for, or took its last batch from.
	loader *loader
	io     ioCounters

	worker  *worker
	trainer trainer
}

func newTracker(root host.Root) *tracker {
	now := recording.Seconds(time.Now())
	return &tracker{
		root: root, began: probe.Now(), beganAt: now, window: &recording.Window{Start: now},
		facts:   recording.Facts{GPUs: map[int]string{}, Loaders: map[string]recording.Loader{}},
		loaders: map[loaderKey]*loader{}, owners: map[int]*loader{}, mounts: mountSet{}, gpus: map[string]bool{},
	}
}

// at converts the probe's clock to the recording's, which a change of the time of day then cannot disturb.
func (t *tracker) at(n probe.Nanos) float64 { return t.beganAt + float64((n-t.began)/1000)/1e6 }

func (t *tracker) drain(folder *probe.Folder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if folder != nil {
		t.facts.ProbeLoaded = t.facts.ProbeLoaded || folder.Loaded()
		for _, r := range folder.NewRings() {
			t.adopt(r, probe.Now())
		}
	}
	t.advance(probe.Now())
}

func (t *tracker) adopt(r ring, now probe.Nanos) {
	pid, _ := r.PID()
	t.processes = append(t.processes, &process{ring: r, pid: pid, born: now, looks: map[probe.Nanos]*looks{}})
}

// advance reads every ring. A span is blamed one call after it is read, by when
// the worker's side of it has been read too.
func (t *tracker) advance(now probe.Nanos) {
	for _, p := range t.processes {
		if p.died != 0 {
			continue
		}
		if _, alive := p.ring.PID(); !alive {
			p.died = now
		}
		events, overrun := p.ring.Drain()
		if overrun {
			t.facts.Gap("gpufeed was stopped or fell behind, so some waits were not counted.")
		}
		for _, e := range events {
			t.apply(p, e, now)
		}
		// A worker may not live to the next window, and nothing counts until the first reading.
		// One that has died may be forgotten before then, with the fetches that were not seen.
		if p.worker != nil && (now-p.born < 2*probe.Second || p.died != 0) || !p.io.known {
			t.addIO(p)
		}
	}
	for _, p := range t.processes {
		if p.worker != nil {
			t.countWork(p)
		}
	}
	for _, p := range t.processes {
		t.settle(p, now)
	}
	t.processes = slices.DeleteFunc(t.processes, func(p *process) bool {
		over := p.died != 0 && now-p.died > probe.Second && len(p.trainer.waits) == 0
		if over {
			p.ring.Close()
		}
		return over
	})
}

func (t *tracker) apply(p *process, e probe.Event, now probe.Nanos) {
	switch e := e.(type) {
	case probe.Span:
		p.trainer.add(e, now)
	case probe.Gap:
		p.trainer.measure(e)
	case probe.Work:
		if p.worker != nil {
			p.worker.fresh = append(p.worker.fresh, e)
			p.worker.sinceRead++
		}
	case probe.News:
		t.hear(p, e)
	}
}

func (t *tracker) hear(p *process, news probe.News) {
	if news.PID != 0 {
		p.ownPID = news.PID
	}
	switch {
	case news.Worker && p.worker == nil:
		p.worker = &worker{}
	case news.Rank != nil:
		p.trainer.rank, p.trainer.ranked = *news.Rank, true
	case news.Note != "":
		t.facts.Gap(strings.ToUpper(news.Note[:1]) + news.Note[1:] + ".")
	case news.GPU != nil:
		p.trainer.gpu = news.GPU.Name
		t.gpus["GPU-"+strings.TrimPrefix(news.GPU.UUID, "GPU-")] = true
	case news.Save != nil:
		p.trainer.saving = *news.Save
	case news.Loader != nil:
		if p.trainer.loaders == nil {
			p.trainer.loaders = map[int]*loader{}
		}
		p.trainer.loaders[news.Loader.Number] = t.loader(loaderKey{news.Loader.Name, news.Loader.Number}, news.Loader.Loader)
	case news.Workers != nil:
		if len(t.owners) > 4096 { // those that never fetched, and so were never claimed
			clear(t.owners)
		}
		for _, pid := range news.Workers.PIDs {
			t.owners[pid] = p.trainer.loaders[news.Workers.Loader]
		}
	}
	if p.trainer.ranked && p.trainer.gpu != "" {
		t.facts.GPUs[p.trainer.rank] = p.trainer.gpu
	}
}

// loaderKey is the same for a loader on every rank.
type loaderKey struct {
	name   string
	number int
}

func (t *tracker) loader(key loaderKey, settings recording.Loader) *loader {
	if t.loaders[key] == nil && len(t.loaders) >= 32 {
		key = loaderKey{name: "other loaders"}
	}
	if t.loaders[key] == nil {
		name := key.name
		for n := 2; ; n++ {
			if _, taken := t.facts.Loaders[name]; !taken {
				break
			}
			name = fmt.Sprintf("%s #%d", key.name, n)
		}
		t.loaders[key] = &loader{name: name}
	}
	l := t.loaders[key]
	l.hasWorkers = settings.Workers > 0
	t.facts.Loaders[l.name] = settings
	return l
}

// closeWindow returns the window so far, with a copy of the facts, and starts the next.
func (t *tracker) closeWindow() (*recording.Window, recording.Facts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.cut(probe.Now())
}

func (t *tracker) cut(now probe.Nanos) (*recording.Window, recording.Facts) {
	for _, p := range t.processes {
		t.countOpenWait(p, now)
		p.dropStaleLooks(now)
	}
	w := t.window
	t.ledger.close(w, t.processes, now)
	if t.latest > t.counted {
		w.First, w.Last, t.counted = t.at(t.counted), t.at(t.latest), t.latest
	}
	w.End = t.at(now)
	w.Trim()
	t.window = &recording.Window{Start: w.End}
	return w, t.mounts.snapshot(t.facts)
}

// finish counts what is still held back, and returns the last window.
func (t *tracker) finish(exit int) (*recording.Window, recording.Facts) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := probe.Now()
	for _, p := range t.processes {
		p.died = now
		t.settle(p, now)
	}
	t.facts.Exit = &exit
	window, facts := t.cut(now)
	for _, p := range t.processes {
		p.ring.Close()
	}
	t.processes = nil
	return window, facts
}
