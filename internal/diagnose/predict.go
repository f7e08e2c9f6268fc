package diagnose

import (
	"math"
	"slices"

	"github.com/gpufeed/gpufeed/internal/recording"
)

// fetchCauses are those that arise while a batch is being made, and that workers can hide.
func fetchCauses() []recording.Cause {
	return []recording.Cause{
		recording.StorageRead, recording.StorageMetadata, recording.Network, recording.Preprocessing,
		recording.CPUContention, recording.MemoryPressure, recording.Other,
	}
}

// speedup predicts the gain if a cause went, or returns 0 if too little of the job is left to go by.
//
// Workers run beside the training thread. Once the rest of their work fits behind
// the job's own, all the waiting goes, not just this cause's share of it.
func (j *job) speedup(cause recording.Cause) float64 {
	lost := j.total.Lost
	saved := lost.Of(cause)
	if slices.Contains(fetchCauses(), cause) {
		waiting := lost.Of(fetchCauses()...)
		var own, left float64
		for _, l := range j.total.Loaders {
			own += l.Lost.Of(fetchCauses()...)
		}
		for name, l := range j.total.Loaders {
			if own > 0 {
				left += waiting * l.Lost.Of(fetchCauses()...) / own * j.waitLeft(name, cause)
			}
		}
		saved = waiting - left
	}
	if rest := j.wall - saved; rest > j.wall/1000 {
		return max(j.wall/rest, 1)
	}
	return 0
}

// waitLeft is the share of a loader's waiting that would remain without a cause.
func (j *job) waitLeft(name string, cause recording.Cause) float64 {
	l, workers := j.total.Loaders[name], float64(j.facts.Loaders[name].Workers)
	waiting := l.Lost.Of(fetchCauses()...)
	if waiting <= 0 {
		return 0
	}
	serial := 1 - l.Lost.Of(cause)/waiting
	if l.Work.Total() <= 0 {
		return serial
	}
	if workers == 0 { // queued GPU work hides as much of a shorter fetch as it did of the longer one
		return min(max(1-l.Work.Of(cause)/waiting, 0), serial)
	}
	rest := (l.Work.Total() - l.Work.Of(cause)) / workers
	// An epoch's first batch is waited for however many workers there are.
	firsts := float64(max(l.Epochs-int64(j.loading), 0)) * rest * workers / float64(max(l.Fetches, 1))
	return min((max(rest-j.hidden(l, rest, workers), 0)+firsts)/waiting, serial)
}

// hidden is how much of each worker's fetching would go unnoticed if it took only rest seconds.
func (j *job) hidden(l *recording.Loading, rest, workers float64) float64 {
	beside := j.useful(l) + j.total.Lost.Of(recording.HostToDevice, recording.BatchHandoff)*float64(j.loading)*j.share(l)
	// Workers also fill their queues during start-up and saves. That head start is so many batches, and shrinks with them.
	now := l.Work.Total() / workers
	ahead := max(now-beside-l.Lost.Of(fetchCauses()...), 0)
	return beside + ahead*rest/now
}

// share is a loader's part of all the batches.
func (j *job) share(l *recording.Loading) float64 { return float64(l.Batches) / max(j.batches(), 1) }

func (j *job) batches() (n float64) {
	for _, l := range j.total.Loaders {
		n += float64(l.Batches)
	}
	return n
}

// useful is the time that the ranks spent on their own work between a loader's batches, summed over ranks.
// A slow first step counts as an ordinary one, since workers can get only a few batches ahead in it.
func (j *job) useful(l *recording.Loading) float64 {
	ranks := float64(j.loading)
	own := max(j.wall-j.total.Lost.Total(), 0) * ranks
	batches, warmUp := j.batches(), 0.0
	for _, rank := range j.total.Ranks {
		warmUp += rank.WarmUp
	}
	step := own / max(batches, 1)
	if batches > ranks && own > warmUp {
		step = min(step, (own-warmUp)/(batches-ranks))
	}
	return step * float64(l.Batches)
}

// workersNeeded is how many workers the slowest rank needs to keep up, with a quarter to spare, if the given work is all they do.
func (q *inquiry) workersNeeded(work float64) int {
	l := q.loader
	perBatch := q.perBatch(work) * q.skew(l, q.settings.Workers)
	step := q.useful(l) / float64(max(l.Batches, 1))
	return int(min(math.Ceil(1.25*perBatch/max(step, 1e-6)), 1e4))
}

// skew is how many times the mean the slowest rank's fetches take. Work is recorded only as a
// sum over ranks, but each second that a rank loses beyond the mean is one more for each of its workers.
func (j *job) skew(l *recording.Loading, workers int) float64 {
	var all, worst float64
	for _, rank := range j.total.Ranks {
		lost := rank.Lost.Of(fetchCauses()...)
		all, worst = all+lost, max(worst, lost)
	}
	if all <= 0 || l.Work.Total() <= 0 {
		return 1
	}
	beyond := l.Lost.Of(fetchCauses()...) * max(worst*float64(j.loading)/all-1, 0)
	return 1 + beyond*float64(max(workers, 1))/l.Work.Total()
}
