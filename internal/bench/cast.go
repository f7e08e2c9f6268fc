package bench

import (
	"slices"
	"strconv"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/cluster"
)

// cast says which ranks play which roles. Roles are shared out among units:
// the hosts, or the ranks where there is one host.
type cast struct {
	units [][]int // the ranks of each
	names []string
	seats map[int]seat // by rank
}

type seat struct{ unit, index int }

func newCast(g *cluster.Group) cast {
	c := cast{units: g.Hosts(), seats: map[int]seat{}}
	oneHost := len(c.units) == 1
	if oneHost {
		c.units = slices.Collect(slices.Chunk(c.units[0], 1))
	}
	for i, ranks := range c.units {
		name := g.Host(ranks[0])
		if oneHost && g.Size > 1 {
			name = "rank " + strconv.Itoa(ranks[0])
		}
		c.names = append(c.names, name)
		for j, rank := range ranks {
			c.seats[rank] = seat{i, j}
		}
	}
	return c
}

// name is what results call a rank's unit.
func (c cast) name(rank int) string { return c.names[c.seats[rank].unit] }

func (c cast) plays(rank int, r scenario.Role) bool { return r.On(c.seats[rank].unit, len(c.units)) }

// players lists the ranks that play any of the roles.
func (c cast) players(roles ...scenario.Role) (ranks []int) {
	for i, unit := range c.units {
		if slices.ContainsFunc(roles, func(r scenario.Role) bool { return r.On(i, len(c.units)) }) {
			ranks = append(ranks, unit...)
		}
	}
	return ranks
}

// scribe is the rank that writes what another will read. It is on the next
// host, so that no cache on the reader's own can have the data.
func (c cast) scribe(reader int) int {
	at := c.seats[reader]
	next := c.units[(at.unit+1)%len(c.units)]
	return next[at.index%len(next)]
}

// part is a phase as one rank plays it.
func (c cast) part(rank int, p scenario.Phase) scenario.Phase {
	p.Roles = slices.DeleteFunc(slices.Clone(p.Roles), func(r scenario.Role) bool { return !c.plays(rank, r) })
	return p
}

// withBursts adds to a rank's part, with no workers, the checkpoint roles that
// others play, so that it knows when their bursts begin and end.
func withBursts(part, whole scenario.Phase) scenario.Phase {
	part.Roles = slices.Clone(part.Roles)
	for _, r := range whole.Roles {
		if r.Kind == scenario.Checkpoint && !slices.ContainsFunc(part.Roles, func(own scenario.Role) bool { return own.Name == r.Name }) {
			r.Workers = 0
			part.Roles = append(part.Roles, r)
		}
	}
	return part
}
