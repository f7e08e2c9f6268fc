package profile

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/sampler"
)

// judge decides, with no probe, whether one rank's training thread is waiting for data.
//
// A thread that is reading, or waiting on its workers' queue, plainly is. A thread on a lock may
// be waiting for a pool of fetchers, or for the backward pass. The place where it waits tells them
// apart: if fetchers are at work nearly every time it is seen there, it waits there for them, and then
// all its time there counts, even the moments at which no fetcher happened to be caught.
type judge struct {
	family.Rank
	root    host.Root
	sampler *sampler.Sampler
	learn   func(sampler.Sample)

	loader  family.Loader
	listed  time.Time
	workers int       // the most that it has had at once
	renewed time.Time // when its workers last changed
	sites   map[siteKey]*site
	ended   bool
	// hidden counts the looks in a row that showed nothing but the thread's state.
	hidden int
	// saturation is the recent share of looks in which a hidden worker was running or on a disk.
	saturation float64
}

type siteKey struct {
	wait  sampler.Wait
	stack uint64
}

// site is what was found, lately, while the training thread waited at one place.
type site struct {
	looks, found float64
	shares       recording.Shares
}

func (s *site) record(shares recording.Shares) {
	const memory = 0.97
	s.looks, s.found = s.looks*memory+1, s.found*memory
	if len(shares) > 0 {
		s.found++
		s.shares = remember(s.shares, shares)
	}
}

func (s *site) waitsForData() bool { return s.found >= 0.7*s.looks && s.found > 0 }

// ruling is the outcome of one look.
type ruling struct {
	seen, running bool
	// blame, in any proportion, is empty unless the thread was waiting for data.
	blame recording.Shares
}

// rule looks at the training thread. Looking into a wait costs far more, so unless
// inquire is set it goes by what was found before, if anything was.
func (j *judge) rule(inquire bool) ruling {
	look := j.sampler.Thread(j.PID, j.PID)
	if j.ended = j.ended || look.Wait == sampler.Gone; j.ended {
		return ruling{}
	}
	j.list(false)
	if look.Wait == sampler.Hidden {
		return j.ruleBlindly()
	}
	j.learn(look.Sample)
	if look.Wait != sampler.Working {
		j.hidden = 0
	}
	switch cause := look.Shares.Top().Cause; {
	case look.Wait == sampler.OnWrite:
		return ruling{seen: true, blame: blame(recording.Checkpoint, look.Mount.Point)}
	case look.Wait == sampler.Sleeping, look.Wait == sampler.OnMutex:
		return ruling{seen: true}
	case look.Wait != sampler.Working:
	case cause == recording.Network && j.workers > 0 && look.Coarse:
		look.Wait = sampler.OnPipe // its sockets are to other ranks, and which one it polls is hidden
	case cause == recording.Network && j.workers == 0, cause == recording.StorageRead, cause == recording.StorageMetadata:
		return ruling{seen: true, blame: look.Shares}
	default:
		return ruling{seen: true, running: cause != recording.Network}
	}

	key := siteKey{look.Wait, look.Site}
	if j.sites[key] == nil {
		if len(j.sites) >= 64 {
			clear(j.sites)
		}
		j.sites[key], inquire = &site{}, true
	}
	s := j.sites[key]
	if inquire && (s.looks < 8 || s.found > 0.3*s.looks || rand.N(8) == 0) { // most places are innocent, and searching them costs most
		s.record(j.inquire(look.Wait))
	}
	if !s.waitsForData() {
		return ruling{seen: true}
	}
	return ruling{seen: true, blame: s.shares}
}

// inquire returns what the fetchers are doing, if they can be the reason for a wait.
func (j *judge) inquire(wait sampler.Wait) recording.Shares {
	if wait == sampler.OnLock && slices.ContainsFunc(j.loader.Engines, j.atWork) {
		return nil
	}
	if j.workers == 0 {
		sample, _ := j.sampler.Helper(j.PID, j.PID)
		j.learn(sample)
		return sample.Shares
	}
	onQueue := wait == sampler.OnPipe || wait == sampler.OnTimedLock && j.loader.Pinner != 0
	shares, fetching, idle := j.lookAtWorkers(onQueue)
	restarting := time.Since(j.renewed) < 500*time.Millisecond
	switch {
	case onQueue && fetching+idle == 0, restarting && (onQueue || wait == sampler.OnChild):
		return blame(recording.WorkerStartup, "")
	case onQueue && fetching == 0:
		return blame(recording.BatchHandoff, "")
	case onQueue, fetching > 0 && idle == 0: // elsewhere, only workers with no slack are suspects
		return shares
	}
	return nil
}

// atWork reports whether one of the rank's threads is doing anything but wait for a task.
func (j *judge) atWork(tid int) bool {
	return !slices.Contains([]sampler.Wait{sampler.OnLock, sampler.Gone, sampler.Hidden}, j.sampler.Thread(j.PID, tid).Wait)
}

// lookAtWorkers samples a few workers. To find the one that owes a batch, it passes over idle ones.
func (j *judge) lookAtWorkers(passIdle bool) (mean recording.Shares, fetching, idle int) {
	const enough, most = 2, 32
	var sum recording.Shares
	workers, lost := j.loader.Workers, len(j.loader.Workers) == 0
	for n, i := range rand.Perm(len(workers)) {
		if fetching >= enough || n >= most || idle > 0 && !passIdle {
			break
		}
		switch look := j.sampler.Thread(workers[i], workers[i]); look.Wait {
		case sampler.Gone:
			lost = true
		case sampler.OnPipe:
			idle++
		case sampler.Hidden:
		default:
			if look.Wait != sampler.Working {
				look.Sample = j.sampler.Fetcher(workers[i], workers[i])
			}
			j.learn(look.Sample)
			sum.AddScaled(look.Shares, 1)
			fetching++
		}
	}
	j.list(lost)
	mean.AddScaled(sum, 1/float64(fetching))
	return mean, fetching, idle
}

// list finds the rank's workers again, now and then, and soon after one has ended.
func (j *judge) list(soon bool) {
	every := 15 * time.Second
	if soon {
		every = 100 * time.Millisecond
	} else if len(j.loader.Workers) == 0 {
		every = 2 * time.Second
	}
	if time.Since(j.listed) < every {
		return
	}
	j.loader, j.listed = family.LoaderOf(j.root, j.PID), time.Now()
	if j.workers = max(j.workers, len(j.loader.Workers)); soon {
		j.renewed = j.listed
	}
}

// blindAfter hidden looks in a row mean that /proc hides the job. A few mean only that
// the thread had just gone to sleep, when the kernel does not yet say where.
const blindAfter = 25

func (j *judge) blind() bool { return j.hidden >= blindAfter }

// ruleBlindly has only states to go by, as for another user's job. A sleeping worker may be idle or
// on the network, so the one case that shows is workers that never rest while their rank sleeps.
func (j *judge) ruleBlindly() ruling {
	if j.hidden++; len(j.loader.Workers) == 0 {
		return ruling{}
	}
	worker := j.loader.Workers[rand.N(len(j.loader.Workers))]
	look := j.sampler.Thread(worker, worker)
	j.list(look.Wait == sampler.Gone)
	if j.saturation *= 0.9; look.Wait == sampler.Working {
		j.saturation += 0.1
	}
	if !j.blind() || j.saturation < 0.8 {
		return ruling{}
	}
	return ruling{seen: true, blame: look.Shares}
}
