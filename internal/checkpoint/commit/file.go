package commit

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

var (
	errAlreadyThere = errors.New("the save is already in place")
	errNewerSave    = errors.New("a newer save has that name")
	errNewerFile    = errors.New("another program wrote that name after this save was made")
)

// Deliver takes a save with a sealed image as far as it can go. A save that is left
// Waiting needs its image no longer and is finished by Resume. Of opts, the caller
// sets only Pace, Progress and Written.
func Deliver(ctx context.Context, st store.Store, s Save, image *io.SectionReader, opts store.Options) (Outcome, error) {
	opts.ID, opts.Mode = s.ID, s.Mode
	switch {
	case s.Shard != nil:
		return deliverShard(ctx, st, s, image, opts)
	case s.Folder != nil:
		return publishFolder(ctx, st, s)
	}
	dir, _ := store.Split(s.Path)
	opts.Check = func() error { return mayReplace(ctx, st, s) }
	err := opts.Check()
	if err == nil {
		err = st.Put(ctx, s.Path, image, opts)
	}
	switch {
	case errors.Is(err, errAlreadyThere):
		err = st.Sync(ctx, dir) // the earlier try may have stopped just after its rename
	case errors.Is(err, errNewerSave), errors.Is(err, errNewerFile):
		_ = st.Remove(ctx, store.Join(dir, store.TempName(s.ID)))
		// Our copy is about to go, so the one that beat it must be durable.
		return Outcome{Superseded, err.Error()}, st.Sync(ctx, dir)
	}
	if err != nil {
		return Outcome{}, err
	}
	return committed(ctx, st, s), nil
}

// Resume looks again at a save that was left Waiting.
func Resume(ctx context.Context, st store.Store, s Save, lead bool) (Outcome, error) {
	if s.Folder != nil {
		return publishFolder(ctx, st, s)
	}
	return gather(ctx, st, s, lead || s.Rank == 0)
}

// committed applies retention. The checkpoint is safe by now, so a failure is only a note.
func committed(ctx context.Context, st store.Store, s Save) Outcome {
	if err := prune(ctx, st, s); err != nil {
		return Outcome{Committed, "older checkpoints were not removed: " + err.Error()}
	}
	return Outcome{State: Committed}
}

// clockSlack is how far this host's clock may lag a server's.
const clockSlack = 5 * time.Second

// mayReplace decides between a save and what now has its name. Clocks are compared
// only when the file has changed since the job asked for the save.
func mayReplace(ctx context.Context, st store.Store, s Save) error {
	stamp, info, err := readStamp(ctx, st, s.Path)
	foreign := errors.Is(err, format.ErrNoStamp)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil && !foreign:
		return err
	case stamp.ID == s.ID:
		return errAlreadyThere
	case foreign && store.IsS3(s.Path):
		// The trainer does not ask S3 what is there, so only the server's clock can tell.
		if info.ModTime.After(time.Unix(0, s.Time).Add(clockSlack)) {
			return errNewerFile
		}
	case info.Version() == s.Replaces && (foreign || !sameWriter(stamp.ID, s)):
	case foreign:
		return errNewerFile
	case stamp.After(s.Stamp()):
		return errNewerSave
	}
	return nil
}

// sameWriter reports whether the save with this ID came from the same process, and so
// the same clock. Two of its files can have one size and, on a coarse file system, one time.
func sameWriter(id string, s Save) bool { return strings.HasPrefix(id, s.Writer+"-") }

func readStamp(ctx context.Context, st store.Store, name string) (format.Stamp, store.Info, error) {
	o, err := st.Open(ctx, name)
	if err != nil {
		return format.Stamp{}, store.Info{}, err
	}
	defer o.Close()
	stamp, err := format.ReadStamp(store.Reader(o))
	return stamp, o.Info(), err
}
