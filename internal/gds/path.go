// Package gds holds the vocabulary of GPUDirect Storage verdicts and the one rule that turns
// counts of I/O into a path.
//
// Three questions are kept apart throughout: whether a host is capable of direct I/O, whether
// the I/O succeeded, and which path the bytes took. Only the last is a [Path].
package gds

// Path says how bytes travelled between storage and GPU memory.
type Path string

// The paths. Their spelling is part of the JSON contract.
const (
	Direct      Path = "direct"       // all of it, with no copy in host memory
	Compat      Path = "compat"       // cuFile staged it in host memory; none was shown to go direct
	Mixed       Path = "mixed"        // some went direct and some did not
	Bypassed    Path = "bypassed"     // it never entered cuFile
	Failed      Path = "failed"       // cuFile could not use the file
	NotObserved Path = "not-observed" // the evidence shows no such I/O
	Unknown     Path = "unknown"      // the evidence cannot tell
)

// Direction is the way the bytes moved. Evidence for one never vouches for the other.
type Direction string

// The directions. Unstated marks evidence that does not say which it saw.
const (
	Read     Direction = "read"
	Write    Direction = "write"
	Unstated Direction = "unstated"
)

// Directions lists the two real directions in the order reports show them.
func Directions() []Direction { return []Direction{Read, Write} }

// Route is the mechanism behind a direct path.
type Route string

// The routes.
const (
	NvidiaFS Route = "nvidia-fs" // NVIDIA's kernel module, with a storage driver that calls it
	P2PDMA   Route = "p2pdma"    // the kernel's own PCI peer-to-peer DMA; C2C on Grace
	RDMA     Route = "rdma"      // RDMA from user space, as WEKA and Storage Scale use
)

// Answer is a yes or no that may not be known.
type Answer string

// The answers.
const (
	Yes    Answer = "yes"
	No     Answer = "no"
	Unsure Answer = "unknown"
)

// Amount is a quantity of I/O. Some evidence counts operations but cannot split bytes by path;
// Bytes is then absent.
type Amount struct {
	Ops   uint64 `json:"ops,omitempty"`
	Bytes uint64 `json:"bytes,omitempty"`
	// Uncounted marks I/O that the evidence shows without measuring it.
	Uncounted bool `json:"uncounted,omitempty"`
}

// Any reports whether there was any such I/O.
func (a Amount) Any() bool { return a != Amount{} }

// Plus returns the sum. It saturates, so that no counter can wrap round to "nothing".
func (a Amount) Plus(b Amount) Amount {
	return Amount{Ops: add(a.Ops, b.Ops), Bytes: add(a.Bytes, b.Bytes), Uncounted: a.Uncounted || b.Uncounted}
}

// Tally splits the I/O of one direction by what happened to it.
type Tally struct {
	Direct   Amount `json:"direct,omitzero"`
	Compat   Amount `json:"compat,omitzero"`
	Bypassed Amount `json:"bypassed,omitzero"`
	Failed   Amount `json:"failed,omitzero"`
	Unknown  Amount `json:"unknown,omitzero"`
}

// Plus returns the sum.
func (t Tally) Plus(u Tally) Tally {
	return Tally{
		Direct:   t.Direct.Plus(u.Direct),
		Compat:   t.Compat.Plus(u.Compat),
		Bypassed: t.Bypassed.Plus(u.Bypassed),
		Failed:   t.Failed.Plus(u.Failed),
		Unknown:  t.Unknown.Plus(u.Unknown),
	}
}

// Path is the verdict. It is Direct only when some I/O was shown to be direct and there was no other.
func (t Tally) Path() Path {
	switch {
	case t.Direct.Any() && (t.Compat.Any() || t.Bypassed.Any() || t.Failed.Any()):
		return Mixed
	case t.Compat.Any():
		return Compat
	case t.Failed.Any():
		return Failed
	case t.Unknown.Any():
		return Unknown
	case t.Direct.Any():
		return Direct
	case t.Bypassed.Any():
		return Bypassed
	default:
		return NotObserved
	}
}

func add(a, b uint64) uint64 {
	if sum := a + b; sum >= a {
		return sum
	}
	return ^uint64(0)
}

func subtract(a, b uint64) uint64 { return a - min(a, b) }
