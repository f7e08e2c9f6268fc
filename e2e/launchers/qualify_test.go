//go:build acceptance

package launchers_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/qualify"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Any storage passes the first lines. Failover has no command, so it is not tested and the exit code is 3.
const briefPolicy = `size: 16MiB
baseline: {for: 1s, read: 1KB/s, write: 1KB/s}
qos: {for: 2s, reserved: 1KB/s, read_p99: 1m, open_p99: 1m, pause: 1m}
gpu: {skip: true}
soak: {for: 2s}
monitoring: {skip: true}
`

func (s *site) policy() []string { return []string{"--policy", s.write("policy.yaml", briefPolicy)} }

// checkReport finds the one acceptance report in a folder, and removes it.
func checkReport(t *testing.T, dir, launcher string, nodes int) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(dir, "gpufeed-qualify*"))
	if len(files) != 2 {
		t.Fatalf("want one HTML and one JSON report, got %q", files)
	}
	data, err := os.ReadFile(files[1])
	testkit.Must(t, err)
	var r qualify.Report
	testkit.Must(t, json.Unmarshal(data, &r))
	passed := map[string]bool{}
	for _, line := range r.Lines {
		passed[line.Name] = line.Status == qualify.Pass
	}
	if !r.Complete || r.Accepted || !passed["baseline"] || !passed["qos"] || !passed["soak"] || r.Cluster.Launcher != launcher || len(r.Cluster.Nodes) != nodes {
		t.Errorf("%s\npassed %v on %+v", r.Summary, passed, r.Cluster)
	}
	for _, file := range files {
		testkit.Must(t, os.Remove(file))
	}
}

func TestQualifyUnderMPI(t *testing.T) {
	s := newSite(t, "mpirun")
	dir := s.mkdir("data")
	s.run(mpirun(append([]string{"gpufeed", "qualify", "--dir", dir}, s.policy()...)...)...).Want(t, 3)
	checkReport(t, s.dir, "mpirun", 2)
	checkEmpty(t, dir)
}

func TestTheBatchScriptQualifies(t *testing.T) {
	s := newSlurm(t)
	dir := s.mkdir("data")
	if code, log := s.finish(s.submit("storage.sbatch", append([]string{dir, "qualify"}, s.policy()...)...)); code != "3:0" {
		t.Errorf("exit %s:\n%s", code, log)
	}
	checkReport(t, s.dir, "srun", 3)
	checkEmpty(t, dir)
}
