// Package support predicts, from a survey of a host, whether each mount can go direct. It is a
// pure function of the survey. A prediction is never proof.
package support

import (
	"fmt"
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
)

// Verdict is the prediction for one mount.
type Verdict struct {
	Mount   string   `json:"mount"`
	Paths   []string `json:"paths,omitempty"`
	Storage string   `json:"storage"`
	Read    Outlook  `json:"read"`
	Write   Outlook  `json:"write"`
	// Warnings stop nothing.
	Warnings []gds.Finding `json:"warnings,omitempty"`
}

// Outlook is the prediction for one direction.
type Outlook struct {
	Capable gds.Answer `json:"capable"`
	// Route is the one that cuFile would take, if Capable is yes.
	Route gds.Route `json:"route,omitempty"`
	// Expect is what prove should say of cuFile I/O: direct, compat, failed or unknown.
	Expect gds.Path `json:"expect"`
	// Blockers stand in the way of every route, or could not be checked.
	Blockers []gds.Finding `json:"blockers,omitempty"`
	// Routes holds each route that the matrix does not rule out, with what stands in its way alone.
	Routes []RouteOutlook `json:"routes,omitempty"`
}

// RouteOutlook is the prediction for one route.
type RouteOutlook struct {
	Route    gds.Route     `json:"route"`
	Capable  gds.Answer    `json:"capable"`
	Blockers []gds.Finding `json:"blockers,omitempty"`
}

// Of returns the outlook of a direction.
func (v Verdict) Of(direction gds.Direction) Outlook {
	if direction == gds.Write {
		return v.Write
	}
	return v.Read
}

// Nearest returns the route with the least in its way. A route that the sources do not vouch for comes last.
func (o Outlook) Nearest() (RouteOutlook, bool) {
	if len(o.Routes) == 0 {
		return RouteOutlook{}, false
	}
	cost := func(r RouteOutlook) int {
		if slices.ContainsFunc(r.Blockers, func(f gds.Finding) bool { return f.Code == unlisted }) {
			return 100 + len(r.Blockers)
		}
		return len(r.Blockers)
	}
	return slices.MinFunc(o.Routes, func(a, b RouteOutlook) int { return cost(a) - cost(b) }), true
}

// Obstacles returns the blockers of every route, then those of the nearest.
func (o Outlook) Obstacles() []gds.Finding {
	nearest, _ := o.Nearest()
	return slices.Concat(o.Blockers, nearest.Blockers)
}

// audit holds what the rules need to judge one mount.
type audit struct {
	host     survey.Host
	mount    survey.Mount
	rules    []Rule
	library  gds.Version
	settings config.Settings
}

// Judge predicts the path of cuFile I/O on one mount of a host.
func Judge(h survey.Host, m survey.Mount) Verdict {
	library := h.Library().Version
	a := audit{host: h, mount: m, rules: rulesFor(m), library: library, settings: h.Config.For(library).Settings()}
	v := Verdict{Mount: m.Point, Storage: describe(m), Read: a.outlook(gds.Read), Write: a.outlook(gds.Write), Warnings: a.warnings()}
	for _, path := range m.Paths {
		v.Paths = append(v.Paths, path.Name)
	}
	return v
}

func (a audit) outlook(direction gds.Direction) Outlook {
	fatal := a.fatal(direction)
	o := Outlook{Capable: gds.No, Blockers: slices.Concat(fatal, a.hostBlockers(), a.storageBlockers(), a.directionBlockers(direction))}
	for _, route := range []gds.Route{gds.P2PDMA, gds.NvidiaFS, gds.RDMA} { // in cuFile's order of preference
		r, possible := a.route(route)
		if !possible {
			continue
		}
		r.Capable = answer(slices.Concat(o.Blockers, r.Blockers))
		o.Routes = append(o.Routes, r)
		if r.Capable == gds.Yes && o.Capable != gds.Yes {
			o.Capable, o.Route = gds.Yes, route
		} else if r.Capable == gds.Unsure && o.Capable == gds.No {
			o.Capable = gds.Unsure
		}
	}

	compatAllowed := a.settings.Bool("properties.allow_compat_mode", true) || a.settings.Bool("properties.force_compat_mode", false)
	switch {
	case o.Capable == gds.Yes:
		o.Expect = gds.Direct
	case len(fatal) > 0:
		o.Expect = gds.Failed
	case o.Capable == gds.Unsure:
		o.Expect = gds.Unknown
	case !compatAllowed && !a.fallsBackRegardless(direction):
		o.Expect = gds.Failed
		o.Blockers = append(o.Blockers, gds.CompatRefused.Found(gds.Blocker, "properties.allow_compat_mode is false"))
	case a.rules[0].Source == "" && !isLocal(a.mount): // cuFile may refuse a file system that it does not know
		o.Expect = gds.Unknown
	default:
		o.Expect = gds.Compat
	}
	return o
}

// fallsBackRegardless reports whether only the write switch is in the way: those writes use POSIX
// I/O even when compatibility mode is off.
func (a audit) fallsBackRegardless(direction gds.Direction) bool {
	return direction == gds.Write && a.rules[0].writeSwitch != "" && a.outlook(gds.Read).Capable != gds.No
}

const unlisted = "not-in-matrix"

func (a audit) route(route gds.Route) (RouteOutlook, bool) {
	r := RouteOutlook{Route: route}
	for _, rule := range a.rules {
		switch cell := rule.cell(route); {
		case cell == gds.No, cell == "" && route == gds.RDMA && a.mount.Block != nil:
			return r, false
		case cell == "":
			r.Blockers = gds.AddFindings(r.Blockers, gds.Finding{
				Code: unlisted, Severity: gds.Unchecked, Source: rule.Source,
				Summary: fmt.Sprintf("NVIDIA's documents do not settle whether %s serves %s", route, rule.Storage),
				Remedy:  "`gpufeed prove --probe PATH` will tell.",
			})
		}
	}
	switch route {
	case gds.NvidiaFS:
		r.Blockers = append(r.Blockers, a.nvidiaFSBlockers()...)
	case gds.P2PDMA:
		r.Blockers = append(r.Blockers, a.p2pdmaBlockers()...)
	case gds.RDMA:
		r.Blockers = append(r.Blockers, a.rdmaBlockers()...)
	}
	return r, true
}

func answer(findings []gds.Finding) gds.Answer {
	switch {
	case gds.Has(findings, gds.Blocker):
		return gds.No
	case gds.Has(findings, gds.Unchecked):
		return gds.Unsure
	}
	return gds.Yes
}

// findings collects the results of rules.
type findings []gds.Finding

func (f *findings) add(severity gds.Severity, cause gds.Cause, evidence string) {
	*f = gds.AddFindings(*f, cause.Found(severity, evidence))
}

func cause(code, summary, remedy, source string) gds.Cause {
	return gds.Cause{Code: code, Summary: summary, Remedy: remedy, Source: source}
}
