package bench

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/load"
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
	for _, r := range p.Roles {
		if s.sets[r.Set()] == nil {
			if err := s.create(ctx, r, users(r.Set(), toCome)); err != nil {
				return outcome(ctx, fmt.Errorf("laying out the files of %s: %w", r.Name, err))
			}
		}
	}
	for _, r := range p.Roles {
		if err := s.treatCache(ctx, r); err != nil {
			return outcome(ctx, err)
		}
	}
	return outcome(ctx, nil)
}

func (s *session) create(ctx context.Context, first scenario.Role, roles []scenario.Role) error {
	place := s.places[first.Dir]
	// The folder's name is a number, since the role's is the user's text.
	s.setsMade++
	set := &fileSet{FileSet: first.Set(), at: load.Files{Dir: filepath.Join(place.Path, strconv.Itoa(s.setsMade)), ID: rand.Uint64()}}
	s.sets[set.FileSet] = set
	if err := set.at.MakeFolders(first.Files); err != nil {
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
		return set.each(ctx, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, func(fd int) error {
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
		Progress: func(status load.Status) {
			s.Progress(stage, float64(status.Bytes)/total, units.BinaryBytes(total)+" at "+describe(status))
		},
	})
}

// each opens every file of the set and passes it to use, several at a time.
func (f *fileSet) each(ctx context.Context, flags int, use func(fd int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i := 0; i < f.Files && ctx.Err() == nil; i++ {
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

// release removes the files that no phase to come will use.
func (s *session) release(toCome []scenario.Phase) error {
	for key, set := range s.sets {
		if !s.Keep && len(users(key, toCome)) == 0 {
			s.Progress("removing files", -1, "")
			if err := scratch.Remove(set.at.Dir); err != nil {
				return err
			}
			delete(s.sets, key)
		}
	}
	return nil
}
