package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
)

// Collect has one rank on each host survey it, and returns every node to rank 0.
// A host whose survey failed, or whose rank was lost, is there with the reason.
func Collect(g *cluster.Group, read func() (survey.Host, error)) ([]Node, error) {
	var own *Node
	if g.FirstOnHost() {
		own = &Node{Name: g.Host(g.Rank)}
		if h, err := read(); err == nil {
			own.Host = &h
		} else {
			own.Error = err.Error()
		}
	}
	var nodes []Node
	err := cluster.Gather(g, own, func(_ int, n *Node) {
		if n != nil {
			nodes = append(nodes, *n)
		}
	})
	for _, loss := range g.Losses() {
		rank := fmt.Sprint("rank", loss.Rank)
		if name := cmp.Or(loss.Host, rank); !slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == name }) {
			nodes = append(nodes, Node{Name: name, Error: loss.Fate})
		}
	}
	return nodes, err
}
