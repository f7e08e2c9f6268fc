package watch

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/prove/trace"
)

const (
	examples = 3
	// maxRemembered bounds the files kept apart. Past it, a mapping counts as bypassing cuFile.
	maxRemembered = 1 << 14
)

// ledger sums events by process and mount, in memory that does not grow with the number of files.
type ledger struct {
	data    []string
	mounts  map[int]host.Mount
	order   []int // of the mount IDs, as the tables list them
	sought  map[int]bool
	counts  map[CountKey]*Count
	cuFiles map[fileID]bool
	// mapped holds mappings back until it is known whether cuFile used their files too.
	mapped map[mapping]*Count
}

type fileID struct {
	device string
	inode  uint64
}

type mapping struct {
	CountKey
	inode uint64
}

func newLedger(data []string) *ledger {
	l := &ledger{
		data: data, mounts: map[int]host.Mount{}, sought: map[int]bool{},
		counts: map[CountKey]*Count{}, cuFiles: map[fileID]bool{}, mapped: map[mapping]*Count{},
	}
	l.learnMounts(0)
	return l
}

func (l *ledger) learnMounts(pid int) {
	table, _ := host.Live.Mounts(pid)
	for _, m := range table {
		if _, known := l.mounts[m.ID]; !known {
			l.order = append(l.order, m.ID)
		}
		l.mounts[m.ID] = m
	}
}

// mount finds a mount by ID, looking once in the process's own table for one that is new.
func (l *ledger) mount(id, pid int) host.Mount {
	if _, known := l.mounts[id]; !known && !l.sought[id] {
		l.sought[id] = true
		l.learnMounts(0)
		l.learnMounts(pid)
	}
	return l.mounts[id]
}

// PlaceOf names a mount.
func PlaceOf(m host.Mount) Place {
	return Place{Mount: m.Point, Device: fmt.Sprintf("%d:%d", m.Major, m.Minor), FileSystem: m.Type}
}

// placeOfDevice picks among the mounts of a device: one where files were seen open, or else the
// one that shows most of it.
func (l *ledger) placeOfDevice(device string) Place {
	best, least := Place{Device: device}, 0
	for _, id := range l.order {
		m := l.mounts[id]
		if PlaceOf(m).Device != device {
			continue
		}
		cost := 1 + len(m.Root)
		if !l.isData(path.Join(m.Point, "file")) {
			cost += 1 << 16
		}
		for key := range l.counts {
			if key.Place == PlaceOf(m) {
				cost = 0
			}
		}
		if best.Mount == "" || cost < least {
			best, least = PlaceOf(m), cost
		}
	}
	return best
}

var notData = regexp.MustCompile(`^/(proc|sys|dev|etc|run|bin|sbin|lib(32|64|exec)?|usr/(local/)?(s?bin|lib(32|64|exec)?|include|cuda[^/]*)|` +
	`usr/share/(locale|zoneinfo|fonts|terminfo|ca-certificates)|var/(cache|log))/|^/(memfd:|SYSV|$)|` +
	`/(site-packages|dist-packages|__pycache__|lib/python\d[^/]*|lib/locale|\.nv|\.triton|torchinductor_[^/]*)/|` +
	`\.(py[cz]?|sh|log|so(\.[\d.]+)?)$|/(pyvenv\.cfg|cufile\.json|openssl\.cnf)$`)

// isData tells a job's data from its code, logs and system files. Named folders settle the matter.
func (l *ledger) isData(file string) bool {
	if len(l.data) > 0 && !strings.Contains(file, "…") {
		return slices.ContainsFunc(l.data, func(dir string) bool { return host.Within(file, dir) }) && !isLog(file)
	}
	return !notData.MatchString(file)
}

var logName = regexp.MustCompile(`/cufile[^/]*\.log$`)

func isLog(file string) bool { return logName.MatchString(file) }

var sources = map[trace.Source]Source{
	trace.Plain: Plain, trace.Mapped: Mapped, trace.Queued: Queued,
	trace.Direct: Direct, trace.RDMA: RDMA, trace.POSIX: POSIX, trace.Retry: Retry,
	trace.Call: Call, trace.Stream: Stream, trace.Batch: Batch,
}

func (l *ledger) takeEvent(e trace.Event) {
	c := Count{
		CountKey: CountKey{PID: e.PID, Direction: gds.Read, Source: sources[e.Source], HostBuffer: e.HostBuffer},
		Process:  e.Command, Ops: e.Ops, Bytes: e.Bytes, Asked: e.Asked, Errors: e.Errors, Bounced: e.Bounced,
	}
	if e.Write {
		c.Direction = gds.Write
	} else if c.Source == Batch || c.Source == Queued {
		c.Direction = gds.Unstated
	}
	file := ""
	if e.Path != "" {
		m := l.mount(e.MountID, e.PID)
		m.Major, m.Minor = e.Major, e.Minor
		c.Place, file = PlaceOf(m), path.Join(m.Point, e.Path)
		if host.Within(e.Path, m.Root) {
			file = path.Join(m.Point, strings.TrimPrefix(e.Path, m.Root))
		}
		c.Files = []string{file}
	}
	switch c.Source {
	case Plain, Mapped:
		if file == "" || !l.isData(file) {
			return
		}
	case Direct, RDMA, POSIX, Retry:
		l.usedByCuFile(c.Device, e.Inode)
	}
	if c.Source == Mapped && e.Write { // a mapping that can be written can be read too
		reading := c
		reading.Direction = gds.Read
		l.add(reading, e.Inode)
	}
	l.add(c, e.Inode)
}

func (l *ledger) usedByCuFile(device string, inode uint64) {
	if len(l.cuFiles) < maxRemembered {
		l.cuFiles[fileID{device, inode}] = true
	}
}

func (l *ledger) add(c Count, inode uint64) {
	key := mapping{c.CountKey, inode}
	switch held := l.mapped[key]; {
	case c.Source == Mapped && held != nil: // mapping a file again moves nothing more
		held.Bytes = max(held.Bytes, c.Bytes)
	case c.Source == Mapped && len(l.mapped) < maxRemembered:
		c.Bytes, c.Ops = c.Bytes/max(c.Ops, 1), 0
		l.mapped[key] = &c
	default:
		l.sum(c)
	}
}

func (l *ledger) sum(c Count) {
	sum := l.counts[c.CountKey]
	if sum == nil {
		sum = &Count{CountKey: c.CountKey, Process: c.Process}
		l.counts[c.CountKey] = sum
	}
	sum.Ops, sum.Bytes, sum.Asked = sum.Ops+c.Ops, sum.Bytes+c.Bytes, sum.Asked+c.Asked
	sum.Errors, sum.Bounced = sum.Errors+c.Errors, sum.Bounced+c.Bounced
	if c.Bytes > sum.busiest { // the best example comes first
		sum.busiest, sum.Files = c.Bytes, gds.Union(slices.Clone(c.Files), sum.Files...)
	} else {
		sum.Files = gds.Union(sum.Files, c.Files...)
	}
	sum.Files = sum.Files[:min(len(sum.Files), examples)]
}

// close returns the counts in a fixed order.
func (l *ledger) close() []Count {
	for key, c := range l.mapped {
		if l.cuFiles[fileID{key.Device, key.inode}] {
			c.Source = MappedToo
		}
		l.sum(*c)
	}
	var counts []Count
	for _, c := range l.counts {
		counts = append(counts, *c)
	}
	slices.SortFunc(counts, func(a, b Count) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(fmt.Sprint(a.CountKey), fmt.Sprint(b.CountKey)))
	})
	return counts
}
