//go:build acceptance

package watch_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// prometheus scrapes a node with the shipped rules, their minutes made seconds, and returns a function that queries it.
func prometheus(t *testing.T, n *node) func(query string) []map[string]string {
	rules := regexp.MustCompile(`(\[|for: )(\d+)m`).ReplaceAllString(read(t, "deploy", "prometheus", "alerts.yml"), "$1${2}s")
	dir := testkit.Tree(t, map[string]string{"alerts.yml": rules, "prometheus.yml": fmt.Sprintf(`
global: {scrape_interval: 500ms, evaluation_interval: 500ms}
rule_files: [alerts.yml]
scrape_configs: [{job_name: gpufeed, static_configs: [{targets: [%q]}]}]`, n.address)})
	address := listening(t, testkit.Command(t, "prometheus", "--config.file", dir+"/prometheus.yml", "--storage.tsdb.path", dir+"/data", "--web.listen-address", "127.0.0.1:0"))
	testkit.Eventually(t, "Prometheus", func() bool { return strings.Contains(fetch(t, "http://"+address+"/-/ready"), "is Ready") })
	return func(query string) (series []map[string]string) {
		var answer struct {
			Status, Error string
			Data          struct {
				Result []struct{ Metric map[string]string }
			}
		}
		testkit.Must(t, json.Unmarshal([]byte(fetch(t, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))), &answer))
		if answer.Status != "success" {
			t.Errorf("%s: %s", query, answer.Error)
		}
		for _, r := range answer.Data.Result {
			series = append(series, r.Metric)
		}
		return series
	}
}

func TestAStallFiresTheAlertWithItsCauseAndThenClears(t *testing.T) {
	m, library := slowFiles(t, slowfs.Open, 40*time.Millisecond), fakegpu.NVML(t)
	n := newNode(t).start(t, []string{"--interval", "500ms", "--window", "5s"}, "env", "LD_LIBRARY_PATH="+filepath.Dir(library))
	query := prometheus(t, n)
	victim := n.job(t, planted("--sample", "file", "--source", m.Dir+"/small", "--step", "0.05"))
	fakegpu.Set(t, library, "pid", pid(victim))
	culprit := n.job(t, lookalike("writer", filepath.Join(t.TempDir(), "checkpoint")))

	firing := `ALERTS{alertname="GPUDataWait",alertstate="firing"}`
	testkit.Eventually(t, "the alert", func() bool { return len(query(firing)) > 0 })
	if got := query(firing); len(got) != 1 || got[0]["cause"] != "storage-metadata" || !strings.HasSuffix(got[0]["workload"], "@"+pid(victim)) {
		t.Errorf("got %v", got)
	}

	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr string }
		}
	}
	testkit.Must(t, json.Unmarshal([]byte(read(t, "deploy", "grafana", "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$instance", ".*", "$workload", ".*", "$__rate_interval", "5s")
	shown := map[string]string{}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			for _, series := range query(variables.Replace(target.Expr)) {
				shown[panel.Title] += fmt.Sprint(series)
			}
		}
	}
	for title, want := range map[string]string{
		"Worst jobs now": m.Dir, "Writers beside a storage stall": "@" + pid(culprit), "Time lost, by cause": "storage-metadata",
		"SM activity and GPU_UTIL": "@" + pid(victim), "Mount latency": m.Dir,
	} {
		if !strings.Contains(shown[title], want) {
			t.Errorf("%q should show %s, but shows %s", title, want, shown[title])
		}
	}

	m.Set(slowfs.Faults{})
	testkit.Eventually(t, "the alert to clear", func() bool { return len(query(`ALERTS{alertname="GPUDataWait"}`)) == 0 })
	n.await(t, "gpufeed_job_verdict_info", "@"+pid(victim), `verdict="none"`)
}

func TestScrapesAreQuickWhileAMountAndTheDriverHang(t *testing.T) {
	m, library := slowFiles(t, slowfs.Read, 0), fakegpu.NVML(t)
	fakegpu.Set(t, library, "hang", "1")
	n := newNode(t).start(t, append([]string{"--mount", m.Dir}, brisk...), "env", "LD_LIBRARY_PATH="+filepath.Dir(library))
	n.job(t, lookalike("reader", m.Dir+"/big"))
	m.Freeze()
	defer m.Thaw()
	n.await(t, "gpufeed_mount_unanswered_seconds")
	n.await(t, "gpufeed_collector_stale", "nvml")
	var slowest time.Duration
	for range 100 {
		began := time.Now()
		n.scrape(t)
		slowest = max(slowest, time.Since(began))
	}
	if t.Logf("the slowest scrape took %s", slowest); slowest > 100*time.Millisecond {
		t.Fail()
	}
}

// BenchmarkAgent measures an agent at its default settings, watching 8 stalled ranks with 64 workers.
func BenchmarkAgent(b *testing.B) {
	m, library := slowFiles(b, slowfs.Read, 800*time.Millisecond), fakegpu.NVML(b)
	n := newNode(b).start(b, nil, "env", "LD_LIBRARY_PATH="+filepath.Dir(library))
	workersOf(b, n.job(b, script("fleet.py", m.Dir+"/big")), 64)
	testkit.Eventually(b, "all 8 ranks", func() bool { return value(n.scrape(b), "gpufeed_job_ranks") == 8 })
	n.await(b, "gpufeed_job_verdict_info", "storage-read")
	began, before := time.Now(), cpuSeconds(n.Cmd)
	for b.Loop() {
		time.Sleep(15 * time.Second)
		n.scrape(b)
	}
	b.ReportMetric(100*(cpuSeconds(n.Cmd)-before)/time.Since(began).Seconds(), "%core")
	b.ReportMetric(live.Pairs(host.Proc(n.Process.Pid, "status"))["VmHWM"]/1e6, "MB-peak")
	b.ReportMetric(value(n.scrape(b), "gpufeed_job_lost_ratio"), "lost")
}

// BenchmarkShortJobs measures what 5,000 jobs leave behind in an agent.
func BenchmarkShortJobs(b *testing.B) {
	n := newNode(b).start(b, []string{"--interval", "100ms", "--window", "1s", "--history-size", "2MiB"})
	for b.Loop() {
		for wave := 1; wave <= 100; wave++ {
			script := `for i in $(seq 50); do (exec -a "mark$0" sleep 0.35) & done; wait`
			testkit.Finish(b, testkit.Command(b, "bash", "-c", script, strings.TrimPrefix(n.mark, "mark"))).Want(b, 0)
			if wave == 20 || wave == 100 {
				scrape := n.scrape(b)
				b.ReportMetric(live.Pairs(host.Proc(n.Process.Pid, "status"))["VmRSS"]/1e6, fmt.Sprintf("MB@%d", 50*wave))
				b.ReportMetric(float64(strings.Count(scrape, "\ngpufeed_")), fmt.Sprintf("series@%d", 50*wave))
			}
		}
	}
	testkit.Eventually(b, "the jobs to be forgotten", func() bool { return !strings.Contains(n.scrape(b), "workload=") })
	files, _ := os.ReadDir(live.Path(host.Proc(n.Process.Pid, "fd")))
	b.ReportMetric(float64(len(files)), "files-after")
}

func cpuSeconds(cmd *exec.Cmd) (seconds float64) {
	for _, tid := range live.Names(host.Proc(cmd.Process.Pid, "task")) {
		nanos, _ := strconv.ParseFloat(strings.Fields(live.Text(host.Proc(cmd.Process.Pid, "task"), tid, "schedstat"))[0], 64)
		seconds += nanos / 1e9
	}
	return seconds
}
