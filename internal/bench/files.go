package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/load"
	"github.com/gpufeed/gpufeed/internal/bench/payload"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/scratch"
	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/units"
)

// fileSet is a set of files that exists.
type fileSet struct {
	scenario.FileSet
	at     load.Files
	cached bool // some of it may be in the page cache
}

// users lists the roles of some phases that use a set.
func users(set scenario.FileSet, phases []scenario.Phase) (roles []scenario.Role) {
	for _, p := range phases {
		for _, r := range p.Roles {
			if r.Set() == set {
				roles = append(roles, r)
			}
		}
	}
	return roles
}

// prepare makes the files that a phase needs, fit for all the phases to come,
// and sees to the page cache.
func (s *session) prepare(ctx context.Context, p scenario.Phase, toCome []scenario.Phase) error {
	working := map[*place]int64{}
	for i, r := range p.Roles {
		if s.sets[r.Set()] == nil {
			if err := s.layOut(ctx, r, users(r.Set(), toCome)); err != nil {
				return err
			}
		}
		if place := s.places[r.Dir]; !slices.ContainsFunc(p.Roles[:i], func(q scenario.Role) bool { return q.Set() == r.Set() }) {
			working[place] += r.Size * int64(len(s.cast.players(r)))
			place.WorkingSet = max(place.WorkingSet, working[place])
		}
	}
	return s.together(ctx, func(ctx context.Context) error {
		for _, r := range s.cast.part(s.Group.Rank, p).Roles {
			if err := s.treatCache(ctx, r); err != nil {
				return err
			}
		}
		return nil
	})
}

// layOut gives a set of files to each rank that plays one of the roles.
func (s *session) layOut(ctx context.Context, first scenario.Role, roles []scenario.Role) error {
	s.setsMade++
	place, me := s.places[first.Dir], s.Group.Rank
	setOf := func(rank int) *fileSet {
		// The folder's name is a number, since the role's is the user's text.
		name := strconv.Itoa(s.setsMade)
		if s.Group.Size > 1 {
			name += "." + strconv.Itoa(rank)
		}
		id := payload.Mix(s.seed + uint64(s.setsMade)<<32 + uint64(rank))
		return &fileSet{FileSet: first.Set(), at: load.Files{Dir: filepath.Join(place.Path, name), ID: id}}
	}
	own := setOf(me)
	s.sets[own.FileSet] = own
	written := slices.ContainsFunc(roles, func(r scenario.Role) bool { return r.Layout == scenario.Written })
	return s.together(ctx, func(ctx context.Context) error {
		for _, rank := range s.cast.players(roles...) {
			maker, set := rank, own
			if written {
				maker = s.cast.scribe(rank)
			}
			if rank != me {
				set = setOf(rank)
			} else if maker != me {
				own.cached = !place.direct || own.FileSize%4096 != 0 // if the maker is on this host
			}
			if maker != me {
				continue
			}
			if err := s.create(ctx, set, first, roles); err != nil {
				return fmt.Errorf("laying out the files of %s: %w", first.Name, err)
			}
		}
		return nil
	})
}

func (s *session) create(ctx context.Context, set *fileSet, first scenario.Role, roles []scenario.Role) error {
	if err := set.at.MakeFolders(first.Files, s.Group.Progress); err != nil {
		return err
	}
	wants := func(layout scenario.Layout) bool {
		return slices.ContainsFunc(roles, func(r scenario.Role) bool { return r.Layout == layout })
	}
	age := s.Precondition && first.Kind != scenario.Metadata && !wants(scenario.Absent)
	switch {
	case wants(scenario.Written) || age:
		if wants(scenario.Written) && slices.ContainsFunc(roles, func(r scenario.Role) bool { return r.Recreate }) {
			return errors.New("one role reads them and another recreates them; give each its own `data`")
		}
		if _, err := s.sweep(ctx, set, "laying out "+first.Name, func(r *scenario.Role) { r.Layout, r.Allocate = scenario.Absent, true }); err != nil {
			return err
		}
	case wants(scenario.Allocated), wants(scenario.Empty):
		return s.eachFile(ctx, set, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(fd int) error {
			return load.Extend(fd, set.FileSize, wants(scenario.Allocated))
		})
	}
	if age {
		return s.precondition(ctx, set)
	}
	return nil
}

// precondition overwrites a set in order and then in scattered pieces. Flash is
// at its fastest when fresh, and this makes the drive start collecting garbage.
func (s *session) precondition(ctx context.Context, set *fileSet) error {
	place := s.places[set.Dir]
	for _, access := range []scenario.Access{scenario.Sequential, scenario.Random} {
		pass, err := s.sweep(ctx, set, "preconditioning, "+string(access), func(r *scenario.Role) {
			if r.Access = access; access == scenario.Random {
				r.Block = min(r.Block, 128<<10)
			}
		})
		if err != nil || len(pass.Roles) == 0 {
			return err
		}
		place.Preconditioning = append(place.Preconditioning, pass.Roles[0].BytesPerSecond)
	}
	if set.Bytes() < place.Capacity()/2 {
		s.note("Preconditioning covered under half of the file system in %s, which leaves flash short of its steady state. Raise --size to most of the drive.", place.Dir)
	}
	return nil
}

// sweep goes once over a whole set, unmeasured: writing, unless adjust says otherwise.
func (s *session) sweep(ctx context.Context, set *fileSet, stage string, adjust func(*scenario.Role)) (result.Phase, error) {
	const block, page = 1 << 20, 4096
	r := scenario.Role{
		Kind: scenario.IO, Name: stage, Workers: min(set.Files, 16), Engine: engine.Pread, Depth: 1,
		Direct: new(s.places[set.Dir].direct && set.FileSize%page == 0), Block: min(block, (set.FileSize+page-1)/page*page),
		Dir: set.Dir, Data: set.Name, Files: set.Files, FileSize: set.FileSize, Layout: scenario.Written,
		Sharing: scenario.Private, Access: scenario.Sequential, OpenFiles: 1, Passes: 1,
		Writes: 1, Refill: true, Fsync: scenario.OnClose,
	}
	if s.host.IOUring && set.FileSize > 4*block {
		r.Engine, r.Depth = engine.IOUring, max(32/r.Workers, 4)
	}
	adjust(&r)
	set.cached = set.cached || !r.IsDirect()
	total := float64(r.Files) * float64(r.FileSize)
	return load.Run(ctx, load.Config{
		Phase: scenario.Phase{Roles: []scenario.Role{r}},
		Files: map[scenario.FileSet]load.Files{set.FileSet: set.at},
		Group: s.Group, Timeout: s.timeout,
		Progress: func(status load.Status) {
			s.Progress(stage, float64(status.Bytes)/total, units.BinaryBytes(total)+" at "+describe(status))
		},
	})
}

// eachFile opens every file of a set and passes it to use, several at a time.
func (s *session) eachFile(ctx context.Context, f *fileSet, flags int, use func(fd int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := 0; i < f.Files && ctx.Err() == nil; i++ {
		s.Group.Progress()
		group.Go(func() error { return withFile(f.at.Path(i), flags, use) })
	}
	return group.Wait()
}

func withFile(path string, flags int, use func(fd int) error) error {
	fd, err := unix.Open(path, flags|unix.O_CLOEXEC, 0o600)
	if err == nil {
		err = errors.Join(use(fd), unix.Close(fd))
	}
	if err != nil {
		return &os.PathError{Op: "prepare", Path: path, Err: err}
	}
	return nil
}

// release has each rank remove those of its files that no phase to come will use.
func (s *session) release(ctx context.Context, toCome []scenario.Phase) error {
	var unused []string
	for key, set := range s.sets {
		if !s.Keep && len(users(key, toCome)) == 0 {
			unused = append(unused, set.at.Dir)
			delete(s.sets, key)
		}
	}
	if s.stuck {
		unused = nil
	}
	return s.together(ctx, func(context.Context) error {
		for _, dir := range unused {
			s.Progress("removing files", -1, "")
			if err := scratch.Remove(dir, s.Group.Progress); err != nil {
				return err
			}
		}
		return nil
	})
}
