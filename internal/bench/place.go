package bench

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scratch"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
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

// openPlace has rank 0 make a scratch folder in dir, and the others join it.
func (s *session) openPlace(ctx context.Context, dir string) error {
	if s.places[dir] != nil {
		return nil
	}
	if dir == "" {
		return ErrNoDir
	}
	p := &place{}
	s.places[dir] = p
	var name string
	err := s.together(ctx, func(ctx context.Context) (err error) {
		if err = s.locate(p, dir); err != nil || !s.Group.Leads() {
			return err
		}
		defer s.Group.Busy()() // there may be much to clear
		if p.Folder, err = scratch.New(p.Dir); err != nil {
			return err
		}
		for _, path := range p.Cleared {
			s.note("Removed %s, which an earlier run left when it was killed.", path)
		}
		name = filepath.Base(p.Path)
		return s.stripe(ctx, p)
	})
	if err == nil {
		name, err = cluster.Broadcast(s.Group, name)
	}
	if err != nil {
		return err
	}
	refusals := 0
	err = s.together(ctx, func(context.Context) (err error) {
		if !s.Group.Leads() {
			p.Folder, err = scratch.Join(p.Dir, name)
		}
		if err == nil && !p.AllowsDirect() {
			refusals = 1
		}
		return err
	})
	if err == nil {
		refusals, err = cluster.Max(context.Background(), s.Group, "direct", refusals)
	}
	p.direct = refusals == 0
	return err
}

func (s *session) locate(p *place, dir string) error {
	absolute, err := filepath.Abs(dir)
	if resolved, err := filepath.EvalSymlinks(absolute); err == nil {
		mounts, _ := host.Live.Mounts(0)
		p.mount, _ = mounts.Containing(resolved)
	}
	p.Storage = result.Storage{Dir: absolute, Mount: p.mount.Point, FileSystem: p.mount.Type, InMemory: p.mount.InMemory(), ServerCache: s.ServerCache}
	if p.mount.Type == "zfs" {
		s.note("ZFS caches in its own ARC, which gpufeed can neither empty nor see. Give its size as --server-cache.")
	}
	return err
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

func (s *session) storage() (all []result.Storage) {
	for _, dir := range slices.Sorted(maps.Keys(s.places)) {
		p := s.places[dir]
		if s.Keep && p.Folder != nil {
			p.Kept = p.Path
		}
		all = append(all, p.Storage)
	}
	return all
}

// cleanUp has each rank remove its own files, and then one remove the scratch
// folders. On storage that has stopped answering it gives up soon, and leaves
// them to a later run.
func (s *session) cleanUp() error {
	// Whatever this fails to remove is tried again below.
	_ = s.release(context.Background(), nil)
	last, keep := s.Group.Speaks(), s.Keep && s.begun
	done := make(chan error, 1)
	go func() {
		var err error
		for _, p := range s.places {
			switch {
			case p.Folder == nil:
			case !last:
				err = errors.Join(err, p.Leave())
			case keep:
				err = errors.Join(err, p.Keep())
			default:
				err = errors.Join(err, p.Close())
			}
		}
		done <- err
	}()
	var giveUp <-chan time.Time
	if s.stuck {
		giveUp = time.After(5 * time.Second)
	}
	select {
	case err := <-done:
		return err
	case <-giveUp:
		return errors.New("the scratch folder could not be removed; the next run there will clear it")
	}
}
