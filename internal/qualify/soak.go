package qualify

import (
	"context"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/units"
)

// fullSoak is the length below which a soak is called a short form.
const fullSoak = 24 * time.Hour

func (r *run) soak(ctx context.Context, l *Line) {
	p := r.policy.Soak
	sc, o := r.scenario("soak"), r.benchOptions(p.For)
	sc.Soak.Timeout = p.Timeout
	o.Interim = func(sofar *result.Result) {
		l.Results = []*result.Result{sofar}
		r.publish()
		l.Results = nil
	}
	measured, err := bench.Run(ctx, sc, o)
	if measured != nil && measured.Soak != nil && view.Faults(measured.Soak) != "" { // however it ended
		l.Results = append(l.Results, measured)
		l.check("faults", Fail, "%s in %s", view.Faults(measured.Soak), units.Seconds(measured.Soak.Seconds))
		return
	}
	if !r.usable(l, measured, err) || !fromStorage(l, measured) {
		return
	}
	s, form := measured.Soak, ""
	if p.For < fullSoak {
		form = ", a short form of the 24 h soak"
	}
	l.check("faults", Pass, "no error, timeout or unmount in %s%s; %s verified", units.Seconds(s.Seconds), form, units.Bytes(view.Verified(measured)))
	if pauses, drifts := s.Counts[result.EventPause], s.Counts[result.EventDrift]; pauses+drifts > 0 {
		l.note("The log has %s and %s, which fail no soak.", units.Plural(pauses, "pause"), units.Plural(drifts, "drift"))
	}
}
