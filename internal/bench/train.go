package bench

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/units"
)

// training is a Train with its length and size settled.
type training struct {
	scenario.Train
	duration time.Duration
	size     int64
	beside   []scenario.Role
}

func settleTraining(sc scenario.Scenario, o scenario.Overrides) (training, error) {
	complete, err := sc.Train.Complete()
	t := training{Train: complete, duration: cmp.Or(o.For, sc.For, scenario.DefaultDuration), size: cmp.Or(o.Size, sc.Size, scenario.DefaultSize)}
	if len(sc.Phases) > 0 {
		t.beside = sc.Phases[0].Roles
	}
	return t, err
}

func (t training) trial(gpus int, o scenario.Overrides, h scenario.Host) ([]scenario.Phase, error) {
	o.Size = 0 // the trial has sized its own files
	p := t.Phase(gpus, t.duration, t.size)
	p.Roles = append(p.Roles, t.beside...)
	return scenario.Scenario{Size: t.size, Phases: []scenario.Phase{p}}.Resolve(o, h)
}

// train runs one trial, or searches for the most GPUs that stay fed. Every rank has as many.
func (s *session) train(ctx context.Context, sc scenario.Scenario) error {
	t, err := settleTraining(sc, s.Overrides)
	if err != nil {
		return err
	}
	ranks := len(s.Group.Members)
	t.size = s.pastServerCache(t.size, ranks)
	outcome := &result.Train{
		Workload: cmp.Or(t.Preset, sc.Name), Target: t.Target,
		BytesPerSecond: t.BytesPerSecond(), StepSeconds: t.Compute.Seconds(), BatchBytes: t.SampleSize * int64(t.Batch), Readers: t.Readers,
		Scale: float64(t.Shrunk(t.duration, t.size).Compute) / float64(t.Compute),
	}
	if t.CheckpointSize > 0 {
		outcome.CheckpointBytes, outcome.CheckpointEverySeconds = t.CheckpointSize, t.CheckpointEvery.Seconds()
	}

	search := search{limit: t.MaxGPUs, target: t.Target}
	for gpus := cmp.Or(t.GPUs, 1); gpus > 0; {
		steps, err := s.trial(ctx, t, gpus)
		if troubleOf(err) == noRoom && search.fed > 0 {
			s.note("The search stopped short of %s: %v.", units.Plural(gpus*ranks, "GPU"), err)
			break
		} else if err != nil {
			return err
		}
		if outcome.GPUs == 0 || steps.Utilisation >= t.Target {
			outcome.GPUs, outcome.Utilisation = gpus*ranks, steps.Utilisation
		}
		if s.result.Train = outcome; t.GPUs > 0 {
			break
		}
		gpus = search.next(gpus, steps.Utilisation)
		outcome.GPUsFed, outcome.AtLeast = new(search.fed*ranks), search.starved != search.fed+1
	}
	return nil
}

func (s *session) trial(ctx context.Context, t training, gpus int) (*result.Steps, error) {
	phases, err := t.trial(gpus, s.Overrides, s.host)
	if err == nil {
		err = s.release(ctx, phases) // the last trial's checkpoints
	}
	if err == nil {
		phases, err = s.admit(ctx, phases)
	}
	if err == nil {
		err = s.prepare(ctx, phases[0], phases)
	}
	if err != nil {
		return nil, err
	}
	gpus *= len(s.Group.Members)
	phases[0].Name = fmt.Sprintf("gpus-%d", gpus)
	return s.measure(ctx, take{Phase: phases[0]}, "training on "+units.Plural(gpus, "emulated GPU"))
}

// search closes in on the largest number of GPUs that meets a target.
type search struct {
	limit  int
	target float64

	fed, starved int // the largest and the smallest seen; 0 is none
	stride       int
}

// next takes a trial's outcome and returns the number to try next, or 0 when done.
func (s *search) next(tried int, utilisation float64) int {
	var guess int
	if utilisation < s.target {
		// If bandwidth is the limit, this many would just meet the target.
		s.starved, s.stride, guess = tried, 0, int(float64(tried)*utilisation/s.target)
	} else if s.fed = tried; s.starved == 0 {
		guess = 4 * tried
	} else {
		s.stride = max(2*s.stride, 1)
		guess = min(tried+s.stride, (s.fed+s.starved+1)/2)
	}
	highest := s.limit
	if s.starved > 0 {
		highest = s.starved - 1
	}
	if s.fed >= highest {
		return 0
	}
	return min(max(guess, s.fed+1), highest)
}
