package gds

import "slices"

// Flow is the I/O of one process on one mount in one direction. Whatever the evidence does not
// name is absent.
type Flow struct {
	PID        int       `json:"pid,omitempty"`
	Process    string    `json:"process,omitempty"`
	Mount      string    `json:"mount,omitempty"`
	Device     string    `json:"device,omitempty"` // MAJOR:MINOR
	FileSystem string    `json:"file_system,omitempty"`
	Direction  Direction `json:"direction"`
	Path       Path      `json:"path"`
	Tally
	Routes []Route `json:"routes,omitempty"`
	// Reasons say why I/O was not direct. Notes hold what else is worth knowing.
	Reasons []Finding `json:"reasons,omitempty"`
	Notes   []Finding `json:"notes,omitempty"`
	Files   []string  `json:"files,omitempty"` // a few examples
	// Evidence names the kinds of evidence that the tally comes from.
	Evidence []string `json:"evidence"`
	// HostWide marks counters that any process may have raised.
	HostWide bool `json:"host_wide,omitempty"`
	// Estimated marks bypassed bytes that come from sampling.
	Estimated bool `json:"estimated,omitempty"`
}

const exampleFiles = 3

// Merge adds the I/O of g, which must belong to the same process, mount and direction.
func (f *Flow) Merge(g Flow) {
	f.Tally = f.Plus(g.Tally)
	f.Path = f.Tally.Path()
	f.Routes = Union(f.Routes, g.Routes...)
	f.Reasons = AddFindings(f.Reasons, g.Reasons...)
	f.Notes = AddFindings(f.Notes, g.Notes...)
	f.Files = Union(f.Files, g.Files...)
	f.Files = f.Files[:min(len(f.Files), exampleFiles)]
	f.Evidence = Union(f.Evidence, g.Evidence...)
	f.Estimated = f.Estimated || g.Estimated
}

// Union appends those of more that list does not already hold.
func Union[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
