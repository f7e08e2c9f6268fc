package merge

import (
	"context"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/cluster"
)

// Pool brings every rank's phase to rank 0, and returns the sum there. node
// gives the name under which a rank is compared with others.
func Pool(g *cluster.Group, name string, roles []string, node func(rank int) string, own result.Phase) (result.Phase, error) {
	seconds, err := cluster.Max(context.Background(), g, "seconds", own.Seconds)
	if err != nil {
		return result.Phase{}, err
	}
	own.Started = own.Started.Add(-g.Member(g.Rank).ClockAhead)
	if !g.FirstOnHost() {
		own.Telemetry = nil // it is the host's, so once is enough
	}
	m := New(name, roles, seconds)
	err = cluster.Gather(g, &own, func(rank int, p *result.Phase) { m.Add(node(rank), p) })
	return m.Phase(), err
}
