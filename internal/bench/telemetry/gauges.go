package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Gauges follows the storage's side of a benchmark. Each is read on its own
// goroutine, so one that hangs delays neither the load nor the others.
type Gauges struct {
	mu     sync.Mutex
	gauges []*gauge
}

type gauge struct {
	scenario.Gauge
	readings []reading // since the last phase ended
	failure  error     // the latest
}

type reading struct {
	at    time.Time
	value float64
}

// Follow reads the gauges until ctx ends.
func Follow(ctx context.Context, specs []scenario.Gauge) *Gauges {
	all := &Gauges{}
	for _, spec := range specs {
		g := &gauge{Gauge: spec}
		all.gauges = append(all.gauges, g)
		go all.follow(ctx, g)
	}
	return all
}

func (all *Gauges) follow(ctx context.Context, g *gauge) {
	source := source{Gauge: g.Gauge}
	for ticks := time.Tick(g.Every); ; {
		value, err := source.read(ctx)
		all.mu.Lock()
		if err != nil {
			g.failure = err
		} else if !math.IsNaN(value) {
			g.readings = append(g.readings, reading{time.Now(), value})
		}
		all.mu.Unlock()
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// Annotate adds the gauges to a phase's timeline, and to its answer to what saturated first.
func (all *Gauges) Annotate(p *result.Phase) {
	all.mu.Lock()
	defer all.mu.Unlock()
	var fullest result.Signal
	for _, g := range all.gauges {
		during := g.take(p)
		if len(during) == 0 {
			if p.UnreadGauges == nil {
				p.UnreadGauges = map[string]string{}
			}
			p.UnreadGauges[g.Name] = cmp.Or(g.failure, errNoReading).Error()
			continue
		}
		s := g.signal(p, during)
		p.Telemetry = append(p.Telemetry, s)
		if fullest.Limit == 0 || s.Peak/s.Limit > fullest.Peak/fullest.Limit {
			fullest = s
		}
		// Within one reading of a client's own limit, the storage is the likelier cause.
		if found, ok := g.saturation(p, during); ok && (!p.Saturation.Found() || found.At < p.Saturation.At || onHost(p) && found.At <= p.Saturation.At+g.Every.Seconds()) {
			p.Saturation = found
		}
	}
	if !p.Saturation.Found() && fullest.Limit > 0 {
		p.Saturation.Evidence = fmt.Sprintf("nothing that was watched reached its limit; in the storage, %s came nearest, at %s of it", fullest.Name, units.Percent(fullest.Peak/fullest.Limit))
	}
}

// onHost reports whether what has saturated so far is a client's and not a gauge.
func onHost(p *result.Phase) bool {
	return !slices.ContainsFunc(p.Telemetry, func(s result.Signal) bool { return s.Limit > 0 && s.Name == p.Saturation.Resource })
}

// take returns the readings made during a phase, and forgets all up to its end.
func (g *gauge) take(p *result.Phase) (during []reading) {
	g.readings = slices.DeleteFunc(g.readings, func(r reading) bool {
		at := r.at.Sub(p.Started).Seconds()
		if at >= 0 && at <= p.Seconds {
			during = append(during, r)
		}
		return at <= p.Seconds
	})
	return during
}

// signal gives each interval its highest reading, or else the one before if that is fresh.
func (g *gauge) signal(p *result.Phase, during []reading) result.Signal {
	s := result.Signal{Name: g.Name, Unit: "count", Limit: g.Limit, Peak: during[0].value}
	for _, r := range during {
		s.Mean, s.Peak = s.Mean+r.value/float64(len(during)), max(s.Peak, r.value)
	}
	next := 0
	for i := 1; i < len(p.Edges); i++ {
		value := math.NaN()
		end := p.Started.Add(time.Duration(p.Edges[i] * float64(time.Second)))
		for ; next < len(during) && !during[next].at.After(end); next++ {
			if !(value > during[next].value) {
				value = during[next].value
			}
		}
		if math.IsNaN(value) && next > 0 && end.Sub(during[next-1].at) < 2*g.Every {
			value = during[next-1].value
		}
		s.Values = append(s.Values, value)
	}
	return s
}

// saturation finds the first time that the gauge was full twice running: once may be a blip.
func (g *gauge) saturation(p *result.Phase, during []reading) (result.Saturation, bool) {
	for i, r := range during[:max(len(during)-1, 1)] {
		if min(r.value, during[min(i+1, len(during)-1)].value) >= full*g.Limit {
			at := r.at.Sub(p.Started).Seconds()
			return result.Saturation{Resource: g.Name, At: at, Evidence: fmt.Sprintf(
				"%s reached %s, against its limit of %s, %.1f s into the phase", g.Name, units.Digits(r.value), units.Digits(g.Limit), at)}, true
		}
	}
	return result.Saturation{}, false
}
