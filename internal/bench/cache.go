package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/bench/telemetry"
	"github.com/gpufeed/gpufeed/internal/units"
)

// treatCache puts a role's files into the page cache, or takes them out. It
// touches no other files and no host setting.
func (s *session) treatCache(ctx context.Context, r scenario.Role) error {
	set := s.sets[r.Set()]
	switch {
	case !r.Reads():
	case r.Cache == scenario.Warm:
		_, err := s.sweep(ctx, set, "warming the page cache", func(r *scenario.Role) { r.Writes, r.Direct = 0, new(false) })
		return err
	case set.cached:
		set.cached = false
		return s.eachFile(ctx, set, unix.O_RDONLY, func(fd int) error {
			// Where these are refused, pageCache finds what stayed.
			_ = unix.Fdatasync(fd)
			_ = unix.Fadvise(fd, 0, 0, unix.FADV_DONTNEED)
			return nil
		})
	}
	return nil
}

// pageCache works out how much of a phase's reading this node's memory served.
func (s *session) pageCache(p scenario.Phase, measured result.Phase, watch *telemetry.Watch, holes peepholes) *result.PageCache {
	const noticeable = 0.05
	var read, cached float64
	for i, r := range p.Roles {
		reads := measured.Roles[i].Operations["read"]
		if place := s.places[r.Dir]; place.mount.InMemory() {
			return &result.PageCache{Served: true, Ratio: 1, Evidence: fmt.Sprintf("%s is on %s, which is memory", place.Dir, place.mount.Type)}
		} else if reads != nil {
			read += float64(reads.Bytes)
		}
	}
	if read == 0 {
		return nil
	}
	if fetched, known := watch.Fetched(); known {
		ratio := max(1-fetched/read, 0)
		// At the end of a warm-up, requests are in flight that were counted before it.
		return &result.PageCache{
			Served: ratio >= noticeable && read-fetched > inFlightAfterWarmUp(p), Ratio: ratio,
			Evidence: fmt.Sprintf("the kernel fetched %s from the device for %s read", units.Bytes(fetched), units.Bytes(read)),
		}
	}
	if holes == nil {
		return nil
	}
	// Whatever is in the cache now came from it on every read but the first.
	for i, r := range p.Roles {
		if reads := measured.Roles[i].Operations["read"]; reads != nil {
			resident := holes.resident(r.Set())
			firstReads := resident * float64(r.Size)
			if r.Cache == scenario.Warm || p.WarmUp > 0 {
				firstReads = 0
			} else if r.Cache == scenario.Cold {
				continue
			}
			cached += max(resident*float64(reads.Bytes)-firstReads, 0)
		}
	}
	return &result.PageCache{
		Served: cached/read >= noticeable, Ratio: cached / read, Estimated: true,
		Evidence: "judged by how much of the files was in the page cache afterwards, and how often they were read",
	}
}

func inFlightAfterWarmUp(p scenario.Phase) (bytes float64) {
	for _, r := range p.Roles {
		if p.WarmUp > 0 {
			bytes += float64(r.Workers) * float64(r.Depth) * float64(r.Block)
		}
	}
	return bytes
}

// peepholes are some of a phase's files, by set, held open to see afterwards what
// the page cache has of them. Opening them then would be too late: FUSE drops a
// file's cache at each open.
type peepholes map[scenario.FileSet][]int

func (s *session) openPeepholes(p scenario.Phase) peepholes {
	const each = 16
	holes := peepholes{}
	for _, r := range p.Roles {
		set := s.sets[r.Set()]
		if !r.Reads() || holes[set.FileSet] != nil {
			continue
		}
		for i := 0; i < set.Files; i += set.Files/each + 1 {
			if fd, err := unix.Open(set.at.Path(i), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				holes[set.FileSet] = append(holes[set.FileSet], fd)
			}
		}
	}
	return holes
}

func (h peepholes) close() {
	for _, fds := range h {
		for _, fd := range fds {
			_ = unix.Close(fd)
		}
	}
}

// resident estimates the share of a set that is in the page cache, from windows
// picked at random.
func (h peepholes) resident(set scenario.FileSet) float64 {
	const windows, windowPages = 64, 256
	page := int64(os.Getpagesize())
	pages := (set.FileSize + page - 1) / page
	states := make([]byte, min(windowPages, pages))
	found := 0
	for i := 0; i < windows && len(h[set]) > 0; i++ {
		offset := rand.Int64N(pages-int64(len(states))+1) * page
		mapping, err := unix.Mmap(h[set][i%len(h[set])], offset, len(states)*int(page), unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			continue // a file that cannot be mapped is not in the page cache
		}
		clear(states)
		_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&mapping[0])), uintptr(len(mapping)), uintptr(unsafe.Pointer(&states[0])))
		for _, state := range states {
			found += int(state & 1)
		}
		_ = unix.Munmap(mapping)
	}
	return float64(found) / float64(windows*len(states))
}
