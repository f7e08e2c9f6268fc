package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/load"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/soak"
	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/launch"
	"github.com/gpufeed/gpufeed/internal/recording"
)

var errStillRunning = errors.New("the soak was still running when this was saved")

// soaking is a soak under way: the same phase in rounds, on the same files.
type soaking struct {
	*session
	phase          scenario.Phase
	planned, round time.Duration
	began          time.Time
	lookouts       []*soak.Lookout
	book           *soak.Book // filled on rank 0 alone
	job            chan jobEnd
	jobEnded       *jobEnd
}

type jobEnd struct {
	totals recording.Recording
	err    error
}

// checkIn is what a rank tells rank 0 between rounds.
type checkIn struct {
	Events []result.Event
	Unwell bool
}

func (s *session) soak(ctx context.Context, sc scenario.Scenario, job *Job) error {
	k := &soaking{session: s, planned: cmp.Or(s.For, sc.For, 24*time.Hour)}
	k.round = min(cmp.Or(sc.Soak.Round, min(max(k.planned/20, 3*time.Second), time.Minute)), k.planned)
	s.For, s.timeout = k.round, cmp.Or(sc.Soak.Timeout, 30*time.Second)
	s.Group.Patience = max(s.Group.Patience, s.timeout+time.Second)
	phases, err := s.resolve(sc)
	if err == nil {
		phases[0].Name = "soak"
		phases, err = s.admit(ctx, phases)
	}
	if err == nil {
		err = s.prepare(ctx, phases[0], phases)
	}
	if err != nil {
		return err
	}
	k.phase, k.began = phases[0], time.Now()
	k.book = soak.NewBook(k.began, k.planned, s.Log)
	for _, p := range s.places {
		k.lookouts = append(k.lookouts, soak.NewLookout(p.Path, p.mount))
	}
	if job != nil {
		stop, err := k.startJob(ctx, *job)
		if err != nil {
			return err
		}
		defer stop()
	}
	return k.rounds(ctx)
}

// startJob runs the job beside the rounds. Its stop ends the job and adds it to the result.
func (k *soaking) startJob(ctx context.Context, job Job) (stop func(), err error) {
	var running runningJob
	err = k.together(ctx, func(context.Context) (err error) {
		running, err = job.start("beside the soak")
		return err
	})
	if err != nil {
		if running.stop != nil {
			running.stop()
		}
		return nil, err
	}
	k.result.Job, k.job = &result.Job{Command: launch.Describe(job.Args)}, make(chan jobEnd, 1)
	go func() {
		totals, err := running.wait()
		k.job <- jobEnd{totals, err}
	}()
	return func() {
		if k.jobEnded == nil {
			running.stop()
			select {
			case end := <-k.job:
				k.jobEnded = &end
			case <-time.After(time.Minute):
				k.note("The job did not end within a minute of SIGTERM, and was left running.")
				return
			}
		}
		if k.Group.Leads() {
			if k.result.Job.Loaded, err = k.judge(job, k.jobEnded.totals); err != nil {
				k.note("The job has no figures: %v.", err)
			}
		}
	}, nil
}

func (k *soaking) rounds(ctx context.Context) error {
	for failed := false; ; {
		mine := k.inspect()
		unwell := false
		length, err := cluster.Decide(k.Group, mine, func(rank int, theirs checkIn) {
			unwell = unwell || theirs.Unwell
			for _, e := range theirs.Events {
				k.book.Log(e, k.nodeName(rank))
			}
		}, func() time.Duration { return k.nextLength(unwell || failed) })
		if k.publish(); err != nil || length == 0 {
			return err
		}

		t := take{Phase: k.phase, idle: mine.Unwell, progress: k.showProgress}
		t.For, t.Roles = length, slices.Clone(t.Roles)
		for i := range t.Roles {
			t.Roles[i].Every = min(t.Roles[i].Every, length)
		}
		started := time.Now()
		phase, err := k.record(ctx, t)
		k.book.Add(phase, err == nil && !unwell && length == k.round)
		if failed = err != nil; k.survives(err) {
			// A fault that lasts would otherwise make rounds as fast as it can fail.
			if err = k.rest(ctx, min(length, time.Second)-time.Since(started)); k.survives(err) {
				continue
			}
		}
		k.publish()
		return err
	}
}

// survives logs a fault, and reports whether the soak goes on: only an interruption ends it.
func (k *soaking) survives(err error) bool {
	if troubleOf(err) == interrupted {
		return false
	}
	if err != nil {
		k.book.Log(result.Event{Time: time.Now(), Kind: eventKind(err), Detail: err.Error()}, "")
	}
	return true
}

func (k *soaking) nodeName(rank int) string {
	if k.Group.Size == 1 {
		return ""
	}
	return k.cast.name(rank)
}

// inspect looks at this rank's mounts and its job. A rank that is unwell sits the
// next round out, so that the others can go on and stuck threads do not pile up.
func (k *soaking) inspect() (c checkIn) {
	for _, l := range k.lookouts {
		events, well := l.Look(k.timeout)
		c.Events, c.Unwell = append(c.Events, events...), c.Unwell || !well
	}
	k.stuck = k.stuck && c.Unwell || slices.ContainsFunc(k.lookouts, (*soak.Lookout).Hung)
	select {
	case end := <-k.job:
		if k.jobEnded = &end; end.err != nil {
			c.Events = append(c.Events, result.Event{Time: time.Now(), Kind: result.EventError, Detail: end.err.Error()})
		} else {
			k.note("The job ended before the soak did.")
		}
	default:
	}
	return c
}

// nextLength is 0 when time is up. Rounds are short during trouble, to see when it ends.
func (k *soaking) nextLength(troubled bool) time.Duration {
	left := k.planned - time.Since(k.began)
	switch {
	case left <= 0 && k.takes > 0:
		return 0
	case troubled:
		return min(k.round, 3*time.Second)
	}
	return min(k.round, max(left, time.Second))
}

func (k *soaking) showProgress(status load.Status) {
	k.Progress("soaking", float64(time.Since(k.began))/float64(k.planned), describe(status))
}

func eventKind(err error) result.EventKind {
	switch troubleOf(err) {
	case wrongData:
		return result.EventWrongData
	case timeout:
		return result.EventTimeout
	case rankLost:
		return result.EventRankLost
	}
	return result.EventError
}

// publish brings the result up to date, and hands it on to be saved.
func (k *soaking) publish() {
	if !k.Group.Leads() {
		return
	}
	r := k.result
	r.Soak, r.Phases, r.FailedChecks = k.book.Summary(), k.book.Phases(), nil
	if faults := view.Faults(r.Soak); faults != "" {
		r.FailedChecks = []string{"the soak logged " + faults}
	}
	for _, p := range r.Phases {
		k.checkBounds(p)
	}
	k.entrust()
	if k.conclude(errStillRunning); k.Interim != nil {
		k.Interim(r)
	}
}
