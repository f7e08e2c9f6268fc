// Package bench measures storage under the mix of I/O that training brings to
// it. It takes a scenario through its life: a scratch folder, files, phases and
// cleaning up. Packages below it hold the parts: scenario and jobfile describe
// the work, load does it, telemetry watches, result holds the figures and view shows them.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/load"
	"github.com/gpufeed/gpufeed/internal/bench/payload"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/view"
	"github.com/gpufeed/gpufeed/internal/engine"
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
	// Progress, if set, hears how far a stage is; a negative share is unknown.
	Progress func(stage string, share float64, detail string)
	// Deliver, if set, gets the result before the cleaning up, which can take
	// long enough for the user to give up on it.
	Deliver func(*result.Result)
}

// ErrInterrupted means that the context ended before the run did.
var ErrInterrupted = errors.New("interrupted")

// session is one run.
type session struct {
	Options
	result  *result.Result
	host    scenario.Host
	builtin bool
	begun   bool // whether there is anything to report

	places   map[string]*place // by the folder that the user named
	sets     map[scenario.FileSet]*fileSet
	setsMade int
	devices  devices
}

// Run measures a scenario. If it is cut short it returns what it had measured,
// along with the error. The result is nil only if nothing was started.
func Run(ctx context.Context, sc scenario.Scenario, o Options) (*result.Result, error) {
	s := newSession(sc, o)
	if sc.Train != nil {
		return s.finish(s.train(ctx, sc))
	}
	phases, err := s.resolve(sc)
	if err == nil {
		s.noteUnheeded(phases)
		err = s.runPhases(ctx, phases)
	}
	return s.finish(err)
}

func newSession(sc scenario.Scenario, o Options) *session {
	name, _ := os.Hostname()
	s := &session{
		Options: o, builtin: sc.Builtin,
		host:   scenario.Host{CPUs: runtime.NumCPU(), IOUring: true},
		places: map[string]*place{}, sets: map[scenario.FileSet]*fileSet{},
		result: &result.Result{
			Schema: result.Schema, Kind: result.Kind, Scenario: sc.Name, Gpufeed: version.String(), Started: time.Now().UTC(),
			Host:   result.Host{Name: name, Kernel: host.Live.Text("proc/sys/kernel/osrelease"), CPUs: runtime.NumCPU()},
			Phases: []result.Phase{}, Notes: slices.Clone(sc.Notes),
		},
	}
	if s.Progress == nil {
		s.Progress = func(string, float64, string) {}
	}
	if err := engine.ProbeIOUring(); err != nil {
		s.host.IOUring = false
		s.note("io_uring is not available here (%v), so pread stood in for it, with one request in flight for each worker. "+
			"Raise --workers to make up for that.", err)
	}
	return s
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
	for _, p := range phases {
		for _, r := range p.Roles {
			if r.Reads() {
				largest = max(largest, r.Size)
			}
		}
	}
	if err != nil || largest == 0 || s.pastServerCache(largest) == largest {
		return phases, err
	}
	s.Size = s.pastServerCache(largest)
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

// pastServerCache grows a size to twice the server's cache, unless the user chose it.
func (s *session) pastServerCache(size int64) int64 {
	switch {
	case size/2 >= s.ServerCache:
	case s.Size == 0:
		return 2 * min(s.ServerCache, 1<<60)
	default:
		s.note("The working set of %s is less than twice the server's cache of %s, so that cache may have served the reads. Leave out --size to outgrow it.",
			units.BinaryBytes(size), units.BinaryBytes(s.ServerCache))
	}
	return size
}

func (s *session) runPhases(ctx context.Context, phases []scenario.Phase) error {
	phases, err := s.admit(ctx, phases)
	if err != nil {
		return err
	}
	for i, p := range phases {
		if err := s.release(phases[i:]); err != nil {
			return err
		}
		if err := s.prepare(ctx, p, phases[i:]); err != nil {
			return err
		}
		if err := s.measure(ctx, p, fmt.Sprintf("[%d/%d] %s", i+1, len(phases), p.Name)); err != nil {
			return err
		}
	}
	return nil
}

// finish cleans up and completes the result.
func (s *session) finish(err error) (*result.Result, error) {
	stuck := errors.Is(err, load.ErrStuck)
	if !stuck { // workers that were left behind may still use them
		s.devices.close()
	}
	if !s.begun {
		return nil, errors.Join(err, s.closePlaces(stuck))
	}
	r := s.result
	r.Storage = s.storage()
	if wrong := new(*payload.Mismatch); errors.As(err, wrong) {
		r.FailedChecks = append(r.FailedChecks, err.Error())
	}
	if r.Complete = err == nil; !r.Complete {
		r.Error = err.Error()
	}
	r.Host.GPUs = s.devices.names
	r.Summary = view.Summary(r)
	if s.Deliver != nil {
		s.Deliver(r)
	}
	return r, errors.Join(err, s.closePlaces(stuck))
}

// outcome is the error of a stage, or ErrInterrupted if it only ended early.
func outcome(ctx context.Context, err error) error {
	switch {
	case ctx.Err() == nil:
		return err
	case errors.Is(err, load.ErrStuck):
		return fmt.Errorf("%w, and %w", ErrInterrupted, err)
	}
	return cmp.Or(err, ErrInterrupted)
}
