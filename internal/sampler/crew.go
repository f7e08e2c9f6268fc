package sampler

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// A sample of a crew looks at this many threads that were busy lately, and this many of the rest.
const (
	mostActive = 6
	mostOthers = 4
)

// crew is the other threads of a process, and those of its descendants.
type crew struct {
	members cached[[]member]
	active  map[member]time.Time // when each was last seen busy
	next    int
	found   bool // whether the last sample met a busy thread
}

type member struct{ pid, tid int }

// crew samples those threads that are busy, in equal shares, and estimates how many are.
func (s *Sampler) crew(p *process, except int) (Sample, int) {
	c := &p.crew
	if c.active == nil {
		c.active = map[member]time.Time{}
	}
	p.thread(s.root, p.pid).seen = s.now // keeps the process from being forgotten
	// While no helper is found, look for new ones often: a pool grows, or lives for only one batch.
	life := 2 * time.Second
	if !c.found {
		life = 50 * time.Millisecond * time.Duration(1+len(c.members.value)/8)
	}
	members := c.members.get(s.now, life, func() []member { return s.members(p.pid) })

	var chosen []member
	for m, at := range c.active { // in the map's random order
		if s.now.Sub(at) > 2*time.Second {
			delete(c.active, m)
		} else if len(chosen) < mostActive {
			chosen = append(chosen, m)
		}
	}
	scale := max(float64(len(c.active))/mostActive, 1)
	for range min(mostOthers, len(members)) {
		c.next = (c.next + 1) % len(members)
		if m := members[c.next]; c.active[m].IsZero() {
			chosen = append(chosen, m)
		}
	}

	var all, sum Sample
	count := 0
	for _, m := range chosen {
		if m.tid == except {
			continue
		}
		owner := s.process(m.pid)
		switch g := s.look(owner, m.tid); {
		case g.state == gone:
			delete(c.active, m)
		case g.state == busy && !g.Coarse && g.Shares.Of(recording.Network) > 0 && s.serves(owner, owner.thread(s.root, m.tid)):
		case g.state == busy:
			count++
			c.active[m] = s.now
			sum.Shares.AddScaled(g.Shares, 1)
			all.Coarse = all.Coarse || g.Coarse
			if g.Path != "" {
				all.Path, all.Mount = g.Path, g.Mount
			}
		}
	}
	c.found = count > 0
	all.Shares.AddScaled(sum.Shares, 1/float64(count))
	return all, int(float64(count) * scale)
}

// members lists the threads under a process, less the frameworks' own services, which poll sockets all day.
func (s *Sampler) members(root int) (members []member) {
	for pid, tid := range s.root.Threads(root) {
		name := s.root.Text(host.Proc(pid, "task"), strconv.Itoa(tid), "comm")
		if !mentions(strings.ToLower(name), "nccl", "gloo", "tcpstore", "cuda", "pt_autograd", "wandb", "gpufeed", "xla", "pjrt") {
			members = append(members, member{pid, tid})
		}
	}
	rand.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	return members
}
