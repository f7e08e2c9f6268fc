package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/engine"
)

// What a scenario gets when it does not say.
const (
	DefaultSize     = 4 << 30
	DefaultDuration = 10 * time.Second
)

// Overrides are the command line's changes to a scenario. Zero changes nothing.
type Overrides struct {
	Dir     string
	Size    int64
	For     time.Duration
	Workers int
	// Engine and Direct apply to roles that do not choose for themselves.
	Engine engine.Kind
	Direct *bool
	GPUs   []int
	Verify bool
	Refill bool
}

// Host is what defaults depend on.
type Host struct {
	CPUs    int
	IOUring bool
	// Shared is set when there are other ranks to share the roles with.
	Shared bool
}

// Resolve returns the phases with every default filled in, or says what is wrong.
func (s Scenario) Resolve(o Overrides, h Host) ([]Phase, error) {
	if len(s.Phases) == 0 {
		return nil, errors.New("the scenario has no phases, roles or train section")
	}
	s.Size = cmp.Or(o.Size, s.Size, DefaultSize)
	s.Workers = cmp.Or(o.Workers, s.Workers)
	phases := slices.Clone(s.Phases)
	for i := range phases {
		p := &phases[i]
		p.Name = cmp.Or(p.Name, fmt.Sprintf("phase-%d", i+1))
		if slices.ContainsFunc(phases[:i], func(q Phase) bool { return q.Name == p.Name }) {
			return nil, fmt.Errorf("two phases are named %q", p.Name)
		}
		p.For = cmp.Or(o.For, p.For, s.For)
		if p.For == 0 && slices.ContainsFunc(p.Roles, func(r Role) bool { return r.Passes == 0 && r.For == 0 }) {
			p.For = DefaultDuration
		}
		p.Roles = slices.Clone(p.Roles)
		var hosts float64
		for j := range p.Roles {
			r := &p.Roles[j]
			r.HostsFrom, hosts = hosts, hosts+r.Hosts
			r.override(o)
			r.defaultBehaviour(*p, h)
			r.Workers = cmp.Or(r.Workers, s.workersFor(*r, h))
		}
	}
	for _, p := range phases {
		for j := range p.Roles {
			r := &p.Roles[j]
			r.defaultFiles(s.Size, o.Size > 0, mostWorkers(phases, *r))
			r.defaultDepth()
		}
		if err := p.check(); err != nil {
			return nil, fmt.Errorf("phase %s: %w", p.Name, err)
		}
	}
	return phases, nil
}

func (r *Role) override(o Overrides) {
	r.Dir = cmp.Or(o.Dir, r.Dir)
	r.Verify = r.Verify || o.Verify
	r.Refill = r.Refill || o.Refill
	r.Engine = cmp.Or(r.Engine, o.Engine)
	if r.Engine != engine.Mmap {
		r.Direct = cmp.Or(r.Direct, o.Direct)
	}
	if len(o.GPUs) > 0 {
		r.GPUs = o.GPUs
	}
	if o.For > 0 {
		r.For = 0
	}
}

func metadataOperations() []string { return []string{"open", "stat", "list", "create"} }

func (r *Role) defaultBehaviour(p Phase, h Host) {
	if r.Kind == "" && slices.Contains([]Kind{Dataset, Checkpoint, Metadata, KVCache}, Kind(r.Name)) {
		r.Kind = Kind(r.Name)
	}
	r.Name = cmp.Or(r.Name, string(r.Kind))
	r.Data = cmp.Or(r.Data, r.Name)
	switch r.Kind {
	case Dataset:
		r.Access, r.Sharing = cmp.Or(r.Access, Random), cmp.Or(r.Sharing, Split)
		if r.WholeFiles {
			r.FileSize = cmp.Or(r.FileSize, 128<<10)
			r.Block = cmp.Or(r.Block, min(roundUp(r.FileSize, page), 4<<20))
			r.Engine = cmp.Or(r.Engine, engine.Pread)
		}
		r.Block = cmp.Or(r.Block, 64<<10)
	case Checkpoint:
		r.Writes, r.Recreate, r.Layout, r.Refill = 1, true, Absent, true
		r.Every = cmp.Or(r.Every, min(cmp.Or(r.For, p.For)/3, 10*time.Second))
		r.Depth = cmp.Or(r.Depth, 8)
	case Metadata:
		r.Engine, r.Direct, r.Block = engine.Pread, new(bool), page
		r.Access = cmp.Or(r.Access, Random)
		if r.Operations == nil {
			r.Operations = metadataOperations()
		}
		if !slices.ContainsFunc(r.Operations, func(op string) bool { return op != "create" }) {
			r.Layout = Absent
		}
	case KVCache:
		// A block is 16 tokens of Llama 3.1 8B.
		r.Access, r.Block, r.Depth = cmp.Or(r.Access, Random), cmp.Or(r.Block, 2<<20), cmp.Or(r.Depth, 8)
		if r.Fsync = cmp.Or(r.Fsync, Never); !r.writesGiven {
			r.Writes = 0.25
		}
		if r.Bandwidth == 0 {
			r.Rate = cmp.Or(r.Rate, 40)
		}
	}
	r.Block = cmp.Or(r.Block, 1<<20)
	r.Access, r.Sharing = cmp.Or(r.Access, Sequential), cmp.Or(r.Sharing, Private)
	r.Cache, r.Fsync = cmp.Or(r.Cache, Evict), cmp.Or(r.Fsync, AtEnd)
	if r.Writes == 1 {
		r.Layout = cmp.Or(r.Layout, Allocated)
	}
	r.Layout = cmp.Or(r.Layout, Written)
	if r.Engine == "" || r.Engine == engine.IOUring {
		r.Engine = engine.IOUring
		if !h.IOUring {
			r.Engine = engine.Pread
		}
	}
	if r.Engine == engine.Mmap || r.Cache == Warm {
		r.Direct = cmp.Or(r.Direct, new(bool))
	}
	if r.Engine.OnGPU() && len(r.GPUs) == 0 {
		r.GPUs = []int{0}
	}
}

// workersFor gives a role with no count of its own its share of the scenario's.
func (s Scenario) workersFor(r Role, h Host) int {
	total := s.Workers
	switch {
	case total > 0:
	case r.workerShare == 0:
		return 1
	case r.Engine == engine.IOUring:
		// One thread keeps many requests in flight, until its core is full.
		total = min(max(h.CPUs/2, 1), 16)
	default:
		total = 32
	}
	share := cmp.Or(r.workerShare, 1)
	if h.Shared && r.Hosts > 0 { // fewer ranks do it, so each does more
		share = min(share/r.Hosts, 1)
	}
	return max(int(math.Round(share*float64(total))), 1)
}

// mostWorkers is the largest number of workers that any role brings to r's data.
func mostWorkers(phases []Phase, r Role) (most int) {
	for _, p := range phases {
		for _, other := range p.Roles {
			if other.Data == r.Data {
				most = max(most, other.Workers)
			}
		}
	}
	return most
}

// defaultFiles completes Size, Files and FileSize from those that were given.
// When the user forces the size, a role's own absolute size gives way to it.
func (r *Role) defaultFiles(scenarioSize int64, forced bool, workers int) {
	if r.Kind == Metadata {
		r.Files, r.FileSize = cmp.Or(r.Files, max(512, workers)), cmp.Or(r.FileSize, page)
		r.Size = int64(r.Files) * r.FileSize
		return
	}
	if forced && r.Kind != Checkpoint {
		if r.Size = 0; r.WholeFiles {
			r.Files = 0
		} else if r.Files > 0 {
			r.FileSize = 0
		}
	}
	if r.Kind == Checkpoint {
		r.sizeShare = cmp.Or(r.sizeShare, 0.25)
		r.Files = cmp.Or(r.Files, r.Workers)
	}
	r.Size = cmp.Or(r.Size, int64(cmp.Or(r.sizeShare, 1)*float64(scenarioSize)))
	if r.FileSize > 0 {
		r.Files = cmp.Or(r.Files, int(max(r.Size/r.FileSize, int64(workers))))
	} else {
		r.Files = cmp.Or(r.Files, workers)
		// Whole mebibytes suit every usual block, so such roles can share files.
		grain := max(r.Block, 1)
		if share := r.Size / int64(r.Files); (1<<20)%grain == 0 && share >= 1<<20 {
			grain = 1 << 20
		}
		r.FileSize = max(r.Size/int64(r.Files)/grain, 1) * grain
	}
	r.Size = int64(r.Files) * r.FileSize
}

func (r *Role) defaultDepth() {
	if r.Bandwidth > 0 && r.Rate == 0 {
		each := r.Block
		if r.WholeFiles {
			each = r.FileSize
		}
		r.Rate, r.Bandwidth = r.Bandwidth/float64(each), 0
	}
	switch {
	case r.Depth > 0:
	case r.Kind == IO:
		// Enough to fill a drive's queue: 256 small requests, or 32 MiB of large ones.
		r.Depth = int(min(max(32<<20/r.Block, 2), 256))
	case r.Rate > 0 && !r.WholeFiles:
		r.Depth = 16
	}
	r.Depth = r.Engine.Depth(r.Depth)
}
