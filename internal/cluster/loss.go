package cluster

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/text"
)

// Loss is a rank that never came, or has gone.
type Loss struct {
	Rank int    `json:"rank"`
	Host string `json:"host,omitempty"` // unknown for a rank that left no trace
	Fate string `json:"fate"`           // completes "rank 3 ..."
}

// Losses is an error that names the ranks, grouped by their fate.
type Losses []Loss

func (all Losses) has(rank int) bool {
	return slices.ContainsFunc(all, func(l Loss) bool { return l.Rank == rank })
}

// Err returns the losses as an error, or nil if there are none.
func (all Losses) Err() error {
	if len(all) == 0 {
		return nil
	}
	return all
}

func (all Losses) Error() string {
	var fates, sentences []string
	ranks, hosts := map[string][]int{}, map[string][]string{}
	for _, l := range all {
		if ranks[l.Fate] == nil {
			fates = append(fates, l.Fate)
		}
		if ranks[l.Fate] = append(ranks[l.Fate], l.Rank); l.Host != "" {
			hosts[l.Fate] = append(hosts[l.Fate], l.Host)
		}
	}
	for _, fate := range fates {
		who := Ranks(ranks[fate])
		if names := hosts[fate]; len(names) > 0 {
			who += " on " + Names(names)
		}
		sentences = append(sentences, who+" "+fate)
	}
	return strings.Join(sentences, "; ")
}

// Ranks words a set of ranks: "rank 3", "ranks 0-7, 12".
func Ranks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for ranks = slices.Sorted(slices.Values(ranks)); len(ranks) > 0; {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	return "ranks " + strings.Join(runs, ", ")
}

// Names words a set of hosts, naming the first few.
func Names(hosts []string) string {
	return text.List("and", text.FirstOf(slices.Compact(slices.Sorted(slices.Values(hosts))), 5)...)
}
