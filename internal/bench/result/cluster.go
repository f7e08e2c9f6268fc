package result

import "github.com/gpufeed/gpufeed/internal/cluster"

// Cluster is the ranks that ran a benchmark together.
type Cluster struct {
	Launcher string `json:"launcher"`
	// Ranks were started. Those in Lost never came, or went during the run.
	Ranks int            `json:"ranks"`
	Nodes []Node         `json:"nodes"`
	Lost  cluster.Losses `json:"lost,omitempty"`
}

// Node is one host of a cluster.
type Node struct {
	Name  string `json:"name"`
	Ranks []int  `json:"ranks"`
	// ClockOffset is how far its time of day is ahead of rank 0's, to within half of RoundTrip.
	ClockOffset float64 `json:"clock_offset_seconds"`
	RoundTrip   float64 `json:"round_trip_seconds"`
}

// Describe returns a group as it stands, or nil for a group of one.
func Describe(g *cluster.Group) *Cluster {
	if g.Size == 1 {
		return nil
	}
	c := &Cluster{Launcher: g.Launcher, Ranks: g.Size, Lost: g.Losses()}
	for _, ranks := range g.Hosts() {
		first := g.Member(ranks[0])
		c.Nodes = append(c.Nodes, Node{first.Host, ranks, first.ClockAhead.Seconds(), first.RoundTrip.Seconds()})
	}
	return c
}

// Share is one node's part in a role, or one rank's where there is one host.
type Share struct {
	Node           string  `json:"node"`
	Ranks          int     `json:"ranks"`
	Ops            int64   `json:"ops"`
	Bytes          int64   `json:"bytes"`
	IOPS           float64 `json:"iops"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	P99            float64 `json:"p99_seconds"`
	// BytesPerSecondInBursts is absent if no checkpoint was written beside the role.
	BytesPerSecondInBursts *float64 `json:"bytes_per_second_in_bursts,omitempty"`
}

// Outlier is a node that did much worse than the median one.
type Outlier struct {
	Node     string `json:"node"`
	Role     string `json:"role"`
	Evidence string `json:"evidence"`
}
