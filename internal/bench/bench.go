// Package bench measures storage under the mix of I/O that training brings to
// it. It takes a scenario through its life: a scratch folder, files, phases and
// cleaning up. Packages below it hold the parts: scenario and jobfile describe
// the work, load does it, telemetry watches, result holds the figures, merge and
// soak add them up over ranks and over time, and view shows them.
package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/telemetry"
	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
	"github.com/gpufeed/gpufeed/internal/version"
)

// Options are the user's choices besides the scenario.
type Options struct {
	scenario.Overrides
	// ServerCache is the size of caches beyond this node, which the working set must outgrow.
	ServerCache int64
	// Precondition overwrites the working set before measuring, to age flash.
	Precondition bool
	// StripeCount and StripeSize set the layout on Lustre.
	StripeCount int
	StripeSize  int64
	// Keep leaves the files behind.
	Keep bool
	// Group, if set, is the ranks that run the benchmark together. Sizes, rates,
	// workers and GPUs are then each rank's, and the result is complete only on
	// the rank that speaks for the group.
	Group *cluster.Group
	// Progress, if set, hears how far a stage is; a negative share is unknown.
	Progress func(stage string, share float64, detail string)
	// Deliver, if set, gets the result before the cleaning up, which can take
	// long enough for the user to give up on it.
	Deliver func(*result.Result)
	// Interim, if set, gets a soak's result after each round, and Log each event.
	// Neither may keep the result or wait for storage.
	Interim func(*result.Result)
	Log     func(result.Event)
}

// ErrInterrupted means that the context ended before the run did.
var ErrInterrupted = errors.New("interrupted")

// session is one rank's side of a run.
type session struct {
	Options
	result  *result.Result
	host    scenario.Host
	cast    cast
	seed    uint64
	timeout time.Duration // of a wait for I/O; 0 is none
	gauges  *telemetry.Gauges
	builtin bool
	begun   bool // whether there is anything to report
	stuck   bool // whether work has been left behind in calls that did not return

	places          map[string]*place // by the folder that the user named
	sets            map[scenario.FileSet]*fileSet
	setsMade, takes int
	devices         devices
}

// Run measures a scenario. If it is cut short it returns what it had measured,
// along with the error. The result is nil only if nothing was started.
func Run(ctx context.Context, sc scenario.Scenario, o Options) (*result.Result, error) {
	return run(ctx, sc, o, func(s *session) error {
		switch {
		case sc.Train != nil:
			return s.train(ctx, sc)
		case sc.Soak != nil:
			return s.soak(ctx, sc, nil)
		}
		phases, err := s.resolve(sc)
		if err != nil {
			return err
		}
		s.noteUnheeded(phases)
		return s.runPhases(ctx, phases)
	})
}

// RunDuring keeps up the load of a scenario's first phase for as long as work
// takes on any rank. It returns what Run does.
func RunDuring(ctx context.Context, sc scenario.Scenario, o Options, work func(context.Context) error) (*result.Result, error) {
	return run(ctx, sc, o, func(s *session) error {
		phases, err := s.resolve(sc)
		if err == nil {
			phases, err = s.admit(ctx, phases[:1])
		}
		if err == nil {
			phases[0].For = 0
			err = s.prepare(ctx, phases[0], phases)
		}
		if err == nil {
			_, err = s.measure(ctx, take{Phase: phases[0], during: work}, "")
		}
		return err
	})
}

func run(ctx context.Context, sc scenario.Scenario, o Options, work func(*session) error) (*result.Result, error) {
	s := newSession(sc, o)
	if len(sc.Telemetry) > 0 && s.Group.Leads() {
		following, stop := context.WithCancel(ctx)
		defer stop()
		s.gauges = telemetry.Follow(following, sc.Telemetry)
	}
	err := s.agree(sc)
	if err == nil {
		err = work(s)
	}
	return s.finish(err)
}

func newSession(sc scenario.Scenario, o Options) *session {
	if o.Group == nil {
		o.Group = cluster.Alone()
	}
	if o.Progress == nil || !o.Group.Leads() {
		o.Progress = func(string, float64, string) {}
	}
	if !o.Group.Leads() {
		o.Log = nil
	}
	return &session{
		Options: o, builtin: sc.Builtin, cast: newCast(o.Group), timeout: o.Group.Patience,
		places: map[string]*place{}, sets: map[scenario.FileSet]*fileSet{},
		result: &result.Result{
			Schema: result.Schema, Kind: result.Kind, Scenario: sc.Name, Gpufeed: version.String(), Started: time.Now().UTC(),
			Host:   result.Host{Name: o.Group.Host(0), Kernel: host.Live.Text("proc/sys/kernel/osrelease"), CPUs: runtime.NumCPU()},
			Phases: []result.Phase{}, Notes: slices.Clone(sc.Notes),
		},
	}
}

func (s *session) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(s.result.Notes, note) {
		s.result.Notes = append(s.result.Notes, note)
	}
}

// resolve settles the phases, with a working set that outgrows the server's cache.
func (s *session) resolve(sc scenario.Scenario) ([]scenario.Phase, error) {
	phases, err := sc.Resolve(s.Overrides, s.host)
	var largest int64
	var readers int
	for _, p := range phases {
		for _, r := range p.Roles {
			if r.Reads() && r.Size > largest {
				largest, readers = r.Size, len(s.cast.players(r))
			}
		}
	}
	if err != nil || largest == 0 || s.pastServerCache(largest, readers) == largest {
		return phases, err
	}
	s.Size = s.pastServerCache(largest, readers)
	return sc.Resolve(s.Overrides, s.host)
}

// noteUnheeded owns up to flags that a role of the user's own has overruled.
func (s *session) noteUnheeded(phases []scenario.Phase) {
	for _, p := range phases {
		for _, r := range p.Roles {
			engineKept := s.Engine != "" && s.Engine != r.Engine && s.host.IOUring
			modeKept := s.Direct != nil && *s.Direct != r.IsDirect()
			if (engineKept || modeKept) && r.Kind != scenario.Metadata && !s.builtin {
				s.note("Role %s kept its own engine or I/O mode: the flags apply only where the scenario is silent.", r.Name)
			}
		}
	}
}

// pastServerCache grows each reading rank's size until together they have twice
// the server's cache, unless the user chose it.
func (s *session) pastServerCache(size int64, readers int) int64 {
	switch each := min(s.ServerCache, 1<<60) / int64(readers); {
	case size/2 >= each:
	case s.Size == 0:
		return 2 * each
	default:
		s.note("The working set of %s is less than twice the server's cache of %s, so that cache may have served the reads. Leave out --size to outgrow it.",
			units.BinaryBytes(size*int64(readers)), units.BinaryBytes(s.ServerCache))
	}
	return size
}

func (s *session) runPhases(ctx context.Context, phases []scenario.Phase) error {
	phases, err := s.admit(ctx, phases)
	if err != nil {
		return err
	}
	for i, p := range phases {
		if err := s.release(ctx, phases[i:]); err != nil {
			return err
		}
		if err := s.prepare(ctx, p, phases[i:]); err != nil {
			return err
		}
		if _, err := s.measure(ctx, take{Phase: p}, fmt.Sprintf("[%d/%d] %s", i+1, len(phases), p.Name)); err != nil {
			return err
		}
	}
	return nil
}

// entrust leaves the result so far with the rank that reports if rank 0 is lost.
func (s *session) entrust() {
	s.result.Storage = s.storage()
	s.Group.Entrust(result.Kind, s.result)
}

// finish completes the result, delivers it and cleans up.
func (s *session) finish(err error) (*result.Result, error) {
	if !s.stuck { // workers that were left behind may still use them
		s.devices.close()
	}
	s.poolNotes()
	if lost := s.Group.Losses(); len(lost) > 0 && !errors.As(err, new(cluster.Losses)) {
		err = errors.Join(lost, err)
	}
	if !s.begun {
		return nil, errors.Join(err, s.cleanUp())
	}
	r := s.result
	if s.Group.Leads() || !s.Group.Entrusted(result.Kind, r) {
		r.Storage, r.Host.GPUs = s.storage(), s.devices.names
	}
	if troubleOf(err) == wrongData {
		r.FailedChecks = append(r.FailedChecks, err.Error())
	}
	s.conclude(err)
	if s.Deliver != nil && s.Group.Speaks() {
		s.Deliver(r)
	}
	return r, errors.Join(err, s.cleanUp())
}

// conclude words the result as it stands.
func (s *session) conclude(err error) {
	r := s.result
	if r.Complete, r.Error = err == nil, ""; !r.Complete {
		r.Error = strings.ReplaceAll(err.Error(), "\n", "; ")
	}
	r.Cluster = result.Describe(s.Group)
	r.Summary = view.Summary(r)
}
