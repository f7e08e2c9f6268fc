package bench

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/scratch"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
)

// admit fits phases to the hosts before any file is written: it settles O_DIRECT,
// drops optional phases that cannot run, and checks that the rest have room.
func (s *session) admit(ctx context.Context, phases []scenario.Phase) (admitted []scenario.Phase, err error) {
	for _, p := range phases {
		for _, r := range p.Roles {
			if err := s.openPlace(ctx, r.Dir); err != nil {
				return nil, err
			}
		}
		s.settleDirect(p)
		switch err := s.together(ctx, func(ctx context.Context) error { return s.fit(ctx, s.cast.part(s.Group.Rank, p)) }); {
		case err == nil:
			admitted = append(admitted, p)
		case p.Optional && troubleOf(err) <= noRoom:
			s.skip(p, err)
		default:
			return nil, fmt.Errorf("phase %s: %w", p.Name, err)
		}
	}
	err = s.together(ctx, func(ctx context.Context) error {
		for dir, p := range s.places {
			if s.Group.Leads() {
				if err := p.CheckRoom(ctx, s.peakNeed(dir, admitted), p.mount.Type); err != nil {
					return err
				}
			}
		}
		return nil
	})
	s.begun = s.begun || err == nil
	return admitted, err
}

func (s *session) skip(p scenario.Phase, reason error) {
	s.result.Skipped = append(s.result.Skipped, result.Skipped{Name: p.Name, Reason: reason.Error()})
}

// settleDirect chooses O_DIRECT for the roles that left it open.
func (s *session) settleDirect(p scenario.Phase) {
	for i := range p.Roles {
		r, place := &p.Roles[i], s.places[p.Roles[i].Dir]
		if r.Direct == nil {
			// A block that is not whole sectors can only go through the page cache.
			aligned := r.Block%4096 == 0 && (r.Writes == 0 || r.FileSize%4096 == 0)
			if r.Direct = new(place.direct && aligned); !place.direct {
				s.note("%s does not allow O_DIRECT, so I/O went through the page cache.", place.Dir)
			}
		}
	}
}

// fit checks that this host can play its part of a phase.
func (s *session) fit(ctx context.Context, p scenario.Phase) error {
	defer s.Group.Busy()() // cuFile has a limit of its own
	var buffers float64
	var descriptors int
	for _, r := range p.Roles {
		place := s.places[r.Dir]
		if r.IsDirect() && !place.direct {
			return fmt.Errorf("%s does not allow O_DIRECT", place.Dir)
		}
		if err := s.devices.open(ctx, r, place.Path); err != nil {
			return err
		}
		buffers += float64(r.Workers) * float64(r.Depth) * float64(r.Block)
		descriptors += r.Descriptors()
	}
	buffers *= float64(s.Group.RanksHere())
	if free := freeMemory(); free > 0 && buffers > free*0.8 {
		return tooBig{fmt.Errorf("its buffers (workers x depth x block) need %s of memory, and %s is free; lower one of them",
			units.BinaryBytes(buffers), units.BinaryBytes(free))}
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) == nil && uint64(descriptors)+64 > limit.Cur {
		return tooBig{fmt.Errorf("it keeps %s open, and ulimit -n allows %s; raise that, or set open_files",
			units.Plural(descriptors, "file"), units.Count(limit.Cur))}
	}
	return nil
}

// tooBig is a phase that this host has not the memory or descriptors for.
type tooBig struct{ error }

// freeMemory is what this process can still take, or 0 if that is unknown.
func freeMemory() float64 {
	free := host.Live.Pairs("proc/meminfo")["MemAvailable"]
	if m, ok := host.Live.Cgroup(0).Memory(); ok {
		free = min(free, m.Limit-m.Used+m.Cache)
	}
	return free
}

// peakNeed is the most that the phases will add to a folder at once. A set of
// files lives from the first phase that uses it to the last.
func (s *session) peakNeed(dir string, phases []scenario.Phase) (peak scratch.Need) {
	live := map[scenario.FileSet]bool{}
	for i, p := range phases {
		for _, r := range p.Roles {
			if r.Dir == dir && s.sets[r.Set()] == nil {
				live[r.Set()] = true
			}
		}
		var now scratch.Need
		for set := range live {
			ranks := int64(len(s.cast.players(users(set, phases)...)))
			now.Bytes, now.Files = min(now.Bytes+min(set.Bytes(), 1<<61/ranks)*ranks, 1<<62), now.Files+int64(set.Files)*ranks
			peak.LargestFile = max(peak.LargestFile, set.FileSize)
			if !s.Keep && len(users(set, phases[i+1:])) == 0 {
				delete(live, set)
			}
		}
		peak.Bytes, peak.Files = max(peak.Bytes, now.Bytes), max(peak.Files, now.Files)
	}
	return peak
}
