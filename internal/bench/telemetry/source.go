package telemetry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/prom"
)

var errNoReading = errors.New("no reading fell within the phase")

// source reads one gauge. Of several series it takes the highest, since the
// fullest port or controller is the one that limits.
type source struct {
	scenario.Gauge
	counters map[string]reading // the last scrape, by series
}

// read returns NaN when there is nothing to say yet.
func (s *source) read(ctx context.Context) (float64, error) {
	server := prom.Server{URL: s.URL, TokenFile: s.TokenFile}
	if s.Query != "" {
		return query(ctx, server, s.Query)
	}
	page, err := server.Scrape(ctx)
	if err != nil {
		return 0, err
	}
	return s.highest(page, time.Now())
}

func query(ctx context.Context, server prom.Server, expression string) (float64, error) {
	var data struct {
		ResultType string
		Result     []any
	}
	if err := server.Ask(ctx, "query", url.Values{"query": {expression}}, &data); err != nil {
		return 0, err
	}
	samples := data.Result
	if data.ResultType == "scalar" {
		samples = []any{map[string]any{"value": data.Result}}
	} else if data.ResultType != "vector" {
		return 0, fmt.Errorf("the query gives a %s; make it an instant value, such as rate(...[10s])", data.ResultType)
	}
	most := math.Inf(-1)
	for _, sample := range samples {
		series, _ := sample.(map[string]any)
		if pair, _ := series["value"].([]any); len(pair) == 2 {
			if v, err := strconv.ParseFloat(fmt.Sprint(pair[1]), 64); err == nil && finite(v) {
				most = max(most, v)
			}
		}
	}
	if !finite(most) {
		return 0, errors.New("the query gives no value")
	}
	return most, nil
}

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// highest finds the metric in a scraped page. A counter gives its rate since the last.
func (s *source) highest(page []byte, now time.Time) (float64, error) {
	var wanted bytes.Buffer // an exporter may serve megabytes of other metrics
	counts := strings.HasSuffix(s.Metric, "_total")
	for line := range bytes.Lines(page) {
		line = bytes.TrimSpace(line)
		counts = counts || string(line) == "# TYPE "+s.Metric+" counter"
		if rest, ok := bytes.CutPrefix(line, []byte(s.Metric)); ok && len(rest) > 0 && strings.Contains("{ \t", string(rest[0])) {
			wanted.Write(line)
			wanted.WriteByte('\n')
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(&wanted)
	if err != nil {
		return 0, err
	}
	most, found, counters := math.Inf(-1), false, map[string]reading{}
	for _, series := range families[s.Metric].GetMetric() {
		v := series.GetUntyped().GetValue()
		key, matches := s.identify(series)
		if !matches || !finite(v) {
			continue
		}
		found, counters[key] = true, reading{now, v}
		if !counts {
			most = max(most, v)
		} else if before, known := s.counters[key]; known && v >= before.value {
			most = max(most, (v-before.value)/now.Sub(before.at).Seconds())
		}
	}
	switch s.counters = counters; {
	case !found:
		return 0, fmt.Errorf("the endpoint has no series of %s with those labels", s.Metric)
	case !finite(most):
		return math.NaN(), nil
	}
	return most, nil
}

func (s *source) identify(series *dto.Metric) (key string, matches bool) {
	matched := 0
	for _, label := range series.GetLabel() {
		key += strconv.Quote(label.GetName() + "=" + label.GetValue())
		if want, given := s.Labels[label.GetName()]; given && want == label.GetValue() {
			matched++
		}
	}
	return key, matched == len(s.Labels)
}
