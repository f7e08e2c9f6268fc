package load

import (
	"time"

	"github.com/gpufeed/gpufeed/internal/cluster"
)

// longest waits for every rank that runs the phase, and returns the largest of
// their values. If the phase stops first, it returns this rank's.
func (r *run) longest(what string, mine time.Duration) time.Duration {
	if r.Topic == "" || r.stopping.Load() {
		return mine
	}
	most, err := cluster.Max(r.running, r.Group, r.Topic+" "+what, mine)
	if err != nil {
		r.stop() // if rank 0 was lost, the group says so
		return mine
	}
	return most
}

// startTogether sleeps until a moment at which every rank is ready, and returns
// it. It returns never if any rank gave that, or the phase was stopped.
func (r *run) startTogether(what string, ready time.Duration) time.Duration {
	if r.Topic != "" {
		shift := r.Group.Now() - r.now()
		ready = r.longest(what, min(ready+shift+r.Group.Notice(), never)) - shift
	}
	if ready > never/2 || !r.sleepUntil(ready) {
		return never
	}
	return ready
}
