package telemetry

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// annotated gives a phase of 10 s gauges that were read once a second, each with a limit of 100.
func annotated(onHost result.Saturation, values map[string][]float64) result.Phase {
	p := result.Phase{Started: time.Unix(1000, 0), Seconds: 10, Edges: []float64{0, 2, 4, 6, 8, 10}, Saturation: onHost}
	all := &Gauges{}
	for name, series := range values {
		g := &gauge{Gauge: scenario.Gauge{Name: name, Limit: 100, Every: time.Second}}
		for i, v := range series {
			g.readings = append(g.readings, reading{p.Started.Add(time.Duration(i)*time.Second + time.Millisecond), v})
		}
		all.gauges = append(all.gauges, g)
	}
	all.Annotate(&p)
	return p
}

func TestAGaugeCanBeWhatSaturatedFirst(t *testing.T) {
	ramp, late := []float64{10, 30, 50, 70, 92, 100, 100}, []float64{50, 50, 50, 50, 50, 95, 99, 99}
	blip, none := []float64{10, 100, 10, 10}, result.Saturation{Resource: result.Unsaturated}
	for _, c := range []struct {
		onHost result.Saturation
		gauges map[string][]float64
		want   string
	}{
		{none, map[string][]float64{"buffer": ramp, "controller": late, "queue": blip}, "buffer reached 92, against its limit of 100, 4.0 s into"},
		{result.Saturation{Resource: "network", At: 1, Evidence: "eth0"}, map[string][]float64{"buffer": ramp}, "eth0"},
		{result.Saturation{Resource: "disk", At: 3.5, Evidence: "nvme0n1"}, map[string][]float64{"buffer": ramp}, "buffer reached"},
		{none, map[string][]float64{"buffer": {10, 20}, "queue": {70, 60}}, "queue came nearest, at 70%"},
	} {
		testkit.WantText(t, annotated(c.onHost, c.gauges).Saturation.Evidence, c.want)
	}
}

func TestAGaugeThatFallsSilentLeavesAGapNotAZero(t *testing.T) {
	p := annotated(result.Saturation{}, map[string][]float64{"buffer": {1, 5, 3, 2}, "dead": nil})
	if got := fmt.Sprint(p.Telemetry[0].Values); len(p.Telemetry) != 1 || got != "[5 3 NaN NaN NaN]" || p.UnreadGauges["dead"] == "" {
		t.Errorf("values %s, unread %v", got, p.UnreadGauges)
	}
}

func TestScrapedSeries(t *testing.T) {
	const page = "# TYPE sent counter\r\nsent{port=\"1\"} %d\r\nsent{port=\"2\"} 7\r\nused{port=\"1\"} 3\r\nused{port=\"2\",rack=\"a\"} 8\r\nused_max 99\r\nused{port=\"3\"} NaN\r\n"
	at := time.Unix(0, 0)
	read := func(s *source, sent int) float64 {
		at = at.Add(2 * time.Second)
		v, err := s.highest(fmt.Appendf(nil, page, sent), at)
		testkit.Must(t, err)
		return v
	}
	used, port, sent := &source{}, &source{}, &source{}
	used.Metric, port.Metric, port.Labels, sent.Metric = "used", "used", map[string]string{"port": "1"}, "sent"
	if got := fmt.Sprint(read(used, 0), read(port, 0), read(sent, 100), read(sent, 300), read(sent, 5)); got != "8 3 NaN 100 0" {
		t.Errorf("the highest, one port, and a counter's first, second and reset readings: %s", got)
	}
	port.Labels["port"] = "9"
	if _, err := port.highest(fmt.Appendf(nil, page, 0), at); err == nil {
		t.Error("a series that is not there was read")
	}
}

func TestQueriesToARealPrometheus(t *testing.T) {
	url := testkit.Prometheus(t, "", "")
	for query, want := range map[string]string{
		`vector(3) or label_replace(vector(7), "a", "b", "", "")`: "7 <nil>",
		"1.5":        "1.5 <nil>",
		"absent_one": "gives no value",
		"up[1m]":     "gives a matrix",
		"rate(":      "parse error",
	} {
		v, err := (&source{Gauge: scenario.Gauge{URL: url, Query: query}}).read(t.Context())
		testkit.WantText(t, fmt.Sprint(v, err), want)
	}
}

func TestSecretsAreSentAndNeverShown(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sesame" || r.URL.Path != "/metrics" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		fmt.Fprintln(w, "used 4")
	}))
	defer server.Close()
	token := filepath.Join(testkit.Tree(t, map[string]string{"token": "\ufeffsesame\r\n"}), "token")
	if v, err := (&source{Gauge: scenario.Gauge{URL: server.URL, Metric: "used", TokenFile: token}}).read(t.Context()); v != 4 {
		t.Errorf("got %v, %v", v, err)
	}
	_, err := (&source{Gauge: scenario.Gauge{URL: strings.Replace(server.URL, "//", "//me:hunter2@", 1) + "/?key=hunter2", Metric: "used"}}).read(t.Context())
	if testkit.WantText(t, fmt.Sprint(err), "answered 401"); strings.Contains(fmt.Sprint(err), "hunter2") {
		t.Error(err)
	}
}

func FuzzScrape(f *testing.F) {
	f.Add([]byte("# TYPE used gauge\nused{a=\"b\"} 1e3 17\n"))
	f.Fuzz(func(t *testing.T, page []byte) {
		if v, err := (&source{Gauge: scenario.Gauge{Metric: "used"}}).highest(page, time.Now()); err == nil && math.IsInf(v, 0) {
			t.Errorf("read %v", v)
		}
	})
}
