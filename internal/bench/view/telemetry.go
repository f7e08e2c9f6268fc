package view

import (
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/units"
)

// hostTable has the main signals that were measured, each by its busiest source.
func hostTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase"}}
	for _, p := range r.Phases {
		t.Add(p.Name)
	}
	for _, column := range [][2]string{
		{"benchmark-cpu", "Own CPU"}, {"cpu", "All CPU"}, {"disk-queue", "Disk queue"}, {"write-amplification", "Write amp."},
		{"network-receive", "Net in"}, {"network-send", "Net out"}, {"client-read-latency", "Client read"}, {"client-write-latency", "Client write"},
	} {
		t.Header = append(t.Header, column[1])
		for i, p := range r.Phases {
			highest, cell := -1.0, ""
			for _, s := range p.Telemetry {
				if s.Name == column[0] && s.Limit == 0 && s.Mean > highest {
					highest, cell = s.Mean, format(s.Unit, s.Mean)
				}
			}
			t.Rows[i] = append(t.Rows[i], cell)
		}
	}
	return t.Filled()
}

func gaugeTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Gauge", "Mean", "Peak", "Limit", "Peak of limit"}}
	for _, p := range r.Phases {
		for _, s := range p.Telemetry {
			if s.Limit > 0 {
				t.Add(p.Name, s.Name, units.Digits(s.Mean), units.Digits(s.Peak), units.Digits(s.Limit), units.Percent(s.Peak/s.Limit))
			}
		}
	}
	return t
}

func telemetryTable(r *result.Result) report.Table {
	t := report.Table{Header: []string{"Phase", "Signal", "Mean"}}
	for _, p := range r.Phases {
		for _, s := range p.Telemetry {
			t.Add(p.Name, signalName(s), format(s.Unit, s.Mean))
		}
	}
	return t
}

func signalName(s result.Signal) string { return strings.TrimSpace(s.Name + " " + s.Source) }

func format(unit string, v float64) string {
	switch unit {
	case "ratio":
		return units.Percent(v)
	case "seconds":
		return units.Seconds(v)
	case "bytes_per_second":
		return units.Rate(v)
	case "per_second":
		return units.Digits(v) + "/s"
	}
	return units.Digits(v)
}

func unmeasured(r *result.Result) (facts report.Facts) {
	reasons := map[string]string{}
	for _, p := range r.Phases {
		maps.Copy(reasons, p.Unmeasured)
	}
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		facts.Add("No "+name, reasons[name])
	}
	return facts
}
