package watch_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func read(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(testkit.Repo(path...))
	testkit.Must(t, err)
	return string(data)
}

func TestEveryAlertIsTestedAndHasARunbookEntry(t *testing.T) {
	cmd := testkit.Command(t, "promtool", "test", "rules", "alerts_test.yml")
	cmd.Dir = testkit.Repo("deploy", "prometheus")
	testkit.Finish(t, cmd).Want(t, 0)

	tests, runbook := read(t, "deploy", "prometheus", "alerts_test.yml"), read(t, "docs", "runbook.md")
	for _, m := range regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(read(t, "deploy", "prometheus", "alerts.yml"), -1) {
		if !strings.Contains(tests, "runbook.md#"+strings.ToLower(m[1])+"\n") || !strings.Contains(runbook, "\n## "+m[1]+"\n") {
			t.Errorf("%s lacks a test in which it fires, or a runbook entry", m[1])
		}
	}
}

// A query for a misspelt metric is no error to Prometheus, only empty.
func TestRulesAndDashboardNameOnlyRealMetrics(t *testing.T) {
	source := read(t, "internal", "agent", "metrics.go")
	for _, m := range regexp.MustCompile(`[^:]gpufeed_(\w+)`).FindAllStringSubmatch(read(t, "deploy", "prometheus", "alerts.yml")+read(t, "deploy", "grafana", "dashboard.json"), -1) {
		if !strings.Contains(source, `"`+m[1]+`"`) {
			t.Errorf("the agent has no metric gpufeed_%s", m[1])
		}
	}
}

func TestEveryMetricIsInTheManual(t *testing.T) {
	manual := read(t, "docs", "watch.md")
	for _, m := range regexp.MustCompile(`(?:put\(|maybe\(|sum\(|\{)"([a-z]+_\w+)"`).FindAllStringSubmatch(read(t, "internal", "agent", "metrics.go"), -1) {
		if !strings.Contains(manual, "`"+m[1]+"`") {
			t.Errorf("docs/watch.md lacks %s", m[1])
		}
	}
}

func TestDeploymentsGrantTheTestedCapabilities(t *testing.T) {
	names := strings.Split(strings.ToUpper(strings.ReplaceAll(capabilities, "+", "")), ",")
	if unit := read(t, "deploy", "systemd", "gpufeed-agent.service"); !strings.Contains(unit, "\nCapabilityBoundingSet=CAP_"+strings.Join(names, " CAP_")+"\n") {
		t.Errorf("the unit does not grant just %s", names)
	}
	if set := read(t, "deploy", "kubernetes", "daemonset.yaml"); !strings.Contains(set, "add: ["+strings.Join(names, ", ")+"]") {
		t.Errorf("the DaemonSet does not add just %s", names)
	}
}
