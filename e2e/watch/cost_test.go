package watch_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// BenchmarkScrape scrapes 64 jobs, while a mount and the driver hang and a collector fails.
func BenchmarkScrape(b *testing.B) {
	m, library := slowFiles(b, slowfs.Read, 0), fakegpu.NVML(b)
	fakegpu.Set(b, library, "hang", "1")
	n := newNode(b).start(b, []string{"--mount", m.Dir, "--mount", b.TempDir(), "--interval", "500ms"}, "env", "LD_LIBRARY_PATH="+filepath.Dir(library))
	n.job(b, lookalike("reader", m.Dir+"/big"))
	start(b, n.sleepers(63, "600"))
	m.Freeze()
	defer m.Thaw()
	n.await(b, "gpufeed_mount_unanswered_seconds")
	n.await(b, "gpufeed_collector_stale", "nvml")
	n.await(b, "gpufeed_collector_stale", "mounts")
	testkit.Eventually(b, "every job", func() bool { return value(n.scrape(b), "gpufeed_job_ranks") == 64 })
	var slowest time.Duration
	for b.Loop() {
		began := time.Now()
		n.scrape(b)
		slowest = max(slowest, time.Since(began))
	}
	b.ReportMetric(slowest.Seconds()*1000, "ms-slowest")
}

// sleepers starts some jobs that each last some seconds. The shell's own command line does not hold the mark.
func (n *node) sleepers(jobs int, seconds string) []string {
	script := `for i in $(seq $1); do (exec -a "mark$0" sleep $2) & done; echo ready; wait`
	return []string{"bash", "-c", script, strings.TrimPrefix(n.mark, "mark"), strconv.Itoa(jobs), seconds}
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
			testkit.Must(b, start(b, n.sleepers(50, "0.8")).Wait()) // just long enough to be given series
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
