package watch_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
)

// until attaches again and again until the result is the wanted one, which a slow machine only delays.
func until(t *testing.T, what, pid string, wanted func(diagnose.Result) bool, wrapper ...string) (r diagnose.Result) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		r = attach(t, pid, "1s", wrapper...)
		t.Log(r.Answer)
		return wanted(r)
	})
	return r
}

func TestAttachFindsTheJobFromItsShellOrAWorker(t *testing.T) {
	server := slowServer(t, time.Hour)
	job := start(t, append([]string{"sh", "-c", `"$@" | cat`, "sh"}, planted("--sample", "url", "--source", server.URL)...))
	for _, pid := range []string{pid(job), workersOf(t, job, 2)[0]} {
		r := until(t, "the network to be blamed", pid, func(r diagnose.Result) bool {
			return r.Verdict == "network" && r.Causes[0].Where == server.Listener.Addr().String()
		})
		if !r.Estimated || !strings.Contains(r.Answer, "estimated") || len(r.Ranks) != 1 || len(r.Loaders) != 1 || r.Loaders[0].Workers != 2 {
			t.Errorf("want an estimate of one rank with two workers, got %+v", r)
		}
	}
}

func TestAttachBelievesTheGPUButNotASpinningKernel(t *testing.T) {
	job, library := start(t, lookalike("wide_pool", slowServer(t, time.Hour).URL)), fakegpu.NVML(t)
	driver := []string{"env", "LD_LIBRARY_PATH=" + filepath.Dir(library)}
	for name, value := range map[string]string{"pid": pid(job), "util": "100", "sm": "90"} {
		fakegpu.Set(t, library, name, value)
	}
	until(t, "queued work to hide the wait", pid(job), func(r diagnose.Result) bool { return r.Verdict == "none" && *r.HostWaitRatio > 0.5 }, driver...)
	fakegpu.Set(t, library, "sm", "1")
	until(t, "the spinning not to count", pid(job), func(r diagnose.Result) bool { return r.Verdict == "network" && r.MeasuredOn == "gpu" }, driver...)
}

func TestAttachToAnotherUsersJobSaysWhatIsMissing(t *testing.T) {
	needRoot(t)
	job := start(t, lookalike("idle", ""))
	r := until(t, "the privilege to be named", pid(job), func(r diagnose.Result) bool { return r.Verdict == "unknown" }, as(t, "65534")...)
	if r.LostRatio != nil || !strings.Contains(r.Answer, "as root") {
		t.Errorf("got %+v", r)
	}
}

func TestAttachSavesARecordingThatReportReads(t *testing.T) {
	job, dir := start(t, lookalike("idle", "")), t.TempDir()
	testkit.Gpufeed(t, "attach", pid(job), "--for", "1s", "-o", dir).Want(t, 0)
	var r diagnose.Result
	testkit.Gpufeed(t, "report", dir, "--format", "json").Want(t, 0).JSON(t, &r)
	if !r.Estimated || !strings.HasSuffix(r.Command, " lookalikes.py") {
		t.Errorf("got %+v", r)
	}
}

func TestAttachRefusesBadInput(t *testing.T) {
	for want, c := range map[string]struct {
		code int
		args []string
	}{
		"not a process ID": {2, []string{"train.py"}}, "--for must be": {2, []string{"99999999", "--for", "10ms"}}, "no process 99999999": {1, []string{"99999999"}},
	} {
		if got := testkit.Gpufeed(t, append([]string{"attach"}, c.args...)...).Want(t, c.code).Stderr; !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
		}
	}
}
