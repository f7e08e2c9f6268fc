package format

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Kind names a file format.
type Kind string

// The formats that hold tensors, and the index of a sharded checkpoint.
const (
	Torch       Kind = "torch"
	Safetensors Kind = "safetensors"
	Index       Kind = "index"
)

var (
	// ErrUnknown means that a file is in neither format.
	ErrUnknown = errors.New("not a torch.save zip or a safetensors file")
	// ErrDamaged marks a file whose structure is broken.
	ErrDamaged = errors.New("damaged")
)

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

// maxIndex bounds a zip directory or a safetensors header.
const maxIndex = 256 << 20

// Section is a run of bytes that has its own CRC-32.
type Section struct {
	Name         string
	Offset, Size int64
	CRC          uint32
	HasCRC       bool
	crcAt        []int64 // where the file stores the CRC
}

// Layout is the structure of one file.
type Layout struct {
	Kind     Kind
	Sections []Section
	stampAt  int64 // zero if no room is reserved
}

// Detect tells the format from the first bytes.
func Detect(r *io.SectionReader) (Kind, error) {
	head, err := readAt(r, 0, min(9, r.Size()))
	switch {
	case err != nil:
		return "", err
	case bytes.HasPrefix(head, []byte(zipLocalMagic)):
		return Torch, nil
	case len(head) == 9 && head[8] == '{' && binary.LittleEndian.Uint64(head) <= maxIndex:
		return Safetensors, nil
	}
	return "", ErrUnknown
}

// Parse reads a file's structure.
func Parse(r *io.SectionReader) (Layout, error) {
	kind, err := Detect(r)
	if err != nil {
		return Layout{}, err
	}
	if kind == Torch {
		return parseZips(r)
	}
	return parseSafetensors(r)
}

// Check reads every section that has a checksum and returns those that do not match it.
func (l Layout) Check(ctx context.Context, r *io.SectionReader) (bad []Section, err error) {
	var covered []Section
	for _, section := range l.Sections {
		if section.HasCRC {
			covered = append(covered, section)
		}
	}
	sums := make([]uint32, len(covered))
	err = checksums(ctx, r, covered, func(i int, sum uint32) error { sums[i] = sum; return nil })
	if err != nil {
		return nil, err
	}
	for i, section := range covered {
		if sums[i] != section.CRC {
			bad = append(bad, section)
		}
	}
	return bad, nil
}

// checksums tells found of each section, from several goroutines and roughly in order.
func checksums(ctx context.Context, r *io.SectionReader, sections []Section, found func(i int, sum uint32) error) error {
	var largest int64
	for _, section := range sections {
		largest = max(largest, section.Size)
	}
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), 8, len(sections)) {
		group.Go(func() error {
			buffer := make([]byte, min(largest, 1<<20))
			for i := next.Add(1) - 1; i < int64(len(sections)); i = next.Add(1) - 1 {
				var sum uint32
				for at, end := sections[i].Offset, sections[i].Offset+sections[i].Size; at < end; {
					if err := ctx.Err(); err != nil {
						return err
					}
					piece := buffer[:min(int64(len(buffer)), end-at)]
					if n, err := r.ReadAt(piece, at); n < len(piece) {
						return fmt.Errorf("read %q: %w", sections[i].Name, err)
					}
					sum = crc32.Update(sum, crc32.IEEETable, piece)
					at += int64(len(piece))
				}
				if err := found(int(i), sum); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
