package doctor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/durable"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/version"
)

const maxCapture = 256 << 20 // thousands of nodes

// capture is the stored form of a survey: "host" for one node, and "nodes" for several.
// A JSON result has the same fields, so it can be audited again too.
type capture struct {
	Schema  int          `json:"schema"`
	Gpufeed string       `json:"gpufeed,omitempty"`
	Taken   time.Time    `json:"taken,omitzero"`
	Host    *survey.Host `json:"host,omitempty"`
	Nodes   []Node       `json:"nodes,omitempty"`
}

// SaveCapture writes surveys to a file.
func SaveCapture(file string, nodes ...Node) error {
	c := capture{Schema: 1, Gpufeed: version.Number, Taken: time.Now().UTC().Truncate(time.Second), Nodes: nodes}
	if len(nodes) == 1 && nodes[0].Host != nil {
		c.Host, c.Nodes = nodes[0].Host, nil
	}
	data, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(file, append(data, '\n'), 0o644)
}

// LoadCaptures reads saved surveys, keeping only the mounts that hold the given paths, if any are given.
// A node that lacks one of them comes with an error in place of its survey.
func LoadCaptures(files, paths []string) ([]Node, error) {
	var all []Node
	var origins []string
	named := map[string]int{}
	for _, file := range gds.Union(nil, files...) {
		nodes, err := loadCapture(file)
		if err != nil {
			return nil, err
		}
		for _, n := range nodes {
			if n.Host != nil {
				if h, err := narrow(*n.Host, paths); err == nil {
					n.Host = &h
				} else {
					n.Host, n.Error = nil, err.Error()
				}
			}
			all, origins = append(all, n), append(origins, file)
			named[n.Name]++
		}
	}
	for i, n := range all { // such as one host before and after a change
		if n.Name == "" || named[n.Name] > 1 {
			all[i].Name = strings.TrimPrefix(n.Name+"@"+origins[i], "@")
		}
	}
	return all, nil
}

func loadCapture(file string) ([]Node, error) {
	data, err := text.ReadFile(file, maxCapture)
	if err != nil {
		return nil, err
	}
	const remedy = "make one with `gpufeed doctor --capture FILE`. For a cufile.json use --config, and for the output of NVIDIA's tools `gpufeed prove --from`"
	var c capture
	start := max(bytes.Index(data, []byte("{\n")), 0) // a prompt may be pasted above
	switch err := json.NewDecoder(bytes.NewReader(data[start:])).Decode(&c); {
	case c.Schema > 1:
		return nil, fmt.Errorf("%s is a version %d capture: upgrade gpufeed to read it", file, c.Schema)
	case err != nil:
		return nil, fmt.Errorf("%s is not a whole capture (%w): %s", file, err, remedy)
	case c.Schema != 1 || c.Host == nil && len(c.Nodes) == 0:
		return nil, fmt.Errorf("%s is not a capture: %s", file, remedy)
	case c.Host != nil:
		return []Node{{Name: c.Host.Name, Host: c.Host}}, nil
	}
	return c.Nodes, nil
}

func narrow(h survey.Host, paths []string) (survey.Host, error) {
	if len(paths) == 0 {
		return h, nil
	}
	var table host.Mounts
	var points []string
	for _, m := range h.Mounts {
		table, points = append(table, host.Mount{Point: m.Point}), append(points, m.Point)
	}
	wanted := map[string]bool{}
	for _, p := range paths {
		m, ok := table.Containing(path.Clean(p))
		if !ok {
			return h, fmt.Errorf("the capture has no mount that holds %s; it has %s", p, text.List("and", points...))
		}
		wanted[m.Point] = true
	}
	h.Mounts = slices.DeleteFunc(h.Mounts, func(m survey.Mount) bool { return !wanted[m.Point] })
	return h, nil
}
