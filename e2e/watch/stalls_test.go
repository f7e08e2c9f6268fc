//go:build acceptance

package watch_test

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/diagnose"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// withoutSyscall hides the job's syscall files and nothing else, as Yama does, in a mount namespace of gpufeed's own.
func withoutSyscall(t *testing.T, job int) []string {
	needRoot(t)
	closed := filepath.Join(t.TempDir(), "closed")
	testkit.Must(t, os.WriteFile(closed, nil, 0))
	commands := ""
	for pid, tid := range live.Threads(job) {
		commands += `mount --bind "$0" /proc/` + strconv.Itoa(pid) + "/task/" + strconv.Itoa(tid) + "/syscall; "
	}
	return []string{"unshare", "--mount", "sh", "-c", commands + `exec setpriv --bounding-set -dac_override,-dac_read_search "$@"`, closed}
}

func expect(t *testing.T, r diagnose.Result, verdict string, lost float64) {
	t.Helper()
	if r.Verdict != verdict {
		t.Fatalf("want %s, got: %s\n%+v", verdict, r.Answer, r.Causes)
	}
	if t.Logf("lost %.2f: %s", *r.LostRatio, r.Answer); lost > 0 && math.Abs(*r.LostRatio-lost) > 0.12 {
		t.Errorf("want about %.2f lost", lost)
	}
}

func TestAttachNamesPlantedStalls(t *testing.T) {
	reads, opens, server := slowFiles(t, slowfs.Read, 20*time.Millisecond), slowFiles(t, slowfs.Open, 20*time.Millisecond), slowServer(t, 20*time.Millisecond)
	writes := slowFiles(t, slowfs.Write, 100*time.Millisecond)
	for name, c := range map[string]struct {
		job             []string
		workers         int
		verdict, coarse string
		lost            float64 // from the planted delays, where those settle it
	}{
		"reads":         {planted("--sample", "block", "--source", reads.Dir+"/big"), 2, "storage-read", "storage-read", 0.5},
		"opens":         {planted("--sample", "file", "--source", opens.Dir+"/small", "--start-method", "forkserver"), 2, "storage-metadata", "storage-read", 0.55},
		"network":       {planted("--sample", "url", "--source", server.URL), 2, "network", "network", 0.55},
		"preprocessing": {planted("--burn", "0.01", "--workers", "1"), 1, "preprocessing", "preprocessing", 0},
		"one core":      {append([]string{"taskset", "-c", "0"}, planted("--burn", "0.01", "--workers", "4")...), 4, "cpu-contention", "cpu-contention", 0},
		"own pool":      {planted("--sample", "pooled", "--source", server.URL, "--workers", "0"), 0, "network", "network", 0.82},
		"wide pool":     {lookalike("wide_pool", server.URL), 0, "network", "network", 0.95},
		"brief pools":   {lookalike("brief_pools", server.URL), 0, "network", "", 0.5},
		"healthy":       {planted("--sample", "url", "--source", server.URL, "--step", "0.1"), 2, "none", "none", 0},
		"healthy reads": {planted("--sample", "block", "--source", reads.Dir+"/big", "--step", "0.1"), 2, "none", "none", 0},
		"healthy CPU":   {planted("--burn", "0.005", "--workers", "1", "--step", "0.1"), 1, "none", "none", 0},
		"saves":         {planted("--save", writes.Dir+"/model.pt"), 2, "checkpoint", "", 0},
		"collective":    {lookalike("collective", server.URL), 0, "none", "none", 0},
		"backward":      {lookalike("backward", server.URL), 0, "none", "none", 0},
		"uploader":      {lookalike("uploader", server.URL), 0, "none", "none", 0},
	} {
		t.Run(name, func(t *testing.T) {
			job := start(t, c.job)
			workersOf(t, job, c.workers)
			time.Sleep(500 * time.Millisecond)
			expect(t, attach(t, pid(job), "4s"), c.verdict, c.lost)
			if c.coarse != "" {
				expect(t, attach(t, pid(job), "2s", withoutSyscall(t, job.Process.Pid)...), c.coarse, 0)
			}
			if name == "preprocessing" {
				expect(t, attach(t, pid(job), "3s", as(t, "65534")...), c.verdict, 0)
			}
		})
	}
}

func TestAttachFindsTheSlowRankUnderTorchrun(t *testing.T) {
	fast, slow := slowServer(t, 0).URL, slowServer(t, 100*time.Millisecond).URL
	for name, c := range map[string]struct {
		ranks   []string
		verdict string
		lost    float64
	}{
		"healthy":       {[]string{fast, fast}, "none", 0},
		"a slow loader": {[]string{fast, slow}, "network", 0.5},
		"a slow step":   {[]string{"0.01", "0.1"}, "none", 0},
	} {
		t.Run(name, func(t *testing.T) {
			job := start(t, slices.Insert(script("ranks.py", c.ranks...), 1, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"))
			defer func() { // each rank has a group of its own
				family := maps.Collect(live.Threads(job.Process.Pid))
				end(job)
				for member := range family {
					if member != job.Process.Pid {
						_ = syscall.Kill(member, syscall.SIGKILL)
					}
				}
			}()
			time.Sleep(time.Second)
			for _, wrapper := range [][]string{nil, withoutSyscall(t, job.Process.Pid)} {
				r := attach(t, pid(job), "4s", wrapper...)
				if expect(t, r, c.verdict, c.lost); len(r.Ranks) != 2 || c.lost > 0 && r.Ranks[0].LostSeconds > r.Ranks[1].LostSeconds/4 {
					t.Errorf("the ranks are %+v", r.Ranks)
				}
			}
		})
	}
}
