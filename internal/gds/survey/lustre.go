package survey

import (
	"cmp"
	"encoding/binary"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// LargeFile is the size from which a file on one Lustre target is worth striping.
const LargeFile = 1 << 30

const (
	maxFilesScanned = 2000 // each costs a request to the metadata server
	maxExamples     = 5
)

// Striping is what a short walk of a Lustre folder found.
type Striping struct {
	Scanned int  `json:"files_scanned"`
	Partial bool `json:"partial,omitempty"`
	// Single counts the large files that end on a single stripe, and Largest lists the worst.
	Single  int         `json:"single_stripe_files"`
	Largest []SizedFile `json:"largest,omitempty"`
}

// SizedFile is a file and its size.
type SizedFile struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

func readStriping(o Options, top string, deadline time.Time) *Striping {
	s := &Striping{}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if s.Scanned >= maxFilesScanned || time.Now().After(deadline) {
			s.Partial = true
			return fs.SkipAll
		}
		if err != nil || !entry.Type().IsRegular() {
			s.Partial = s.Partial || err != nil
			return nil
		}
		s.Scanned++
		if info, err := entry.Info(); err == nil && info.Size() >= LargeFile {
			layout, err := o.Layout(path)
			s.Partial = s.Partial || err != nil
			if stripesAt(layout, uint64(info.Size()-1)) == 1 {
				s.Single++
				s.Largest = append(s.Largest, SizedFile{Path: unroot(o.Root, path), Bytes: info.Size()})
			}
		}
		return nil
	})
	slices.SortStableFunc(s.Largest, func(a, b SizedFile) int { return cmp.Compare(b.Bytes, a.Bytes) })
	s.Largest = s.Largest[:min(len(s.Largest), maxExamples)]
	return s
}

func lustreLayout(path string) ([]byte, error) {
	layout := make([]byte, 64<<10) // the most that an attribute can hold
	n, err := unix.Getxattr(path, "lustre.lov", layout)
	return layout[:max(n, 0)], err
}

// stripesAt returns the stripe count at a file offset, or 0 if the layout is not understood.
// The structures are lov_user_md and lov_comp_md_v1 of lustre_user.h.
func stripesAt(layout []byte, offset uint64) int {
	const (
		plainV1, plainV3, composite = 0x0BD10BD0, 0x0BD30BD0, 0x0BD60BD0
		headerSize, entrySize       = 32, 48
	)
	le := binary.LittleEndian
	if len(layout) < headerSize {
		return 0
	}
	switch le.Uint32(layout) {
	case plainV1, plainV3:
		return int(le.Uint16(layout[28:]))
	case composite: // a progressive layout may rightly start on one stripe and widen
		widest := 0
		for i := range min(int(le.Uint16(layout[14:])), (len(layout)-headerSize)/entrySize) {
			entry := layout[headerSize+i*entrySize:]
			start, end, at := le.Uint64(entry[8:]), le.Uint64(entry[16:]), int(le.Uint32(entry[24:]))
			if start <= offset && offset < end && at >= headerSize && at+headerSize <= len(layout) {
				widest = max(widest, int(le.Uint16(layout[at+28:])))
			}
		}
		return widest
	}
	return 0
}
