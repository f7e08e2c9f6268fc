package profile

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/sampler"
)

// Observer estimates, from outside, what a job that has no probe loses. Only Run reads
// from the job, so the other methods return at once however stuck the job is.
type Observer struct {
	root host.Root

	mu      sync.Mutex
	job     family.Job
	every   time.Duration
	window  *recording.Window
	facts   recording.Facts
	mounts  mountSet
	all     tally
	ranks   map[int]*tally
	gpus    map[int]int // each rank's GPU, where no other job shares it
	blind   bool
	watched time.Time
}

// tally counts the looks of one window.
type tally struct {
	looks, running float64
	waits          recording.Shares
}

// NewObserver returns an observer that has no job yet.
func NewObserver(root host.Root) *Observer {
	return &Observer{
		root: root, window: &recording.Window{Start: recording.Seconds(time.Now())}, watched: time.Now(),
		facts:  recording.Facts{Estimated: true, GPUs: map[int]string{}, Loaders: map[string]recording.Loader{}},
		mounts: mountSet{}, ranks: map[int]*tally{}, gpus: map[int]int{},
	}
}

// Follow says which processes the job has now, and how often to look at its threads: never, for 0.
func (o *Observer) Follow(job family.Job, every time.Duration) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.job, o.every = job, every
}

// Run samples the job until ctx ends, reading its counters once a period. It can hang with the job.
func (o *Observer) Run(ctx context.Context, period time.Duration) {
	s := sampler.New(o.root)
	defer s.Close()
	meter := jobMeter{counters: &counters{root: o.root, last: map[string]float64{}, at: time.Now()}}
	defer meter.keepOpen(nil)
	var judges []*judge
	for timer := time.NewTimer(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		o.mu.Lock()
		job, every := o.job, o.every
		o.watched = time.Now()
		o.mu.Unlock()
		if !meter.begun || time.Since(meter.at) >= period {
			o.addCounters(&meter, job)
		}
		if every == 0 {
			timer.Reset(period)
			continue
		}
		judges = o.appoint(judges, job.Ranks, s)
		o.look(judges)
		timer.Reset(every/2 + rand.N(every)) // at random, so as not to fall into step with the job
	}
}

// appoint returns a judge for each rank, keeping those that there are.
func (o *Observer) appoint(old []*judge, ranks []family.Rank, s *sampler.Sampler) []*judge {
	judges := make([]*judge, len(ranks))
	for i, rank := range ranks {
		if at := slices.IndexFunc(old, func(j *judge) bool { return j.Rank == rank }); at >= 0 {
			judges[i] = old[at]
		} else {
			judges[i] = &judge{Rank: rank, root: o.root, sampler: s, learn: o.learn, sites: map[siteKey]*site{}}
		}
	}
	rand.Shuffle(len(judges), func(a, b int) { judges[a], judges[b] = judges[b], judges[a] })
	return judges
}

func (o *Observer) learn(sample sampler.Sample) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.mounts.learn(sample, &o.facts)
}

// look rules on every rank at one moment. Ranks move in step, so the job waits whenever any of them does.
func (o *Observer) look(judges []*judge) {
	rulings, inquire := make([]ruling, len(judges)), true
	for i, j := range judges {
		rulings[i] = j.rule(inquire)
		inquire = inquire && rulings[i].blame == nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	var job ruling
	o.blind = false
	for i, j := range judges {
		if j.workers > 0 {
			o.facts.Loaders["DataLoader"] = recording.Loader{Torch: true, Workers: j.workers, PinMemory: j.loader.Pinner != 0}
		}
		if j.blind() {
			o.blind = true
			o.facts.Gap("/proc shows only whether the job's threads run or sleep, as it does for another user's job. So only workers that never rest are noticed, and the loss is an upper bound. Run gpufeed as the job's user or as root.")
		}
		if r := rulings[i]; r.seen {
			if o.ranks[j.Number] == nil {
				o.ranks[j.Number] = &tally{}
			}
			o.ranks[j.Number].add(r)
			job.seen, job.running = true, job.running || r.running
			if r.blame != nil {
				job.blame.Spread(1, r.blame)
			}
		}
	}
	if job.seen {
		o.all.add(job)
	}
}

func (t *tally) add(r ruling) {
	if t.looks++; r.blame != nil {
		t.waits.Spread(1, r.blame)
	} else if r.running {
		t.running++
	}
}

// AddGPUs takes the readings of the host's GPUs, and keeps the job's.
func (o *Observer) AddGPUs(readings []GPUReading) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range readings {
		foreign := slices.ContainsFunc(r.PIDs, func(pid int) bool { return !slices.Contains(o.job.PIDs, pid) })
		used := false
		for _, rank := range o.job.Ranks {
			if !slices.Contains(r.PIDs, rank.PID) {
				continue
			}
			// A rank often has a spare context on the first GPU, so a later one wins.
			used, o.facts.GPUs[rank.Number], o.gpus[rank.Number] = true, r.Name, r.Index
			if foreign {
				delete(o.gpus, rank.Number)
				o.facts.SharedGPU = true
				o.facts.Gap("Another job shares a GPU, whose counters then cannot show how much of the waiting is hidden. The loss is an upper bound.")
			}
		}
		if used {
			o.window.Metrics.Merge(r.Metrics)
		}
	}
}

// Gap records something that could not be measured.
func (o *Observer) Gap(message string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.facts.Gap(message)
}

// Mounts lists those that the job was seen to use.
func (o *Observer) Mounts() []host.Mount {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.mounts.list()
}

// Watched is when Run last came round.
func (o *Observer) Watched() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.watched
}

// Cut returns the window so far, with a copy of the facts, and starts the next.
// A window in which nothing could be seen has no First and Last, and so counts for nothing.
func (o *Observer) Cut() (*recording.Window, recording.Facts) {
	o.mu.Lock()
	defer o.mu.Unlock()
	w := o.window
	w.End = max(recording.Seconds(time.Now()), w.Start)
	for name := range o.facts.Loaders {
		w.Loader(name)
	}
	idle := 0.0
	for number, t := range o.ranks {
		own := 1.0
		if index, known := o.gpus[number]; known {
			own = idleShare(w.Metrics, index)
		}
		rank := w.Rank(number)
		rank.HostWait, rank.Lost = t.estimate(w.End-w.Start, own)
		if idle = max(idle, own); own < 1 {
			rank.OnGPU = rank.HostWait
		}
	}
	// Blind looks see a running thread but not a sleeping one, so alone they prove nothing.
	if o.all.looks > 0 && (!o.blind || o.all.waits != nil || o.all.running > 0.95*o.all.looks && idle < 0.05) {
		w.First, w.Last = w.Start, w.End
		w.HostWait, w.Lost = o.all.estimate(w.End-w.Start, idle)
		w.Metrics.Add(recording.JobRunning, "", o.all.running/o.all.looks, w.End-w.Start)
	}
	o.window, o.all = &recording.Window{Start: w.End}, tally{}
	clear(o.ranks)
	maps.DeleteFunc(o.facts.GPUs, func(number int, _ string) bool {
		return len(o.job.Ranks) > 0 && !slices.ContainsFunc(o.job.Ranks, func(r family.Rank) bool { return r.Number == number })
	})
	return w, o.mounts.snapshot(o.facts)
}

// estimate turns looks into seconds. Queued GPU work hides a wait, so no more is lost than the GPU was idle.
func (t *tally) estimate(seconds, idle float64) (waited float64, lost recording.Shares) {
	share := t.waits.Total() / t.looks
	lost.Spread(min(share, idle)*seconds, t.waits)
	return share * seconds, lost
}
