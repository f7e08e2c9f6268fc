// Package cluster joins the processes that a launcher started into a group.
//
// Ranks find rank 0 through a folder that they share, and from then on talk to
// it over an authenticated connection, which puts no load on the storage. Every
// rank must make the same calls of Gather, Decide, Broadcast and Together, in
// the same order. A process with no launcher is a group of one, so callers need
// no second code path.
package cluster

import (
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Member is a rank that came to the meeting.
type Member struct {
	Rank int
	Host string
	// ClockAhead is how far its time of day is ahead of rank 0's, to within half of RoundTrip.
	ClockAhead, RoundTrip time.Duration
}

// Group is one rank's view of all of them.
type Group struct {
	Place
	// Members are in order of rank. Those that never came are among the Losses.
	Members []Member
	// Patience is how long a rank may be silent, or its work make no progress. 0 is for ever.
	Patience time.Duration

	clock    clock
	progress atomic.Int64 // when, on the clock's age
	busy     atomic.Int32

	mu      sync.Mutex
	changed chan struct{}       // closed and replaced at every event
	links   map[int]*link       // rank 0 has one for each live rank, and the others one to it
	mail    map[string][]letter // by topic
	losses  Losses
	blamed  int // how many of the losses have already failed some work
	round   int // of Together
	halts   map[int]*RankError
	trusted map[string][]byte // by topic
	closed  bool
}

// letter is a part or an answer that has arrived.
type letter struct {
	from int
	body []byte
}

// Alone is the group of a process that no launcher started.
func Alone() *Group {
	g := newGroup(Place{Size: 1, OneHost: true}, 0)
	g.Members = []Member{{Host: NodeName()}}
	return g
}

func newGroup(p Place, patience time.Duration) *Group {
	return &Group{
		Place: p, Patience: patience, clock: clock{born: time.Now()},
		changed: make(chan struct{}), links: map[int]*link{}, mail: map[string][]letter{},
		halts: map[int]*RankError{}, trusted: map[string][]byte{},
	}
}

// Leads reports whether this is rank 0.
func (g *Group) Leads() bool { return g.Rank == 0 }

// Speaks reports whether this rank prints the report: rank 0, or its deputy once rank 0 is lost.
func (g *Group) Speaks() bool {
	return g.Leads() || g.Rank == g.deputy() && g.Losses().has(0)
}

// deputy is the lowest live rank besides 0.
func (g *Group) deputy() int {
	lost := g.Losses()
	for _, m := range g.Members[1:] {
		if !lost.has(m.Rank) {
			return m.Rank
		}
	}
	return -1
}

// Member looks up a rank that came.
func (g *Group) Member(rank int) Member {
	if i, found := slices.BinarySearchFunc(g.Members, rank, func(m Member, rank int) int { return m.Rank - rank }); found {
		return g.Members[i]
	}
	return Member{Rank: rank}
}

// Host names the node of a member.
func (g *Group) Host(rank int) string { return g.Member(rank).Host }

// Hosts lists the members' ranks host by host, in order of each host's first rank.
func (g *Group) Hosts() (hosts [][]int) {
	index := map[string]int{}
	for _, m := range g.Members {
		if _, seen := index[m.Host]; !seen {
			index[m.Host], hosts = len(hosts), append(hosts, nil)
		}
		hosts[index[m.Host]] = append(hosts[index[m.Host]], m.Rank)
	}
	return hosts
}

// FirstOnHost reports whether this rank does what is needed only once on each node.
func (g *Group) FirstOnHost() bool {
	here := g.Host(g.Rank)
	return g.Members[slices.IndexFunc(g.Members, func(m Member) bool { return m.Host == here })].Rank == g.Rank
}

// RanksHere counts the members on this rank's host.
func (g *Group) RanksHere() (n int) {
	here := g.Host(g.Rank)
	for _, m := range g.Members {
		if m.Host == here {
			n++
		}
	}
	return n
}

// Losses lists the ranks that never came or have gone since.
func (g *Group) Losses() Losses {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.losses)
}

// Entrust leaves v with rank 0's deputy, to be reported if rank 0 is lost.
func (g *Group) Entrust(topic string, v any) {
	if !g.Leads() {
		return
	}
	if l := g.link(g.deputy()); l != nil {
		if f, err := newFrame(kindTrust, topic, v); err == nil {
			_ = l.send(f) // a failure is reported as that rank's loss
		}
	}
}

// Entrusted fills v with what rank 0 last left here, if it left anything.
func (g *Group) Entrusted(topic string, v any) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return json.Unmarshal(g.trusted[topic], v) == nil
}

// Close leaves the group. Ranks that are still at work take that as a loss.
func (g *Group) Close() {
	g.update(func() { g.closed = true })
	for _, l := range g.allLinks() {
		_ = l.conn.Close()
	}
}

// update makes a change and wakes whoever waits for one.
func (g *Group) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	close(g.changed)
	g.changed = make(chan struct{})
}

func (g *Group) link(rank int) *link {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.links[rank]
}

func (g *Group) allLinks() (links []*link) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, l := range g.links {
		links = append(links, l)
	}
	return links
}

// tell sends a frame on every link. One that fails is reported by its reader.
func (g *Group) tell(f frame) {
	for _, l := range g.allLinks() {
		_ = l.send(f)
	}
}

// listen handles what one peer sends, until it is gone.
func (g *Group) listen(peer Member, l *link) {
	for {
		f, err := l.receive()
		if err == nil {
			err = g.handle(peer.Rank, l, f)
		}
		if err != nil {
			_ = l.conn.Close()
			g.lose(Loss{Rank: peer.Rank, Host: peer.Host, Fate: l.fate(err)})
			return
		}
	}
}

func (g *Group) handle(from int, l *link, f frame) (err error) {
	switch f.kind {
	case kindPing:
		return g.answerPing(l, f)
	case kindPong:
		var p pong
		if err = json.Unmarshal(f.body, &p); err == nil {
			g.clock.observe(p)
		}
	case kindPart, kindAnswer:
		g.update(func() { g.mail[f.topic] = append(g.mail[f.topic], letter{from, f.body}) })
	case kindHalt:
		var h halt
		if err = json.Unmarshal(f.body, &h); err == nil {
			g.noteHalt(h)
		}
	case kindLoss:
		var loss Loss
		if err = json.Unmarshal(f.body, &loss); err == nil {
			g.update(func() { g.losses = append(g.losses, loss) })
		}
	case kindTrust:
		g.update(func() { g.trusted[f.topic] = f.body })
	default:
		err = errors.New("unknown message")
	}
	return err
}

func (g *Group) answerPing(l *link, f frame) error {
	p := pong{Group: g.clock.age(), Wall: time.Now()}
	if err := json.Unmarshal(f.body, &p.Asked); err != nil {
		return err
	}
	return l.send(notice(kindPong, p))
}

func (g *Group) lose(loss Loss) {
	news := false
	g.update(func() {
		if delete(g.links, loss.Rank); !g.closed {
			news, g.losses = true, append(g.losses, loss)
		}
	})
	if news {
		g.tell(notice(kindLoss, loss))
	}
}
