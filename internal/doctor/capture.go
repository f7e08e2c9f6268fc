package doctor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/durable"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/version"
)

const maxCapture = 16 << 20

// capture is the stored form of a survey. A JSON result has the same "schema" and "host", so it
// can be audited again too.
type capture struct {
	Schema  int          `json:"schema"`
	Gpufeed string       `json:"gpufeed,omitempty"`
	Taken   time.Time    `json:"taken,omitzero"`
	Host    *survey.Host `json:"host"`
}

// SaveCapture writes a survey to a file.
func SaveCapture(file string, h survey.Host) error {
	data, err := json.MarshalIndent(capture{Schema: 1, Gpufeed: version.Number, Taken: time.Now().UTC().Truncate(time.Second), Host: &h}, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(file, append(data, '\n'), 0o644)
}

// LoadCapture reads a saved survey, keeping only the mounts that hold the given paths, if any are given.
func LoadCapture(file string, paths []string) (survey.Host, error) {
	data, err := text.ReadFile(file, maxCapture)
	if err != nil {
		return survey.Host{}, err
	}
	const remedy = "make one with `gpufeed doctor --capture FILE`. For a cufile.json use --config, and for the output of NVIDIA's tools `gpufeed prove --from`"
	var c capture
	start := max(bytes.Index(data, []byte("{\n")), 0) // a prompt may be pasted above
	switch err := json.NewDecoder(bytes.NewReader(data[start:])).Decode(&c); {
	case c.Schema > 1:
		return survey.Host{}, fmt.Errorf("%s is a version %d capture: upgrade gpufeed to read it", file, c.Schema)
	case err != nil:
		return survey.Host{}, fmt.Errorf("%s is not a whole capture (%w): %s", file, err, remedy)
	case c.Schema != 1 || c.Host == nil:
		return survey.Host{}, fmt.Errorf("%s is not a capture: %s", file, remedy)
	}
	return narrow(*c.Host, paths)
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
