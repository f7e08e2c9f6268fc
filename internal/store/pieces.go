package store

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// eachPiece reads src in pieces of the given size and hands them to write from
// several goroutines. Pieces are page-aligned in memory, as direct I/O needs.
func eachPiece(ctx context.Context, src *io.SectionReader, size int64, workers int, opts Options,
	write func(ctx context.Context, piece []byte, offset int64) error,
) error {
	total := src.Size()
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(int64(workers), (total+size-1)/size) {
		group.Go(func() error {
			// Mapped rather than allocated, so the memory goes back the moment the Put ends.
			buffer, err := unix.Mmap(-1, 0, int(min(size, total)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
			if err != nil {
				return fmt.Errorf("allocate a write buffer: %w", err)
			}
			defer func() { _ = unix.Munmap(buffer) }()
			_ = unix.Madvise(buffer, unix.MADV_HUGEPAGE) // fewer segments in each request, where allowed
			for {
				offset := next.Add(size) - size
				if offset >= total {
					return nil
				}
				piece := buffer[:min(size, total-offset)]
				if err := opts.pace(ctx, len(piece)); err != nil {
					return err
				}
				if n, err := src.ReadAt(piece, offset); n < len(piece) {
					return fmt.Errorf("read the source at byte %d: %w", offset, err)
				}
				if err := write(ctx, piece, offset); err != nil {
					return err
				}
				opts.progress(len(piece))
			}
		})
	}
	return group.Wait()
}
