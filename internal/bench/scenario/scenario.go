// Package scenario describes a benchmark: phases that run in turn, each with
// roles that run at once. A scenario is parsed as it was written, and Resolve
// then fills in every default and checks it.
package scenario

import (
	"math"
	"time"

	"github.com/gpufeed/gpufeed/internal/engine"
)

// Version is the newest scenario format.
const Version = 1

// Scenario is a whole benchmark. With Train or Soak it has at most one phase,
// which runs beside the training or is what the soak repeats.
type Scenario struct {
	Name    string
	Size    int64         // the working set, of which roles take shares
	Workers int           // likewise; 0 chooses by the host
	For     time.Duration // of a phase that names none
	Phases  []Phase
	Train   *Train
	Soak    *Soak
	// Telemetry is read from the storage's side of the network.
	Telemetry []Gauge

	// Builtin scenarios report a missed latency bound without failing on it.
	Builtin bool
	// Notes tell the user where a run departs from what was written.
	Notes []string
}

// FirstDir is the first folder that a role names for itself, or "".
func (s Scenario) FirstDir() string {
	for _, p := range s.Phases {
		for _, r := range p.Roles {
			if r.Dir != "" {
				return r.Dir
			}
		}
	}
	return ""
}

// Soak repeats a phase for the scenario's whole time, and carries on after faults.
type Soak struct {
	Round   time.Duration // after each, results are merged and saved; 0 chooses
	Timeout time.Duration // a wait this long is a fault, not a pause
}

// Phase is a stretch of time in which the same roles run.
type Phase struct {
	Name   string
	For    time.Duration // 0: until every role has finished
	WarmUp time.Duration // runs before For, unmeasured
	Rest   time.Duration // idle time before the phase
	// Optional phases are skipped when their engine does not work here.
	Optional bool
	Roles    []Role
	// Steps, if set, has a training loop drive the dataset and checkpoint roles.
	Steps *Steps
}

// Kind is what a role does.
type Kind string

// The kinds of role.
const (
	Dataset    Kind = "dataset"    // reads random blocks, or whole files
	Checkpoint Kind = "checkpoint" // writes in synchronised bursts that end in fsync
	Metadata   Kind = "metadata"   // opens, stats, lists and creates
	KVCache    Kind = "kv-cache"   // reads and writes at a pace, within a latency bound
	IO         Kind = "io"         // any plain pattern of reads and writes
)

// Access is the order of blocks or files.
type Access string

// The orders.
const (
	Sequential Access = "sequential"
	Random     Access = "random"  // shuffled: each once in a pass, like an epoch
	Uniform    Access = "uniform" // drawn afresh each time, so with repeats
)

// Sharing is how workers divide a role's files.
type Sharing string

// The divisions.
const (
	Private Sharing = "private" // each worker has files of its own
	Split   Sharing = "split"   // all use all files, each its own blocks
	Shared  Sharing = "shared"  // all use all blocks
)

// Layout is the state of a role's files when measuring starts.
type Layout string

// The layouts, from the least prepared to the most.
const (
	Absent    Layout = "absent"
	Empty     Layout = "empty"
	Allocated Layout = "allocated"
	Written   Layout = "written"
)

// Cache is what is done about the page cache under buffered I/O.
type Cache string

// The treatments.
const (
	Evict Cache = "evict" // drop the role's files from it before the phase
	Cold  Cache = "cold"  // and again before every pass
	Warm  Cache = "warm"  // read them into it before the phase
)

// Fsync is when written data is made durable, inside the measured time.
type Fsync string

// The moments.
const (
	AtEnd   Fsync = "end"
	OnClose Fsync = "close"
	Never   Fsync = "never"
)

// Role is a group of identical workers. docs/bench.md describes each field.
type Role struct {
	Kind    Kind
	Name    string
	Workers int
	// Hosts is the share of a cluster that plays the role; 0 is all of it.
	// A phase's roles take their shares in turn, so each starts at HostsFrom.
	Hosts, HostsFrom float64

	Engine engine.Kind // "" chooses
	Direct *bool       // nil: where the file system allows it
	Block  int64
	Depth  int
	GPUs   []int // CUDA ordinals, dealt to the workers in turn
	NUMA   *int
	// Unregistered has cuFile work without cuFileBufRegister.
	Unregistered bool

	Dir      string
	Data     string // roles that name the same data share its files
	Size     int64  // of all the files
	Files    int
	FileSize int64
	Offset   int64 // bytes at the start of each file that are left alone
	Layout   Layout
	Sharing  Sharing

	Access     Access
	Align      int64 // of random offsets; 0 is Block
	Skip       int64 // bytes passed over after each sequential block
	Writes     float64
	WholeFiles bool // an operation is a file, not a block
	OpenFiles  int  // for each worker at a time; 0 is all
	Interleave bool // sequential access takes a block from each open file in turn
	Recreate   bool // files are deleted and made anew for each pass
	Allocate   bool // a file gets its space when a worker creates it
	Cache      Cache
	Advise     bool // tell the kernel the access pattern
	Fsync      Fsync
	FsyncEvery int64
	Refill     bool
	Verify     bool

	Rate      float64 // operations a second, over all workers
	Bandwidth float64 // the same in bytes
	Poisson   bool
	P99       time.Duration // the latency bound
	// Think is a pause after each ThinkEvery operations, or each ThinkAfter of work.
	Think, ThinkAfter time.Duration
	ThinkEvery        int64

	Delay, For time.Duration
	Passes     int64 // 0: until time is up
	Limit      int64 // bytes for each worker in a pass

	Every time.Duration // between the starts of checkpoint bursts
	Duty  float64       // the share of Every that a burst lasts; 0 writes Size once

	Operations []string // of a metadata role, taken in turn

	// Shares of the scenario's workers and size, which Resolve turns into numbers.
	workerShare, sizeShare float64
	writesGiven            bool // since 0 is a choice too
}

// Reads reports whether the role reads file data.
func (r Role) Reads() bool { return r.Kind != Metadata && r.Writes < 1 }

// On reports whether the ith of n hosts plays the role. No share is left without a host.
func (r Role) On(i, n int) bool {
	if r.Hosts == 0 {
		return true
	}
	edge := func(share float64) int {
		nearest := int(math.Round(share * float64(n)))
		if share > 0 && share < 1-slack {
			return min(max(nearest, 1), n-1)
		}
		return nearest
	}
	first := edge(r.HostsFrom)
	return i >= first && i < max(edge(r.HostsFrom+r.Hosts), first+1)
}

// slack forgives the rounding in a sum of shares.
const slack = 1e-9

// IsDirect reports whether the role opens its files with O_DIRECT.
func (r Role) IsDirect() bool { return r.Direct != nil && *r.Direct }

// FileSet identifies a role's files. Roles with equal sets use the same files.
type FileSet struct {
	Dir, Name string
	Files     int
	FileSize  int64
}

// Set returns the files of a resolved role.
func (r Role) Set() FileSet { return FileSet{r.Dir, r.Data, r.Files, r.Offset + r.FileSize} }

// Bytes is the room that the files take.
func (s FileSet) Bytes() int64 { return int64(s.Files) * roundUp(s.FileSize, page) }

const page = 4096

func roundUp(n, to int64) int64 { return (n + to - 1) / to * to }

// Descriptors is about how many a resolved role keeps open.
func (r Role) Descriptors() int {
	files := r.Files
	switch {
	case r.WholeFiles || r.Kind == Metadata:
		files = r.Workers
	case r.OpenFiles > 0:
		files = min(r.Files, r.OpenFiles) * r.Workers
	case r.Sharing != Private:
		files *= r.Workers
	}
	return files + r.Workers // and a ring each
}
