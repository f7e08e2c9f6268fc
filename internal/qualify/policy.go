package qualify

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/form"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// DefaultPolicy is both the defaults and the example that users start from.
//
//go:embed policy.yaml
var DefaultPolicy string

// Policy is what storage must show. policy.yaml describes each field.
type Policy struct {
	Name      string
	Size      int64
	Telemetry []scenario.Gauge
	rules     map[string]*rule // by line

	Baseline struct {
		For         time.Duration
		Read, Write float64
	}
	QoS struct {
		For, ReadP99, OpenP99, Pause time.Duration
		ReservedShare, ReservedRate  float64
	}
	GPU struct {
		For                   time.Duration
		GPUs                  int
		Preset, Checkpoint    string
		Retained, Utilisation float64
	}
	Soak struct {
		For, Timeout time.Duration
	}
	Failover struct {
		For, Gap time.Duration
		Paths    int
		Down, Up string
		Operator bool
	}
	Monitoring struct {
		Agent, Prometheus, TokenFile string
	}
}

// rule says whether a line is run, and whether it decides.
type rule struct{ skip, optional bool }

// LoadPolicy reads a policy file over the defaults. With no path it returns those.
func LoadPolicy(path string) (Policy, error) {
	if path == "" {
		return parsePolicy(nil)
	}
	source, err := text.ReadFile(path, 1<<20)
	if err != nil {
		return Policy{}, err
	}
	p, err := parsePolicy(source)
	if len(bytes.TrimSpace(source)) == 0 {
		err = fmt.Errorf("%w; `gpufeed qualify --print` prints one to start from", form.ErrEmpty)
	}
	if err != nil {
		return p, fmt.Errorf("%s: %w", path, err)
	}
	p.Name = path
	return p, nil
}

func parsePolicy(source []byte) (Policy, error) {
	p := Policy{rules: map[string]*rule{}}
	err := p.fields().Parse([]byte(DefaultPolicy))
	if err == nil {
		if err = p.fields().Parse(source); errors.Is(err, form.ErrEmpty) {
			err = nil
		}
	}
	switch f := p.Failover; {
	case err != nil:
		return p, err
	case f.Operator && f.Down+f.Up != "":
		return p, errors.New("failover: give either `operator` or the commands `down` and `up`")
	case f.Up != "" && f.Down == "":
		return p, errors.New("failover: `up` needs a `down`")
	}
	return p, nil
}

func (p *Policy) fields() form.Fields {
	b, q, g, f, m := &p.Baseline, &p.QoS, &p.GPU, &p.Failover, &p.Monitoring
	fields := form.Fields{"version": form.Version(1), "size": form.Size(&p.Size), "telemetry": scenario.Gauges(&p.Telemetry)}
	for line, own := range map[string]form.Fields{
		"baseline": {"for": form.Duration(&b.For), "read": nodeRateField(&b.Read, "a rate such as 4GB/s"), "write": nodeRateField(&b.Write, "a rate such as 2GB/s")},
		"qos": {
			"for": form.Duration(&q.For), "reserved": form.OrShare(&q.ReservedShare, nodeRateField(&q.ReservedRate, "a share such as 70%, or a rate such as 500MB/s")),
			"read_p99": form.Duration(&q.ReadP99), "open_p99": form.Duration(&q.OpenP99), "pause": form.Duration(&q.Pause),
		},
		"gpu": {
			"for": form.Duration(&g.For), "gpus": form.Count(&g.GPUs), "retained": form.Share(&g.Retained), "utilisation": form.Share(&g.Utilisation),
			"preset": form.Choice(&g.Preset, scenario.Presets()...), "checkpoint": form.Choice(&g.Checkpoint, scenario.Models()...),
		},
		"soak": {"for": form.Duration(&p.Soak.For), "timeout": form.Duration(&p.Soak.Timeout)},
		"failover": {
			"for": form.Duration(&f.For), "gap": form.Duration(&f.Gap), "paths": form.Count(&f.Paths),
			"down": form.Word(&f.Down), "up": form.Word(&f.Up), "operator": form.Flag(&f.Operator),
		},
		"gds":        {},
		"monitoring": {"agent": form.URL(&m.Agent), "prometheus": form.URL(&m.Prometheus), "token_file": form.Word(&m.TokenFile)},
	} {
		fields[line] = p.section(line, own)
	}
	return fields
}

// nodeRateField refuses a bare number: 4 bytes a second, where 4GB/s was meant, would pass any storage.
func nodeRateField(into *float64, example string) form.Decoder {
	return form.Positive(into, func(s string) (float64, error) {
		if _, err := strconv.ParseFloat(s, 64); err == nil {
			return 0, errors.New("the unit is missing; give " + example)
		}
		return units.ParseRate(s)
	})
}

// section reads a line's own keys, and the two that every line has.
func (p *Policy) section(line string, own form.Fields) form.Decoder {
	if p.rules[line] == nil {
		p.rules[line] = &rule{}
	}
	var skip, required *bool
	maps.Copy(own, form.Fields{"skip": form.Optional(&skip, form.Flag), "required": form.Optional(&required, form.Flag)})
	return form.Decoder(own.Decode).Then(func() error {
		if skip != nil && required != nil && *skip && *required {
			return fmt.Errorf("%s cannot be both skipped and required", line)
		}
		if r := p.rules[line]; required != nil {
			*r = rule{skip: skip != nil && *skip, optional: !*required}
		} else if skip != nil {
			r.skip = *skip
		}
		return nil
	})
}

// Only skips every line but the named ones, which it requires.
func (p *Policy) Only(names []string) error {
	for _, name := range names {
		if p.rules[name] == nil {
			return fmt.Errorf("there is no line %q; choose from %s", name, text.List("and", Lines()...))
		}
	}
	for name, r := range p.rules {
		*r = rule{skip: !slices.Contains(names, name)}
	}
	return nil
}
