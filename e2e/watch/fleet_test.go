//go:build acceptance

package watch_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// prometheus scrapes a node with the shipped rules, their minutes made seconds, and returns a function that queries it.
func prometheus(t *testing.T, n *node) func(query string) []map[string]string {
	rules := regexp.MustCompile(`(\[|for: )(\d+)m`).ReplaceAllString(read(t, "deploy", "prometheus", "alerts.yml"), "$1${2}s")
	server := testkit.Prometheus(t, rules, n.address)
	return func(query string) (series []map[string]string) {
		var answer struct {
			Status, Error string
			Data          struct {
				Result []struct{ Metric map[string]string }
			}
		}
		testkit.Must(t, json.Unmarshal([]byte(testkit.Fetch(t, server+"/api/v1/query?query="+url.QueryEscape(query))), &answer))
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

	var past history.Report
	n.gpufeed(t, nil, "report", "--since", "2h", "--format", "json").Want(t, 0).JSON(t, &past)
	if past.Verdict != "storage-metadata" || past.Causes[0].Where != m.Dir || !strings.HasSuffix(past.Jobs[0].Dip.Writer, "@"+pid(culprit)) {
		t.Errorf("the flight recorder says: %s", past.Answer)
	}
	n.gpufeed(t, as(t, "65534"), "report", "--since", "2h", "--format", "json").Want(t, 0).JSON(t, &past)
	if len(past.Jobs) > 0 {
		t.Errorf("another user is told: %s", past.Answer)
	}
	if keep := os.Getenv("GPUFEED_KEEP"); keep != "" {
		testkit.Must(t, os.CopyFS(filepath.Join(keep, t.Name()), os.DirFS(filepath.Join(n.dir, "state"))))
	}
}

func TestAStuckDrainShowsUntilItsDiskHasRoom(t *testing.T) {
	m, n := slowfs.Temp(t, t.TempDir(), slowfs.Faults{}), newNode(t).start(t, brisk)
	var stuck atomic.Bool
	stuck.Store(true)
	m.Set(slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Write && stuck.Load() {
			return syscall.ENOSPC
		}
		return 0
	}})
	save := `import gpufeed, sys, time, torch; gpufeed.save(torch.zeros(1 << 20), sys.argv[1]); print(flush=True); time.sleep(600)`
	start(t, []string{testkit.Binary(), "run", "--", testkit.Python(), "-c", save, m.Dir + "/step1.pt"}, n.env...)
	if left := value(n.await(t, "gpufeed_checkpoint_failed_saves"), "gpufeed_checkpoint_undrained_bytes"); left < 4<<20 {
		t.Errorf("%g bytes are undrained", left)
	}
	stuck.Store(false)
	testkit.Eventually(t, "the drain", func() bool { return value(n.scrape(t), "gpufeed_checkpoint_") == 0 })
}

func TestTheUnitIsValidAndHardened(t *testing.T) {
	unit := strings.Replace(read(t, "deploy", "systemd", "gpufeed-agent.service"), "/usr/local/bin/gpufeed", testkit.Binary(), 1)
	path := filepath.Join(testkit.Tree(t, map[string]string{"gpufeed-agent.service": unit}), "gpufeed-agent.service")
	if r := testkit.Finish(t, testkit.Command(t, "systemd-analyze", "verify", path)).Want(t, 0); strings.Contains(r.Stderr, "gpufeed-agent") {
		t.Error(r.Stderr)
	}
	testkit.Finish(t, testkit.Command(t, "systemd-analyze", "security", "--offline=true", "--threshold=30", path)).Want(t, 0)
}
