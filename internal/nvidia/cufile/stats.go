package cufile

import "errors"

// ErrNoStats means that the library cannot report which path its I/O took.
var ErrNoStats = errors.New("libcufile has no statistics API before 1.15 (CUDA 13.0)")

// perGPU is the statistics level that counts requests by path.
const perGPU = 3

// Counters count one direction's requests in this process, over all GPUs.
type Counters struct {
	Requests  uint64 `json:"requests"`
	P2PDMA    uint64 `json:"p2pdma"` // direct, by the kernel's PCI peer-to-peer route
	NVFS      uint64 `json:"nvfs"`   // direct, by nvidia-fs
	POSIX     uint64 `json:"posix"`  // through host memory: compatibility mode
	Unaligned uint64 `json:"unaligned"`
	Errors    uint64 `json:"errors"`
	Bytes     uint64 `json:"bytes"`
}

// Stats is the library's own account of its I/O since Open.
type Stats struct {
	Read, Write Counters
}

// Since returns what was counted after an earlier reading.
func (s Stats) Since(earlier Stats) Stats {
	return Stats{Read: s.Read.since(earlier.Read), Write: s.Write.since(earlier.Write)}
}

func (c Counters) since(e Counters) Counters {
	return Counters{
		Requests: c.Requests - e.Requests, P2PDMA: c.P2PDMA - e.P2PDMA, NVFS: c.NVFS - e.NVFS, POSIX: c.POSIX - e.POSIX,
		Unaligned: c.Unaligned - e.Unaligned, Errors: c.Errors - e.Errors, Bytes: c.Bytes - e.Bytes,
	}
}

func (c *Counters) add(d direction, failures uint64) {
	c.Requests += d.total
	c.P2PDMA += d.p2p
	c.NVFS += d.nvfs
	c.POSIX += d.posix
	c.Unaligned += d.unaligned
	c.Errors += failures
	c.Bytes += d.bytes
}

// level3 is CUfileStatsLevel3_t, which is the same in 1.15 and 1.17.
type level3 struct {
	_    [64 + 2*32]uint64 // the totals and size histograms of levels 1 and 2
	_    uint32
	gpus [16]struct {
		_           [16]byte // UUID
		read        direction
		_           [2]uint64 // sparse and inline regions
		readErrors  uint64
		write       direction
		writeErrors uint64
		_           [5]uint64 // buffer registrations
	}
	_ [64 << 10]byte // room for a later release to write a longer structure
}

type direction struct {
	bytes                                 uint64
	_                                     [3]uint64 // bandwidth, utilisation, duration
	total, p2p, nvfs, posix, unaligned, _ uint64
}

// HasStats reports whether Stats can work.
func (l *Library) HasStats() bool {
	return l.statsLevel != nil && l.statsStart != nil && l.statsGet != nil
}

// Stats reads the counters.
func (l *Library) Stats() (Stats, error) {
	if !l.HasStats() {
		return Stats{}, ErrNoStats
	}
	raw := new(level3)
	if err := l.statsGet(raw).check("cuFileGetStatsL3"); err != nil {
		return Stats{}, err
	}
	var s Stats
	for _, gpu := range &raw.gpus {
		s.Read.add(gpu.read, gpu.readErrors)
		s.Write.add(gpu.write, gpu.writeErrors)
	}
	return s, nil
}
