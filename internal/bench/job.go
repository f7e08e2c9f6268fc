package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/launch"
	"github.com/gpufeed/gpufeed/internal/profile"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// Job is a real training job to measure.
type Job struct {
	Args []string
	// FLOPs is the work of one GPU on one batch, and PeakFLOPS what that GPU can
	// do in a second. Both are optional; the peak is known for some models.
	FLOPs, PeakFLOPS float64
	// Announce, if set, hears of each run before the job starts to print.
	Announce func(string)
}

// RunJob profiles a job twice: quiet, and then while the scenario's checkpoint
// writers load the storage. Options.For, if set, stops the job after that long.
// A soak instead runs it once, beside its own load. Every rank runs the command,
// and rank 0's is judged. It returns what Run does.
func RunJob(ctx context.Context, sc scenario.Scenario, o Options, job Job) (*result.Result, error) {
	if o.Group != nil && !o.Group.Leads() {
		job.Announce = nil
	}
	return run(ctx, sc, o, func(s *session) error {
		if sc.Soak != nil {
			return s.soak(ctx, sc, &job)
		}
		return s.runJob(ctx, sc, job)
	})
}

func (s *session) runJob(ctx context.Context, sc scenario.Scenario, job Job) error {
	phases, err := s.checkpointLoad(sc)
	if err == nil {
		phases, err = s.admit(ctx, phases)
	}
	if err != nil {
		return err
	}
	outcome := &result.Job{Command: launch.Describe(job.Args)}
	s.result.Job = outcome
	profile := func(into **result.JobRun, how string) func(context.Context) error {
		return func(ctx context.Context) error {
			defer s.Group.Busy()()
			running, err := job.start(how)
			if err != nil {
				return err
			}
			if s.For > 0 {
				defer time.AfterFunc(s.For, running.stop).Stop()
			}
			defer context.AfterFunc(ctx, func() {
				if cause := context.Cause(ctx); errors.As(cause, new(*cluster.RankError)) || errors.As(cause, new(cluster.Losses)) {
					running.stop() // a signal, by contrast, has reached the job too
				}
			})()
			totals, err := running.wait()
			if err == nil && ctx.Err() == nil && s.Group.Leads() {
				*into, err = s.judge(job, totals)
			}
			if ctx.Err() != nil {
				return ErrInterrupted
			}
			return err
		}
	}
	if err := s.together(ctx, profile(&outcome.Quiet, "quiet")); err != nil {
		s.begun = false
		return err
	}
	if err := s.prepare(ctx, phases[0], phases); err != nil {
		return err
	}
	if _, err := s.measure(ctx, take{Phase: phases[0], during: profile(&outcome.Loaded, "under checkpoint load")}, ""); err != nil || !s.Group.Leads() {
		return err
	}
	outcome.Retained = new(outcome.Loaded.StepsPerSecond / outcome.Quiet.StepsPerSecond)
	s.note("The quiet run came first. If the job's data fits in memory, the page cache served the second run, and it retained more than it would on a first epoch.")
	return nil
}

// checkpointLoad is a phase of the scenario's first checkpoint writers, without end.
func (s *session) checkpointLoad(sc scenario.Scenario) ([]scenario.Phase, error) {
	overrides := s.Overrides
	overrides.For = 0
	if sc.Train != nil {
		return nil, errors.New("train emulates its GPUs; to measure a real job, use `bench mixed -- CMD`")
	}
	phases, err := sc.Resolve(overrides, s.host)
	if err != nil {
		return nil, err
	}
	for _, p := range phases {
		roles := slices.DeleteFunc(p.Roles, func(r scenario.Role) bool { return r.Kind != scenario.Checkpoint })
		for i := range roles {
			if roles[i].For, roles[i].Passes = 0, 0; sc.Builtin {
				roles[i].Duty = 1 // so that even a short job meets it
			}
		}
		if len(roles) > 0 {
			return []scenario.Phase{{Name: "job-under-load", Roles: roles}}, nil
		}
	}
	return nil, fmt.Errorf("the scenario %s has no checkpoint role to load the job with; use mixed", sc.Name)
}

// runningJob is a job under the profiler.
type runningJob struct {
	// stop asks it to end, after which no exit code is a failure.
	stop func()
	wait func() (recording.Recording, error)
}

func (j Job) start(how string) (runningJob, error) {
	// Only the totals are wanted, and they are kept in memory too.
	dir, err := os.MkdirTemp("", "gpufeed-job-")
	if err != nil {
		return runningJob{}, err
	}
	if j.Announce != nil {
		j.Announce("running the job " + how)
	}
	// Standard output carries the result, so the job's goes to standard error.
	running, err := profile.Start(launch.Job{Args: j.Args, Stdout: os.Stderr, Adopt: true}, dir)
	if err != nil {
		return runningJob{}, errors.Join(err, os.RemoveAll(dir))
	}
	var stopped atomic.Bool
	return runningJob{
		stop: func() {
			stopped.Store(true)
			_ = running.Signal(syscall.SIGTERM) // it may just have ended
		},
		wait: func() (recording.Recording, error) {
			defer os.RemoveAll(dir)
			ended := running.Wait()
			if ended.Exit.Code != 0 && !stopped.Load() {
				return ended.Totals, fmt.Errorf("the job, run %s, exited with code %d", how, ended.Exit.Code)
			}
			return ended.Totals, nil
		},
	}, nil
}

// judge says how a run of the job went.
func (s *session) judge(job Job, totals recording.Recording) (*result.JobRun, error) {
	d := diagnose.Diagnose(totals)
	if d.LostRatio == nil || d.Steps < 2 {
		return nil, errors.New(strings.TrimSuffix(cmp.Or(d.Answer, "the job took no steps"), "."))
	}
	s.checkMounts(totals)

	// The profile's time runs from the arrival of the first batch to that of the last.
	run := &result.JobRun{Steps: int(d.Steps), Seconds: d.WallSeconds, LostRatio: *d.LostRatio, Verdict: d.Verdict}
	run.StepsPerSecond = float64(d.Steps-1) / d.WallSeconds
	run.FLOPS = job.FLOPs * run.StepsPerSecond
	if peak := cmp.Or(job.PeakFLOPS, peakFLOPS(d.GPU)); peak > 0 {
		run.MFU = run.FLOPS / peak
	} else if job.FLOPs > 0 {
		s.note("The peak of this GPU is not known, so there is no absolute MFU. Give it with --peak-flops.")
	}
	return run, nil
}

// checkMounts warns when the load is not on the storage that the job uses.
func (s *session) checkMounts(rec recording.Recording) {
	used := map[string]recording.Mount{}
	for _, part := range rec.Parts {
		maps.Copy(used, part.Facts.Mounts)
	}
	for _, p := range s.places {
		if _, same := used[p.Mount]; !same && len(used) > 0 {
			s.note("The load was on %s, where the job was not seen to wait. If its data is on other storage, point --dir there.", p.Mount)
		}
	}
}

// peakFLOPS is NVIDIA's figure for dense BF16, or 0 for a model not listed.
func peakFLOPS(gpu *diagnose.GPU) float64 {
	for _, known := range []struct {
		model  string
		tflops float64
	}{
		{"H100 PCIe", 756}, {"H100 NVL", 835}, {"H200 NVL", 835}, {"H100", 989}, {"H200", 989},
		{"GB200", 2500}, {"B200", 2250}, {"A100-", 312}, {"A100 ", 312},
	} {
		if gpu != nil && strings.Contains(gpu.Model, known.model) {
			return known.tflops * 1e12
		}
	}
	return 0
}
