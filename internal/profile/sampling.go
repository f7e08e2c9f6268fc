package profile

import (
	"math/rand/v2"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/sampler"
)

// The total rate is fixed, so a job with more workers costs no more to watch.
const (
	meanInterval    = 12 * time.Millisecond
	samplesEachTick = 4
)

// target is a thread in the middle of a fetch.
type target struct {
	process *process
	since   probe.Nanos
	tid     int
}

// sample looks at fetching threads until stop closes. The intervals are random, so
// that they cannot fall into step with the job. The lock is never held across a look.
func (t *tracker) sample(job int, stop <-chan struct{}) {
	s := sampler.New(t.root)
	defer s.Close()
	lastTree := time.Now()
	for {
		select {
		case <-stop:
			return
		case <-time.After(meanInterval/2 + rand.N(meanInterval)):
		}
		targets, training := t.targets()
		for _, target := range targets {
			t.addLook(target, s.Fetcher(target.process.pid, target.tid))
		}
		if since := time.Since(lastTree); !training && since > 4*meanInterval {
			lastTree = time.Now()
			sample, busy := s.Tree(job)
			t.addThreads(sample, float64(busy)*min(since.Seconds(), 1))
		}
	}
}

// targets picks some of the threads that are fetching, and says whether training has begun.
func (t *tracker) targets() (targets []target, training bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.processes {
		open, ok := p.ring.Open()
		if !ok || p.died != 0 || p.pid == 0 {
			continue
		}
		if l := p.trainer.loaders[open.Loader]; p.worker == nil && (l == nil || l.hasWorkers) {
			continue // its workers are the ones to look at
		}
		tid := open.Thread
		if tid == 0 {
			tid = p.pid
		}
		targets = append(targets, target{p, open.Since, tid})
	}
	rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
	return targets[:min(len(targets), samplesEachTick)], t.counted != 0
}

func (t *tracker) addLook(target target, sample sampler.Sample) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := target.process
	if p.died != 0 {
		return
	}
	if open, ok := p.ring.Open(); !ok || open.Since != target.since {
		return // the fetch ended while we looked
	}
	if len(sample.Shares) == 0 {
		if _, alive := p.ring.PID(); alive && t.root.Text(host.Proc(p.pid, "comm")) == "" {
			t.facts.Gap("/proc hides some of the job's threads, so their waits count as 'other'.")
		}
		return
	}
	if p.looks[target.since] == nil {
		p.looks[target.since] = &looks{}
	}
	p.looks[target.since].shares.AddScaled(sample.Shares, 1)
	p.looks[target.since].count++
	t.mounts.learn(sample, &t.facts)
}

func (t *tracker) addThreads(sample sampler.Sample, seconds float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.window.Threads.AddScaled(sample.Shares, seconds)
	t.mounts.add(sample.Mount)
}
