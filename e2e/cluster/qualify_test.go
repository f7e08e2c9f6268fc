package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/nvidia/cuda/cudatest"
	"github.com/gpufeed/gpufeed/internal/qualify"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/browser"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// qualifying is the command for some lines of a policy.
func qualifying(t testing.TB, dir, policy, lines string, args ...string) []string {
	return gpufeed(append([]string{"qualify", "--dir", dir, "--policy", file(t, "size: 8MiB\n"+policy), "--only", lines, "-o", filepath.Join(t.TempDir(), "r.json")}, args...)...)
}

func (j *job) report(code int) (r qualify.Report) {
	j.t.Helper()
	j.finish(0, code).JSON(j.t, &r)
	return r
}

func statuses(r qualify.Report) string {
	var words []string
	for _, l := range r.Lines {
		words = append(words, string(l.Status))
	}
	return strings.Join(words, " ")
}

func TestOneReportGivesEachLineItsVerdict(t *testing.T) {
	source, nodes := mounts(t, 1)
	saved, page := filepath.Join(t.TempDir(), "report.json"), filepath.Join(t.TempDir(), "report.html")
	const policy = "baseline: {for: 300ms, read: 900TB/s}\nsoak: {for: 1s, timeout: 5m}"
	r := launch(t, 2, 1, all(qualifying(t, nodes[0].Dir, policy, "baseline,soak,failover", "-o", saved, "-o", page))).report(3)
	if got, want := statuses(r), "fail not-tested not-tested pass not-tested not-tested not-tested"; got != want || r.Accepted || !r.Complete {
		t.Errorf("got %s, want %s", got, want)
	}
	wantEmpty(t, source)

	testkit.WantText(t, testkit.Gpufeed(t, "report", saved).Want(t, 0).Stdout, r.Summary, "4. Soak pass yes")
	html, err := os.ReadFile(page)
	testkit.Must(t, err)
	shown := browser.Open(t, string(html))
	testkit.WantText(t, shown.Text(), "baseline failed; failover could not be tested", "The soak was a short form, of 1 s", "on the slowest node, node", "no path was taken down")
	shown.Eval(`document.querySelectorAll("details").forEach(d => d.open = true)`)
	testkit.WantText(t, shown.Text(), "sequential-read", "Nodes")
}

func TestFailoverRunsBothCommandsAndKeepsThemOutOfTheReport(t *testing.T) {
	for down, want := range map[string]string{"true": "pass the longest gap in I/O was", "false": "not-tested the `down` command failed"} {
		log := filepath.Join(t.TempDir(), "log")
		policy := fmt.Sprintf("failover: {for: 400ms, gap: 5m, down: 'echo down >>%s; %s # hunter2', up: 'echo up >>%[1]s'}", log, down)
		got := launch(t, 2, 1, all(qualifying(t, mount(t).Dir, policy, "failover"))).finish(0, map[string]int{"true": 0, "false": 3}[down])
		var r qualify.Report
		got.JSON(t, &r)
		testkit.WantText(t, fmt.Sprint(r.Lines[4].Status, " ", r.Lines[4].Evidence), want)
		if ran, _ := os.ReadFile(log); string(ran) != "down\nup\n" || strings.Contains(got.Stdout, "hunter2") {
			t.Errorf("the commands logged %q", ran)
		}
	}
}

func TestFailoverWaitsForTheOperator(t *testing.T) {
	for keys, code := range map[string]int{"\n\n": 0, "": 3} {
		command := qualifying(t, mount(t).Dir, "failover: {for: 400ms, gap: 5m, operator: true}", "failover")
		cmd := testkit.Command(t, command[0], command[1:]...)
		cmd.Stdin = strings.NewReader(keys)
		testkit.WantText(t, testkit.Finish(t, cmd).Want(t, code).Stderr, "Take one path to the storage down now, then press Enter")
	}
}

func TestAnIOErrorFailsItsLineAndMemoryPassesNone(t *testing.T) {
	broken := mount(t)
	broken.Set(failing(slowfs.Read))
	memory, err := os.MkdirTemp("/dev/shm", "")
	testkit.Must(t, err)
	defer os.RemoveAll(memory)
	for dir, want := range map[string]string{broken.Dir: "fail phase sequential-read", memory: "not-tested memory served the reads"} {
		l := launch(t, 1, 1, all(qualifying(t, dir, "baseline: {for: 1s, read: 1MB/s, write: 1MB/s}", "baseline"))).report(3).Lines[0]
		testkit.WantText(t, fmt.Sprint(l.Status, " ", l.Evidence), want)
	}
}

func TestTheGDSLineNamesTheNodeThatFellBack(t *testing.T) {
	libraries, dir := cudatest.Build(t), t.TempDir()
	command := qualifying(t, dir, "", "gds")
	l := launch(t, 2, 1, func(i int) []string {
		return append([]string{"env", "LD_LIBRARY_PATH=" + libraries.Dir, "STANDIN_CUFILE_PATH=" + []string{"nvfs", "posix"}[i]}, command...)
	}).report(3).Lines[5]
	testkit.WantText(t, fmt.Sprint(l.Status, l.Checks), "fail[{direct pass <nil> <nil> on node0: a checked read and write both went direct", "{direct fail <nil> <nil> on node1: ", "compat")
	wantEmpty(t, dir)
}

func TestMonitoringNeedsAnAgentThatIsScrapedAndTheRules(t *testing.T) {
	state := t.TempDir()
	agent := testkit.Listening(t, testkit.Command(t, testkit.Binary(), "agent", "--listen", "127.0.0.1:0", "--socket", state+"/socket", "--state-dir", state))
	rules, err := os.ReadFile(testkit.Repo("deploy", "prometheus", "alerts.yml"))
	testkit.Must(t, err)
	ready, bare := testkit.Prometheus(t, string(rules), agent), testkit.Prometheus(t, "", "")
	testkit.Eventually(t, "a scrape", func() bool {
		return strings.Contains(testkit.Fetch(t, ready+"/api/v1/query?query=gpufeed_build_info"), "version")
	})
	for _, c := range []struct {
		policy string
		code   int
		want   string
	}{
		{"agent: 'http://" + agent + "', prometheus: '" + ready + "'", 0, "the agent is up; " + ready[len("http://"):] + " has all 6 alert rules; it scrapes 1 agent"},
		{"agent: 'http://" + agent + "', prometheus: '" + bare + "'", 3, "has not loaded GPUDataWait"},
		{"agent: 'http://" + agent + "'", 3, "the policy names no Prometheus"},
		{"agent: '" + bare + "'", 3, "is not a gpufeed agent"},
	} {
		r := launch(t, 1, 1, all(qualifying(t, t.TempDir(), "monitoring: {"+c.policy+"}", "monitoring"))).report(c.code)
		testkit.WantText(t, r.Lines[6].Evidence, c.want)
	}
}

func TestALostRankMakesThePartialReportAcceptNothing(t *testing.T) {
	dir := t.TempDir()
	j := launch(t, 2, 1, all(qualifying(t, dir, "baseline: {for: 1h}", "baseline,soak")))
	testkit.Eventually(t, "the baseline", func() bool {
		found, _ := filepath.Glob(filepath.Join(dir, "gpufeed-bench-*", "1.1"))
		return len(found) > 0
	})
	j.drop(1, os.Kill)
	r := j.report(3)
	testkit.WantText(t, r.Summary+r.Lines[3].Evidence, "Not accepted. Partial report: rank 1 on node1 died", "the run ended first")
	wantEmpty(t, dir)
}
