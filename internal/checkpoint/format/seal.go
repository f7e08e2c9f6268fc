package format

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/errgroup"
)

// Image is a checkpoint that has been laid out but whose checksums and stamp are blank.
type Image interface {
	io.ReaderAt
	io.WriterAt
}

// Seal fills in an image's checksums and stamp. Sealing twice gives the same bytes.
func Seal(ctx context.Context, image Image, size int64, stamp Stamp) error {
	return WhileSealing(ctx, image, size, stamp, func(*io.SectionReader) error { return nil })
}

// WhileSealing is Seal that lets use read the sealed bytes meanwhile, so that a
// disk need not stand idle. A read waits only for the checksums that lie in it.
func WhileSealing(ctx context.Context, image Image, size int64, stamp Stamp, use func(*io.SectionReader) error) error {
	r := io.NewSectionReader(image, 0, size)
	layout, err := Parse(r)
	if err != nil {
		return fmt.Errorf("the staged image: %w", err)
	}
	if layout.stampAt == 0 {
		return errors.New("the image has no room for a stamp")
	}
	encoded, err := stamp.encode(size)
	if err == nil {
		_, err = image.WriteAt(encoded, layout.stampAt)
	}
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	s := &sealing{ctx: ctx, image: image}
	filled := make([]chan struct{}, len(layout.Sections))
	for i, section := range layout.Sections {
		filled[i] = make(chan struct{})
		for _, at := range section.crcAt {
			s.blanks = append(s.blanks, blank{at, filled[i]})
		}
	}
	slices.SortFunc(s.blanks, func(a, b blank) int { return cmp.Compare(a.at, b.at) })
	group.Go(func() error {
		return checksums(ctx, r, layout.Sections, func(i int, sum uint32) error {
			encoded := binary.LittleEndian.AppendUint32(nil, sum)
			if layout.Kind == Safetensors {
				encoded = fmt.Appendf(nil, "%08x", sum)
			}
			for _, at := range layout.Sections[i].crcAt {
				if _, err := image.WriteAt(encoded, at); err != nil {
					return err
				}
			}
			close(filled[i])
			return nil
		})
	})
	group.Go(func() error { return use(io.NewSectionReader(s, 0, size)) })
	return group.Wait()
}

// blank is the place of a checksum, which takes widestBlank bytes at most.
type blank struct {
	at     int64
	filled <-chan struct{}
}

const widestBlank = 8

// sealing reads an image whose blanks are being filled.
type sealing struct {
	ctx    context.Context
	image  io.ReaderAt
	blanks []blank // in order of place
}

func (s *sealing) ReadAt(p []byte, offset int64) (int, error) {
	i, _ := slices.BinarySearchFunc(s.blanks, offset-widestBlank+1, func(b blank, at int64) int { return cmp.Compare(b.at, at) })
	for ; i < len(s.blanks) && s.blanks[i].at < offset+int64(len(p)); i++ {
		select {
		case <-s.blanks[i].filled:
		case <-s.ctx.Done():
			return 0, context.Cause(s.ctx)
		}
	}
	return s.image.ReadAt(p, offset)
}
