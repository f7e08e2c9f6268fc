package drain

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
)

// leadEvery is how often a rank other than 0 offers to write the marker, in case rank 0's node is gone.
const leadEvery = 8

// start runs one step in the background, on copies of what it needs from the job.
func (d *drainer) start(ctx context.Context, j *job, next step) {
	ctx, j.interrupt = context.WithCancel(ctx)
	j.step, j.started = next, time.Now()
	j.written.Store(0)
	t := task{
		save: j.target(), stamp: j.Save.Stamp(), slot: d.spool.Path(j.Save.Slot), buffer: j.buffer,
		buffered: j.Status.State == commit.Durable, trusted: j.landedHere,
		put: store.Options{
			Pace:     d.pacer.at(j.Save.Rate),
			Progress: func(n int) { j.written.Add(int64(n)) },
		},
	}
	lead := !j.tried || j.looks%leadEvery == 0
	go func() {
		r := result{job: j}
		if next == landing {
			r.outcome.State, r.err = commit.Durable, t.land(ctx)
		} else if st, err := d.Stores(t.save.Path, t.save.S3); err != nil {
			r.err = err
		} else if next == gathering {
			r.outcome, r.err = commit.Resume(ctx, st, t.save, lead)
		} else {
			r.outcome, r.err = t.deliver(ctx, st)
		}
		d.done <- r
	}()
}

type task struct {
	save     commit.Save
	stamp    format.Stamp
	slot     string
	buffer   commit.Buffer
	buffered bool // the image is in the buffer, and the slot is no longer ours
	trusted  bool
	put      store.Options
}

func (t task) land(ctx context.Context) error {
	if err := t.buffer.Store.MakeDir(t.save.Buffer, 0o700); err != nil {
		return err
	}
	if err := spool.CheckPrivate(t.save.Buffer); err != nil {
		return err
	}
	return t.withImage(ctx, func(image *io.SectionReader) error { return t.buffer.Land(ctx, t.save, image) })
}

func (t task) deliver(ctx context.Context, st store.Store) (outcome commit.Outcome, err error) {
	err = t.withImage(ctx, func(image *io.SectionReader) (err error) {
		outcome, err = commit.Deliver(ctx, st, t.save, image, t.put)
		return err
	})
	return outcome, err
}

// withImage calls use with the save's sealed bytes.
func (t task) withImage(ctx context.Context, use func(*io.SectionReader) error) error {
	if t.save.Folder != nil {
		return use(nil)
	}
	if t.buffered {
		o, err := t.buffer.Image(ctx, t.save)
		if err != nil {
			return err
		}
		defer o.Close()
		if !t.trusted {
			if err := intact(ctx, store.Reader(o)); err != nil {
				return fmt.Errorf("the copy in %s: %w", t.buffer.Dir, err)
			}
		}
		return use(store.Reader(o))
	}
	f, err := os.OpenFile(t.slot, os.O_RDWR, 0)
	if err != nil {
		return fmt.Errorf("the staged copy: %w", err)
	}
	defer f.Close()
	if t.put.Written == "" {
		return format.WhileSealing(ctx, f, t.save.Size, t.stamp, use)
	}
	// A file that is moved into place is never read, so nothing would wait for its checksums.
	if err := format.Seal(ctx, f, t.save.Size, t.stamp); err != nil {
		return err
	}
	return use(io.NewSectionReader(f, 0, t.save.Size))
}

func intact(ctx context.Context, image *io.SectionReader) error {
	layout, err := format.Parse(image)
	if err != nil {
		return err
	}
	bad, err := layout.Check(ctx, image)
	if len(bad) > 0 {
		return fmt.Errorf("%w: %q does not match its checksum", format.ErrDamaged, bad[0].Name)
	}
	return err
}

// Once commits one save from the image in a file, with no spool: the synchronous path.
// The file is moved into place if adopt is set. Other ranks' parts are waited for.
func Once(ctx context.Context, st store.Store, s commit.Save, image string, adopt bool) (commit.Outcome, error) {
	t := task{save: s, stamp: s.Stamp(), slot: image}
	if adopt {
		t.put.Written = image
	}
	outcome, err := t.deliver(ctx, st)
	for looks := 1; err == nil && outcome.State == commit.Waiting; looks++ {
		select {
		case <-ctx.Done():
			return outcome, fmt.Errorf("gave up waiting: %s", outcome.Note)
		case <-time.After(min(time.Duration(looks)*20*time.Millisecond, time.Second)):
		}
		outcome, err = commit.Resume(ctx, st, s, looks%leadEvery == 0)
	}
	return outcome, err
}
