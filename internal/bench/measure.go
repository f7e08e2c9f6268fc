package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/load"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/telemetry"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
)

// measure runs a prepared phase and adds it to the result.
func (s *session) measure(ctx context.Context, p scenario.Phase, stage string) error {
	if p.Rest > 0 {
		s.Progress(stage, -1, "resting for "+p.Rest.String()+" first")
		select {
		case <-ctx.Done():
			return ErrInterrupted
		case <-time.After(p.Rest):
		}
	}
	progress := func(status load.Status) { s.Progress(stage, shareDone(p, status), describe(status)) }
	return outcome(ctx, s.record(ctx, p, progress, func() {}))
}

// measureBeside is measure for a phase that lasts as long as a piece of work.
func (s *session) measureBeside(ctx context.Context, p scenario.Phase, work func()) error {
	until, stop := context.WithCancel(ctx)
	defer stop()
	var working sync.WaitGroup
	err := s.record(until, p, nil, func() {
		working.Go(func() {
			defer stop()
			work()
		})
	})
	working.Wait()
	return outcome(ctx, err)
}

// record runs a phase with the host watched, and calls begun once it is under way.
func (s *session) record(ctx context.Context, p scenario.Phase, progress func(load.Status), begun func()) error {
	config := load.Config{Phase: p, Progress: progress, GPUs: s.devices.gpus, Files: map[scenario.FileSet]load.Files{}}
	var mounts []host.Mount
	working := map[*place]int64{}
	for _, r := range p.Roles {
		set, place := s.sets[r.Set()], s.places[r.Dir]
		if _, seen := config.Files[set.FileSet]; !seen {
			working[place] += r.Size
		}
		place.WorkingSet = max(place.WorkingSet, working[place])
		config.Files[set.FileSet], mounts = set.at, append(mounts, place.mount)
		set.cached = set.cached || !r.IsDirect()
	}
	watch := telemetry.New(host.Live, mounts)
	begun = sync.OnceFunc(begun)
	config.Sample = func() {
		watch.Sample()
		begun()
	}

	counters, holes := s.devices.counters(), s.openPeepholes(p)
	phase, err := load.Run(ctx, config)
	if errors.Is(err, load.ErrStuck) {
		holes = nil // even closing them could hang
	}
	defer holes.close()
	if p.Optional && err != nil && unsupported(phase, err) {
		s.skip(p, err)
		return nil
	}
	if len(phase.Roles) > 0 {
		watch.Annotate(&phase)
		phase.PageCache = s.pageCache(p, phase, watch, holes)
		s.devices.judge(&phase, counters)
		s.compareWithAlone(&phase)
		s.checkBounds(phase)
		s.result.Phases = append(s.result.Phases, phase)
	}
	if err != nil && !errors.Is(err, load.ErrStuck) {
		err = fmt.Errorf("phase %s: %w", p.Name, err)
	}
	return err
}

// unsupported tells a data path that does not work here from storage that failed.
func unsupported(phase result.Phase, err error) bool {
	for _, fault := range []error{unix.EIO, unix.ENOSPC, unix.EDQUOT, load.ErrStuck} {
		if errors.Is(err, fault) {
			return false
		}
	}
	return !slices.ContainsFunc(phase.Roles, func(r result.Role) bool { return r.Bytes > 0 })
}

func shareDone(p scenario.Phase, status load.Status) float64 {
	share, bytes := -1.0, 0.0
	for _, r := range p.Roles {
		if r.Passes == 0 || r.Limit > 0 || r.Kind == scenario.Metadata {
			bytes = -1
			break
		}
		bytes += float64(r.Passes) * float64(r.Size)
	}
	if bytes > 0 {
		share = float64(status.Bytes) / bytes
	}
	if p.For > 0 {
		share = max(share, float64(status.Elapsed)/float64(p.WarmUp+p.For))
	}
	return share
}

func describe(status load.Status) string {
	if status.Stalled > time.Second {
		return "a call has not returned for " + units.Seconds(status.Stalled.Seconds())
	}
	return units.Rate(status.BytesPerSecond) + ", " + units.Count(status.IOPS) + " IOPS"
}

// compareWithAlone gives each role that ran by itself in an earlier phase the
// share of that bandwidth which it kept in company.
func (s *session) compareWithAlone(phase *result.Phase) {
	for i := range phase.Roles {
		r := &phase.Roles[i]
		for _, earlier := range s.result.Phases {
			alone := earlier.Roles[0]
			same := alone.Name == r.Name && alone.Ranks == r.Ranks && alone.Block == r.Block && alone.Depth == r.Depth && alone.Engine == r.Engine
			if same && len(earlier.Roles) == 1 && len(phase.Roles) > 1 && alone.BytesPerSecond > 0 {
				r.Kept = new(r.BytesPerSecond / alone.BytesPerSecond)
				if r.InsideBursts != nil {
					r.KeptInBursts = new(r.InsideBursts.BytesPerSecond / alone.BytesPerSecond)
				}
			}
		}
	}
}

func (s *session) checkBounds(phase result.Phase) {
	for _, r := range phase.Roles {
		if r.Bound != nil && !r.Bound.Met && !s.builtin {
			s.result.FailedChecks = append(s.result.FailedChecks, fmt.Sprintf("%s in phase %s had a p99 latency of %s, against a bound of %s",
				r.Name, phase.Name, units.Seconds(r.Latency.P99), units.Seconds(r.Bound.P99)))
		}
	}
}
