package gds

import "github.com/gpufeed/gpufeed/internal/nvidia/cufile"

// Counters are cuFile's own level 3 statistics for one direction, from cuFileGetStatsL3 or a
// per-GPU line of gds_stats. The global counters will not do: they do not split by path, and some
// versions count each operation twice.
//
// For a stretch of work, call after.Since(before).Path().
type Counters struct {
	Total  uint64 `json:"total"`  // n_total_reads, or "n="
	P2PDMA uint64 `json:"p2pdma"` // n_p2p_reads, or "pcie p2pdma="
	NVFS   uint64 `json:"nvfs"`   // n_nvfs_reads, or "nvfs="
	POSIX  uint64 `json:"posix"`  // n_posix_reads, or "posix="
	Errors uint64 `json:"errors"` // n_reads_err, or "err="
	Bytes  uint64 `json:"bytes"`  // read_bytes, or "MiB="

	// Legacy marks statistics from before libcufile 1.15, which count no route. There, whatever
	// was not POSIX was direct.
	Legacy bool `json:"legacy,omitempty"`
	// HostMemory marks I/O on a buffer in host memory, which is never direct whatever was counted.
	HostMemory bool `json:"host_memory,omitempty"`
}

// CountersOf takes the counters that the cuFile binding read.
func CountersOf(c cufile.Counters) Counters {
	return Counters{Total: c.Requests, P2PDMA: c.P2PDMA, NVFS: c.NVFS, POSIX: c.POSIX, Errors: c.Errors, Bytes: c.Bytes}
}

// Plus adds the counters of another GPU or process.
func (c Counters) Plus(d Counters) Counters {
	sum := c.combine(d, add)
	sum.Legacy, sum.HostMemory = c.Legacy || d.Legacy, c.HostMemory || d.HostMemory
	return sum
}

// Since returns what was counted after an earlier reading. If the counters were reset in between,
// that is all of c.
func (c Counters) Since(earlier Counters) Counters {
	if !c.Follows(earlier) {
		return c
	}
	return c.combine(earlier, subtract)
}

// Follows reports whether c can be a later reading of the same counters.
func (c Counters) Follows(earlier Counters) bool {
	fell := earlier.combine(c, subtract)
	return fell.Total|fell.P2PDMA|fell.NVFS|fell.POSIX|fell.Errors|fell.Bytes == 0
}

func (c Counters) combine(d Counters, op func(a, b uint64) uint64) Counters {
	c.Total, c.P2PDMA, c.NVFS = op(c.Total, d.Total), op(c.P2PDMA, d.P2PDMA), op(c.NVFS, d.NVFS)
	c.POSIX, c.Errors, c.Bytes = op(c.POSIX, d.POSIX), op(c.Errors, d.Errors), op(c.Bytes, d.Bytes)
	return c
}

// Tally splits the operations by path. cuFile does not split bytes, so they are given only when
// every operation that succeeded took the same path.
func (c Counters) Tally() Tally {
	t := Tally{Compat: Amount{Ops: c.POSIX}, Failed: Amount{Ops: c.Errors}}
	rest := subtract(c.Total, add(c.POSIX, c.Errors))
	switch {
	case c.HostMemory:
		t.Compat.Ops = add(c.POSIX, rest)
	case c.Legacy:
		t.Direct.Ops = rest
	default:
		t.Direct.Ops = add(c.P2PDMA, c.NVFS)
		t.Unknown.Ops = subtract(rest, t.Direct.Ops)
	}

	var taken []*Amount
	for _, a := range []*Amount{&t.Direct, &t.Compat, &t.Unknown} {
		if a.Any() {
			taken = append(taken, a)
		}
	}
	switch len(taken) {
	case 0:
		t.Unknown.Bytes = c.Bytes
	case 1:
		taken[0].Bytes = c.Bytes
	}
	return t
}

// Path is the verdict on the counted I/O. It says nothing of I/O that never entered cuFile.
func (c Counters) Path() Path { return c.Tally().Path() }

// Routes lists the direct routes that the counters name.
func (c Counters) Routes() []Route {
	var routes []Route
	if c.NVFS > 0 && !c.HostMemory {
		routes = append(routes, NvidiaFS)
	}
	if c.P2PDMA > 0 && !c.HostMemory {
		routes = append(routes, P2PDMA)
	}
	return routes
}
