// Package run_test drives run, report and compare with real PyTorch jobs.
package run_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// job is the command line of a script in jobs/.
func job(script string, args ...string) []string {
	return append([]string{testkit.Python(), testkit.Repo("e2e", "run", "jobs", script)}, args...)
}

// under prepares a command to run under gpufeed, recording into dir.
func under(t testing.TB, dir string, command ...string) *exec.Cmd {
	cmd := testkit.Command(t, testkit.Binary(), append([]string{"run", "-o", dir, "--"}, command...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=1", "OMP_NUM_THREADS=1")
	return cmd
}

// profiled is a finished job with its report.
type profiled struct {
	diagnose.Result
	dir    string
	output testkit.Result
}

func profile(t testing.TB, command ...string) profiled {
	t.Helper()
	p := profiled{dir: t.TempDir()}
	p.output = testkit.Finish(t, under(t, p.dir, command...)).Want(t, 0)
	p.Result = reportOf(t, p.dir)
	for _, gap := range p.Gaps {
		if strings.Contains(gap, "probe stopped") || strings.Contains(gap, "not watch") {
			t.Error(gap)
		}
	}
	return p
}

func reportOf(t testing.TB, args ...string) (r diagnose.Result) {
	t.Helper()
	testkit.Gpufeed(t, append([]string{"report", "--format", "json"}, args...)...).Want(t, 0).JSON(t, &r)
	return r
}

// timing is what a job says of itself on its last line.
type timing struct {
	Steps     int64   `json:"steps"`
	Wall      float64 `json:"wall"`
	Step      float64 `json:"step"` // the mean, in the steady state
	LostRatio float64 `json:"lost_ratio"`
}

func ownTiming(t testing.TB, stdout string) (own timing) {
	t.Helper()
	lines := strings.Split(strings.TrimSpace(stdout), "\n")
	testkit.Must(t, json.Unmarshal([]byte(lines[len(lines)-1]), &own))
	return own
}

// slowFiles mounts 64 files of 9 KB in small/, and one of 16 MiB, big.
func slowFiles(t testing.TB, faults slowfs.Faults) *slowfs.Mount {
	files := map[string]string{"big": strings.Repeat("x", 16<<20)}
	for i := range 64 {
		files[fmt.Sprintf("small/%02d", i)] = strings.Repeat("x", 9000)
	}
	return slowfs.Temp(t, testkit.Tree(t, files), faults)
}

func delay(op slowfs.Op, d time.Duration) (faults slowfs.Faults) {
	faults.Delay[op] = d
	return faults
}

func slowServer(t testing.TB, d time.Duration) *httptest.Server {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(d)
		_, _ = w.Write(make([]byte, 1000))
	}))
	t.Cleanup(server.Close)
	return server
}

func procOf(cmd *exec.Cmd) string { return fmt.Sprint("/proc/", cmd.Process.Pid) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
