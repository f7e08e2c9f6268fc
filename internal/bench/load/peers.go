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

// agreeOn returns the first moment that suits every rank, which for this one is
// earliest or later. It returns never if any rank gave that, or the phase was stopped.
func (r *run) agreeOn(what string, earliest time.Duration) time.Duration {
	moment := max(earliest, r.now())
	if r.Topic != "" {
		shift := r.Group.Now() - r.now()
		moment = r.longest(what, max(earliest, r.now()+r.Group.Notice())+shift) - shift
	}
	if moment > never/2 || r.stopping.Load() {
		return never
	}
	return moment
}
