package result

import (
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/histogram"
)

// Comparison sets two results side by side, role by role.
type Comparison struct {
	Schema  int      `json:"schema"`
	Kind    string   `json:"kind"`
	Summary string   `json:"summary"`
	Roles   []Change `json:"roles"`
	// Figures are the scenario's own answers, such as gpus_fed.
	Figures []Figure `json:"figures,omitempty"`
	// Caveats say where the two did not do the same work.
	Caveats []string `json:"caveats,omitempty"`
}

// Change is one role of one phase in both results.
type Change struct {
	Phase  string `json:"phase"`
	Role   string `json:"role"`
	Before Side   `json:"before"`
	After  Side   `json:"after"`
	// The ratios are after over before, and absent where before is 0.
	ThroughputRatio float64 `json:"throughput_ratio,omitempty"`
	P99Ratio        float64 `json:"p99_ratio,omitempty"`
}

// Side is a role's figures in one result.
type Side struct {
	IOPS           float64           `json:"iops"`
	BytesPerSecond float64           `json:"bytes_per_second"`
	Latency        histogram.Summary `json:"latency_seconds"`
	Pauses         int               `json:"pauses"`
	Tally          *Tally            `json:"-"`
}

// Figure is a headline number in both results.
type Figure struct {
	Name   string  `json:"name"`
	Before float64 `json:"before"`
	After  float64 `json:"after"`
}

// Compare matches the roles of two results by the names of phase and role.
func Compare(before, after *Result) (*Comparison, error) {
	c := &Comparison{Schema: Schema, Kind: "bench-comparison"}
	unmatched := 0
	for _, p := range after.Phases {
		unmatched += len(p.Roles)
	}
	for _, old := range before.Phases {
		unmatched += len(old.Roles)
		i := slices.IndexFunc(after.Phases, func(p Phase) bool { return p.Name == old.Name })
		if i < 0 {
			continue
		}
		if served(old) != served(after.Phases[i]) {
			c.caveat("The page cache served phase %s in only one of the runs.", old.Name)
		}
		for _, a := range old.Roles {
			if j := slices.IndexFunc(after.Phases[i].Roles, func(r Role) bool { return r.Name == a.Name }); j >= 0 {
				c.add(old.Name, a, after.Phases[i].Roles[j])
				unmatched -= 2
			}
		}
	}
	c.addFigures(before, after)
	switch {
	case len(c.Roles)+len(c.Figures) == 0:
		return nil, fmt.Errorf("the results of %s and %s have no phase and role in common; run the same scenario twice", before.Scenario, after.Scenario)
	case !before.Complete || !after.Complete:
		c.caveat("At least one of the runs was cut short.")
	case unmatched > 0 && before.Train == nil:
		c.caveat("Roles that only one of the runs had are left out: %d.", unmatched)
	}
	return c, nil
}

func served(p Phase) bool { return p.PageCache != nil && p.PageCache.Served }

func (c *Comparison) caveat(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.Caveats, text) {
		c.Caveats = append(c.Caveats, text)
	}
}

func (c *Comparison) add(phase string, before, after Role) {
	side := func(r Role) Side { return Side{r.IOPS, r.BytesPerSecond, r.Latency, len(r.Pauses), &r.Tally} }
	ratio := func(before, after float64) float64 {
		if before <= 0 {
			return 0
		}
		return after / before
	}
	change := Change{Phase: phase, Role: before.Name, Before: side(before), After: side(after), P99Ratio: ratio(before.Latency.P99, after.Latency.P99)}
	if change.ThroughputRatio = ratio(before.BytesPerSecond, after.BytesPerSecond); before.Bytes == 0 {
		change.ThroughputRatio = ratio(before.IOPS, after.IOPS)
	}
	c.Roles = append(c.Roles, change)
	if before.KeptInBursts != nil && after.KeptInBursts != nil {
		c.Figures = append(c.Figures, Figure{phase + "/" + before.Name + "/bandwidth_kept_in_bursts_ratio", *before.KeptInBursts, *after.KeptInBursts})
	}
	for _, setting := range []struct {
		name          string
		before, after any
	}{
		{"workers", before.Workers, after.Workers}, {"nodes", max(len(before.Nodes), 1), max(len(after.Nodes), 1)},
		{"engine", before.Engine, after.Engine}, {"direct", before.Direct, after.Direct},
		{"block bytes", before.Block, after.Block}, {"depth", before.Depth, after.Depth}, {"working set bytes", before.WorkingSet, after.WorkingSet},
	} {
		if setting.before != setting.after {
			c.caveat("Role %s differs in %s: %v, then %v.", before.Name, setting.name, setting.before, setting.after)
		}
	}
}

func (c *Comparison) addFigures(before, after *Result) {
	if a, b := before.Train, after.Train; a != nil && b != nil {
		if a.Workload != b.Workload || a.BytesPerSecond != b.BytesPerSecond || a.CheckpointBytes != b.CheckpointBytes {
			c.caveat("The runs emulated different workloads.")
		}
		if a.GPUsFed != nil && b.GPUsFed != nil {
			c.Figures = append(c.Figures, Figure{"gpus_fed", float64(*a.GPUsFed), float64(*b.GPUsFed)})
		} else if a.GPUs == b.GPUs {
			c.Figures = append(c.Figures, Figure{"utilisation", a.Utilisation, b.Utilisation})
		}
	}
	if a, b := before.Job, after.Job; a != nil && b != nil && a.Retained != nil && b.Retained != nil {
		c.Figures = append(c.Figures, Figure{"throughput_retained_ratio", *a.Retained, *b.Retained})
	}
}
