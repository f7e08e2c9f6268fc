package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/form"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Gauge is a measure that a switch or a storage server exports, and its limit.
// It is a Query to a Prometheus, or a Metric at an exporter's endpoint.
type Gauge struct {
	Name   string
	URL    string
	Query  string
	Metric string
	Labels map[string]string // that a series of the metric must have
	Limit  float64
	Every  time.Duration
	// TokenFile holds a bearer token.
	TokenFile string
}

// Gauges reads a `telemetry:` list.
func Gauges(into *[]Gauge) form.Decoder {
	return form.List(into, gaugeFields).Then(func() error {
		seen := map[string]bool{}
		for _, g := range *into {
			if seen[g.Name] {
				return fmt.Errorf("two gauges are named %q", g.Name)
			}
			seen[g.Name] = true
		}
		return nil
	})
}

func gaugeFields(g *Gauge) form.Decoder {
	var endpoint, prometheus, selector string
	return form.Decoder(form.Fields{
		"name":       form.Word(&g.Name),
		"endpoint":   form.URL(&endpoint),
		"metric":     form.Word(&selector),
		"prometheus": form.URL(&prometheus),
		"query":      form.Word(&g.Query),
		"limit":      form.Positive(&g.Limit, quantity),
		"every":      form.Duration(&g.Every),
		"token_file": form.Word(&g.TokenFile),
	}.Decode).Then(func() (err error) {
		g.Name, g.URL, g.Every = cmp.Or(g.Name, selector, g.Query), endpoint+prometheus, cmp.Or(g.Every, time.Second)
		scraped := endpoint != "" && selector != "" && prometheus+g.Query == ""
		switch queried := prometheus != "" && g.Query != "" && endpoint+selector == ""; {
		case !scraped && !queried:
			return errors.New("a gauge needs either `endpoint` and `metric`, or `prometheus` and `query`")
		case g.Limit == 0:
			return fmt.Errorf("gauge %s needs a `limit`: the value at which it is saturated", g.Name)
		case g.Every < 100*time.Millisecond:
			return errors.New("`every` must be 100ms or more")
		case scraped:
			g.Metric, g.Labels, err = parseSelector(selector)
		}
		return err
	})
}

// quantity reads a limit in the metric's own unit: 64, 90%, 16MiB, 12GB/s or 5ms.
func quantity(s string) (float64, error) {
	if v, err := strconv.ParseFloat(s, 64); err == nil && !math.IsNaN(v) && !math.IsInf(v, 0) {
		return v, nil
	}
	if strings.HasSuffix(s, "%") {
		return units.ParseRatio(s)
	}
	if strings.HasSuffix(s, "s") && !strings.HasSuffix(s, "/s") {
		d, err := units.ParseDuration(s)
		return d.Seconds(), err
	}
	return units.ParseRate(s)
}

var (
	selectorPattern = regexp.MustCompile(`^([a-zA-Z_:][\w:]*)\s*(?:\{(.*)\})?$`)
	labelPattern    = regexp.MustCompile(`^\s*(\w+)\s*=\s*("(?:[^"\\]|\\.)*")\s*(?:,|$)`)
)

func parseSelector(s string) (name string, labels map[string]string, err error) {
	wrong := fmt.Errorf(`metric %s is not of the form name{label="value"}; for anything more, use a query`, s)
	parts := selectorPattern.FindStringSubmatch(s)
	if parts == nil {
		return "", nil, wrong
	}
	labels = map[string]string{}
	for rest := parts[2]; strings.TrimSpace(rest) != ""; {
		label := labelPattern.FindStringSubmatch(rest)
		if label == nil {
			return "", nil, wrong
		}
		if labels[label[1]], err = strconv.Unquote(label[2]); err != nil {
			return "", nil, wrong
		}
		rest = rest[len(label[0]):]
	}
	return parts[1], labels, nil
}
