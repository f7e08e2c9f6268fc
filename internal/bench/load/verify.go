package load

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/payload"
	"github.com/gpufeed/gpufeed/internal/engine"
)

// ledger remembers, by file and block, the generation that a worker last wrote;
// 0 is none. It lets a lost write be told from the older data that it left.
type ledger map[int][]uint32

func (l ledger) page(file int, blocks int64) []uint32 {
	if l[file] == nil {
		l[file] = make([]uint32, blocks)
	}
	return l[file]
}

func (w *worker) verifyRead(slot int, f *flight) error {
	if err := w.engine.Get(slot, f.size); err != nil {
		return err
	}
	return w.check(w.engine.Buffer(slot)[:f.size], f.file.index, f.place)
}

func (w *worker) check(data []byte, file int, place payload.Place) error {
	if err := payload.Check(data, place); err != nil {
		return fmt.Errorf("%s: %w", w.files.Path(file), err)
	}
	w.verified.Add(int64(len(data)))
	return nil
}

// readBack checks everything in the ledger, by plain reads that are not
// counted as work, whichever engine wrote it.
func (w *worker) readBack(ctx context.Context) error {
	if len(w.ledger) == 0 {
		return nil
	}
	blocksAtOnce := max(4<<20/w.Block, 1)
	reader, err := engine.Open(engine.Pread, engine.Config{BlockSize: int(blocksAtOnce * w.Block)})
	if err != nil {
		return err
	}
	defer reader.Close()
	for index := range w.ledger {
		if err := w.readBackFile(ctx, reader, index, int(blocksAtOnce)); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) readBackFile(ctx context.Context, reader engine.Engine, index, blocksAtOnce int) (err error) {
	path := w.files.Path(index)
	var fd int
	w.waitFor(func() { fd, err = unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|w.openFlags()&unix.O_DIRECT, 0) })
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	defer unix.Close(fd)
	// It is the storage's copy that must be right, not the page cache's.
	_ = unix.Fdatasync(fd)
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
	handle, err := reader.Attach(fd)
	if err != nil {
		return err
	}
	offset, buffer := w.Offset, reader.Buffer(0)
	for generations := range slices.Chunk(w.ledger[index], blocksAtOnce) {
		if ctx.Err() != nil {
			return nil
		}
		if slices.Max(generations) > 0 {
			var done []engine.Completion
			w.waitFor(func() {
				reader.Submit(engine.Request{File: handle, Offset: offset, Length: len(buffer)})
				done, err = reader.Wait(1, time.Hour)
			})
			if err = errors.Join(err, done[0].Err); err != nil {
				return &os.PathError{Op: "read back", Path: path, Err: err}
			}
			clear(buffer[done[0].N:]) // what is missing is wrong too
			w.run.Group.Progress()
		}
		for i, generation := range generations {
			start := int64(i) * w.Block
			size := min(w.Block, w.Offset+w.FileSize-offset-start)
			if generation > 0 {
				place := payload.Place{File: w.files.id(index), Offset: offset + start, Generation: generation}
				if err := w.check(buffer[start:][:size], index, place); err != nil {
					return err
				}
			}
		}
		offset += int64(len(buffer))
	}
	return nil
}
