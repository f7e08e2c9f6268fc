// Package doctor audits a host for GPUDirect Storage: which mounts can go direct, what stands in
// the way, and which drive or NIC suits each GPU.
package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/support"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Result is the audit.
type Result struct {
	Schema int               `json:"schema"`
	Answer string            `json:"answer"`
	Mounts []support.Verdict `json:"mounts"`
	// Warnings concern the whole host: its GPUs, kernel, modules and PCIe links.
	Warnings []gds.Finding `json:"warnings"`
	// Config holds what libcufile would refuse or ignore in cufile.json and the environment.
	Config    []gds.Finding `json:"config"`
	Pairings  []Pairing     `json:"pairings"`
	Multipath []Multipath   `json:"multipath"`
	Host      survey.Host   `json:"host"`
}

// Audit judges a survey. It does no I/O, so a capture gives the same result anywhere.
func Audit(h survey.Host) Result {
	tree := newTree(h)
	r := Result{
		Schema: 1, Host: h, Mounts: []support.Verdict{}, Multipath: []Multipath{},
		Warnings: append(append([]gds.Finding{}, support.HostWarnings(h)...), tree.linkFindings()...),
		Config:   append([]gds.Finding{}, h.Config.Lint(h.Library().Version)...),
		Pairings: tree.pairings(),
	}
	for _, m := range h.Mounts {
		r.Mounts = append(r.Mounts, support.Judge(h, m))
	}
	for _, s := range h.Subsystems {
		r.Multipath = append(r.Multipath, auditMultipath(s, h.NVMeMultipath))
	}
	r.Answer = r.answer()
	return r
}

// Incapable lists the mounts that are not known to be capable in every given direction.
func (r Result) Incapable(directions ...gds.Direction) []string {
	var points []string
	for _, v := range r.Mounts {
		if slices.ContainsFunc(directions, func(d gds.Direction) bool { return v.Of(d).Capable != gds.Yes }) {
			points = append(points, v.Mount)
		}
	}
	return points
}

func (r Result) answer() string {
	if len(r.Mounts) == 0 {
		return "No storage mount was found; name the folder that holds your data."
	}
	if len(r.Mounts) == 1 {
		return mountAnswer(r.Mounts[0])
	}
	var capable []string
	for _, v := range r.Mounts {
		if v.Read.Capable == gds.Yes && v.Write.Capable != gds.Yes {
			capable = append(capable, v.Mount+" (reads only)")
		} else if v.Read.Capable == gds.Yes {
			capable = append(capable, v.Mount)
		}
	}
	if len(capable) > 0 {
		return fmt.Sprintf("%d of %s can go direct: %s. That is capability, not proof.", len(capable), units.Plural(len(r.Mounts), "mount"), text.List("and", capable...))
	}
	nearest := slices.MinFunc(r.Mounts, func(a, b support.Verdict) int { return distance(a.Read) - distance(b.Read) })
	return fmt.Sprintf("None of the %d mounts is known to be capable. The nearest: %s", len(r.Mounts), mountAnswer(nearest))
}

// distance ranks outlooks by how much must change before they can go direct.
func distance(o support.Outlook) int {
	if len(o.Routes) == 0 {
		return 1000
	}
	return len(o.Obstacles())
}

func mountAnswer(v support.Verdict) string {
	switch {
	case v.Read.Capable == gds.Yes && v.Write.Capable == gds.Yes:
		return fmt.Sprintf("%s can go direct both ways, by %s. That is capability, not proof.", v.Mount, v.Read.Route)
	case v.Read.Capable == gds.Yes:
		return fmt.Sprintf("%s can go direct by %s for reads only. %s", v.Mount, v.Read.Route, firstObstacle(v.Write))
	case v.Read.Capable == gds.Unsure:
		return fmt.Sprintf("Whether %s can go direct is unknown. %s", v.Mount, firstObstacle(v.Read))
	}
	outcome := map[gds.Path]string{gds.Compat: ": cuFile will fall back to host memory", gds.Failed: ": cuFile will fail on it"}[v.Read.Expect]
	return fmt.Sprintf("%s cannot go direct%s. %s", v.Mount, outcome, firstObstacle(v.Read))
}

func firstObstacle(o support.Outlook) string {
	obstacles := o.Obstacles()
	if len(obstacles) == 0 {
		return ""
	}
	first := max(slices.IndexFunc(obstacles, func(f gds.Finding) bool { return f.Severity == gds.Blocker }), 0)
	return strings.TrimSuffix(obstacles[first].Summary, ".") + "."
}
