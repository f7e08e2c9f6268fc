package scenario

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestHostsAreSharedOutWithNoneLeftOver(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, share := rapid.IntRange(2, 2000).Draw(t, "hosts"), float64(rapid.IntRange(1, 99).Draw(t, "percent"))/100
		readers, writers := Role{Hosts: share}, Role{Hosts: 1 - share, HostsFrom: share}
		reading := 0
		for i := range n {
			if readers.On(i, n) == writers.On(i, n) {
				t.Fatalf("host %d has both roles or neither", i)
			} else if readers.On(i, n) {
				reading++
			}
		}
		if off := float64(reading) - share*float64(n); reading == 0 || reading == n || off > 1 || off < -1 {
			t.Fatalf("%d hosts read", reading)
		}
		if !readers.On(0, 1) || !writers.On(0, 1) {
			t.Fatal("a lone process must play both")
		}
	})
}

func TestGauges(t *testing.T) {
	for gauge, want := range map[string]string{
		`{endpoint: "http://s:9100", metric: 'used{port="a,\"b", rack = "7",}', limit: 16MiB}`: `used map[port:a,"b rack:7] 1.6777216e+07`,
		`{Prometheus: "https://p", Query: max(cpu), Limit: 90%}`:                               "max(cpu) map[] 0.9",
		`{prometheus: "http://p", query: q, limit: 5ms}`:                                       "0.005",
		`{prometheus: "http://p", query: q, limit: 12GB/s}`:                                    "1.2e+10",
		`{prometheus: "http://p", query: q}`:                                                   "needs a `limit`",
		`{prometheus: "http://p", metric: m, limit: 1}`:                                        "either `endpoint` and `metric`",
		`{prometheus: "p:9090", query: q, limit: 1}`:                                           "an address such as",
		`{endpoint: "http://s", metric: 'used{port=~"1.*"}', limit: 1}`:                        "use a query",
	} {
		s, err := Parse([]byte("telemetry: [" + gauge + "]"))
		got := fmt.Sprint(err)
		if err == nil {
			g := s.Telemetry[0]
			got = fmt.Sprint(g.Metric+g.Query, " ", g.Labels, g.Limit)
		}
		testkit.WantText(t, got, want)
	}
}
