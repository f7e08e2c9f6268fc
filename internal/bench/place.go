package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/scratch"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
)

// ErrNoDir means that neither the user nor the scenario said where to measure.
var ErrNoDir = errors.New("say which storage to measure: --dir FOLDER")

// place is a scratch folder and what is known about the storage under it.
type place struct {
	*scratch.Folder
	result.Storage
	mount  host.Mount
	direct bool
}

func (s *session) openPlace(ctx context.Context, dir string) (*place, error) {
	if p := s.places[dir]; p != nil {
		return p, nil
	}
	if dir == "" {
		return nil, ErrNoDir
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	folder, err := scratch.New(absolute)
	if err != nil {
		return nil, err
	}
	p := &place{Folder: folder}
	s.places[dir] = p
	for _, path := range folder.Cleared {
		s.note("Removed %s, which an earlier run left when it was killed.", path)
	}
	if resolved, err := filepath.EvalSymlinks(absolute); err == nil {
		mounts, _ := host.Live.Mounts(0)
		p.mount, _ = mounts.Containing(resolved)
	}
	p.Storage = result.Storage{Dir: absolute, Mount: p.mount.Point, FileSystem: p.mount.Type, ServerCache: s.ServerCache}
	if p.mount.Type == "zfs" {
		s.note("ZFS caches in its own ARC, which gpufeed can neither empty nor see. Give its size as --server-cache.")
	}
	if err := s.stripe(ctx, p); err != nil {
		return nil, err
	}
	p.direct = folder.AllowsDirect()
	return p, nil
}

func (s *session) stripe(ctx context.Context, p *place) (err error) {
	lustre := p.mount.Type == "lustre"
	if s.StripeCount != 0 || s.StripeSize != 0 {
		if !lustre {
			return fmt.Errorf("stripes can be set only on Lustre, and %s is on %s; leave out --stripe-count and --stripe-size", p.Dir, p.mount.Type)
		}
		if err := p.SetStripe(ctx, s.StripeCount, s.StripeSize); err != nil {
			return fmt.Errorf("set the stripe layout: %w", err)
		}
	}
	if lustre {
		if p.Storage.Stripe, err = p.Folder.Stripe(ctx); err != nil {
			s.note("The stripe layout could not be read: %v.", err)
		}
	}
	return nil
}

// admit fits phases to this host before any file is written: it settles O_DIRECT,
// drops optional phases that cannot run, and checks that the rest have room.
func (s *session) admit(ctx context.Context, phases []scenario.Phase) (admitted []scenario.Phase, err error) {
	for _, p := range phases {
		for _, r := range p.Roles {
			if _, err := s.openPlace(ctx, r.Dir); err != nil {
				return nil, err
			}
		}
		switch err := s.fit(ctx, p); {
		case err == nil:
			admitted = append(admitted, p)
		case p.Optional && ctx.Err() == nil:
			s.skip(p, err)
		default:
			return nil, fmt.Errorf("phase %s: %w", p.Name, err)
		}
	}
	for dir, p := range s.places {
		need := s.peakNeed(dir, admitted)
		if err := p.CheckRoom(ctx, need, p.mount.Type); err != nil {
			return nil, err
		}
	}
	s.begun = true
	return admitted, nil
}

func (s *session) skip(p scenario.Phase, reason error) {
	s.result.Skipped = append(s.result.Skipped, result.Skipped{Name: p.Name, Reason: reason.Error()})
}

// fit settles what in a phase's roles depends on the host.
func (s *session) fit(ctx context.Context, p scenario.Phase) error {
	var buffers float64
	var descriptors int
	for i := range p.Roles {
		r, place := &p.Roles[i], s.places[p.Roles[i].Dir]
		if r.Direct == nil {
			// A block that is not whole sectors can only go through the page cache.
			aligned := r.Block%4096 == 0 && (r.Writes == 0 || r.FileSize%4096 == 0)
			if r.Direct = new(place.direct && aligned); !place.direct {
				s.note("%s does not allow O_DIRECT, so I/O went through the page cache.", place.Dir)
			}
		}
		if r.IsDirect() && !place.direct {
			return fmt.Errorf("%s does not allow O_DIRECT", place.Dir)
		}
		if err := s.devices.open(ctx, *r, place.Path); err != nil {
			return err
		}
		buffers += float64(r.Workers) * float64(r.Depth) * float64(r.Block)
		descriptors += r.Descriptors()
	}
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
			now.Bytes, now.Files = min(now.Bytes+set.Bytes(), 1<<62), now.Files+int64(set.Files)
			peak.LargestFile = max(peak.LargestFile, set.FileSize)
			if !s.Keep && len(users(set, phases[i+1:])) == 0 {
				delete(live, set)
			}
		}
		peak.Bytes, peak.Files = max(peak.Bytes, now.Bytes), max(peak.Files, now.Files)
	}
	return peak
}

func (s *session) storage() (all []result.Storage) {
	for _, dir := range slices.Sorted(maps.Keys(s.places)) {
		p := s.places[dir]
		if s.Keep {
			p.Kept = p.Path
		}
		all = append(all, p.Storage)
	}
	return all
}

// closePlaces removes the scratch folders. On storage that has stopped answering
// it gives up soon, and leaves them to a later run.
func (s *session) closePlaces(stuck bool) error {
	keep := s.Keep && s.begun
	done := make(chan error, 1)
	go func() {
		var err error
		for _, p := range s.places {
			if keep {
				err = errors.Join(err, p.Keep())
			} else {
				err = errors.Join(err, p.Close())
			}
		}
		done <- err
	}()
	var giveUp <-chan time.Time
	if stuck {
		giveUp = time.After(5 * time.Second)
	}
	select {
	case err := <-done:
		return err
	case <-giveUp:
		return errors.New("the scratch folder could not be removed; the next run there will clear it")
	}
}
