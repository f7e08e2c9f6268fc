package agent

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestAStallIsBookedDiagnosedRecordedAndOutgrown(t *testing.T) {
	store, err := history.Open(t.TempDir(), history.MinSize)
	testkit.Must(t, err)
	onNode(t, func(t *testing.T, n node) {
		began, job := time.Now(), process{PID: first, Parent: 1, Command: "python train.py", Cgroup: slurmJob}
		n.Start(job)
		n.wait(time.Minute)
		n.want(1, 1, "job_verdict_info", `hpc_job="42"`, `verdict="none"`)

		job.Wchan = onNFS
		n.Start(job)
		n.wait(30 * time.Second)
		n.want(1, 1, "job_verdict_info", `workload="slurm-42"`, `verdict="storage-read"`)
		n.want(0.45, 0.55, "job_lost_ratio")

		job.Wchan = ""
		n.Start(job)
		n.wait(70 * time.Second)
		n.want(1, 1, "job_verdict_info", `verdict="none"`)
		n.want(29, 31, "job_lost_seconds_total", `cause="storage-read"`)
		n.want(154, 160, "job_observed_seconds_total")

		n.End(first)
		n.wait(10 * time.Second)
		n.wantNone("job_verdict_info")
		n.want(29, 31, "job_lost_seconds_total") // for a last scrape
		n.wait(time.Minute)
		n.wantNone("workload=")

		jobs, err := Recall(t.Context(), store.Dir(), time.Time{})
		testkit.Must(t, err)
		r := history.Explain(jobs, began, time.Now(), "42")
		if r.Verdict != "storage-read" || (r.Jobs[0].Dip.From.Sub(began)-time.Minute).Abs() > 10*time.Second {
			t.Errorf("the history says: %s", r.Answer)
		}
	}, func(c *Config) { c.History = store })
}

func TestAJobsPastIsNoSpike(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		hasRead := func(pid int, bytes int64) {
			n.Write(host.Proc(pid, "io"), fmt.Sprint("rchar: ", bytes))
			n.wait(12 * time.Second)
		}
		job := process{PID: first, Parent: 1, Command: "python train.py"}
		n.Start(job) // as after a restart of the agent
		hasRead(first, 9e12)
		hasRead(first, 9e12+1000)
		n.want(999, 1001, "job_read_bytes_total")

		hasRead(first, 50) // an orphaned worker took its share with it
		hasRead(first, 1050)
		n.want(1999, 2001, "job_read_bytes_total")

		job.Start = 2 * first // the same script, with the same PID
		n.End(first)
		n.Start(job)
		hasRead(first, 7e12)
		hasRead(first, 7e12+1000)
		n.want(2999, 3001, "job_read_bytes_total")
	})
}

func TestAMountsCounterResetIsNoSpike(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Write("proc/self/mountinfo", "30 1 8:1 / /data rw - ext4 /dev/sda1 rw")
		for _, sectors := range []int{9e9, 9e9 + 10, 4, 14} {
			n.Write("proc/diskstats", fmt.Sprintf("8 1 sda1 5 0 %d 0 0 0 0 0 0 0 0", sectors))
			n.wait(20 * time.Second)
		}
		n.want(20*512-1, 20*512+1, "mount_read_bytes_total", `mount="/data"`)
	}, func(c *Config) { c.Mounts = []string{"/data"} })
}

func TestAScrapeNamesCollectorsThatFailPanicOrHang(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		thaw := make(chan struct{})
		n.health.start(t.Context(), "fails", time.Second, func() error { return errors.New("no luck") })
		n.health.start(t.Context(), "panics", time.Second, func() error { panic("oh") })
		n.health.start(t.Context(), "hangs", time.Second, func() error { <-thaw; return nil })
		n.wait(time.Minute)
		for _, name := range []string{`"fails"`, `"panics"`, `"hangs"`} {
			n.want(0, 0, "collector_success", name)
			n.want(1, 1, "collector_stale", name)
			n.want(60, 61, "collector_age_seconds", name)
		}
		n.want(0, 0, "collector_stale", `"processes"`)

		close(thaw)
		n.wait(time.Second)
		n.mu.Lock() // a scrape needs no lock that a collector takes
		defer n.mu.Unlock()
		n.want(0, 0, "collector_stale", `"hangs"`)
	})
}

func TestBriefJobsHaveNoSeries(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		n.Start(process{PID: first, Parent: 1, Command: "python train.py"})
		n.wait(5 * time.Second)
		if jobs := n.Snapshot().Jobs; len(jobs) != 1 {
			t.Errorf("top should show it at once, but shows %v", jobs)
		}
		n.End(first)
		n.wait(20 * time.Second)
		n.wantNone("workload=")
	})
}

func TestFiveThousandJobsLeaveNothingBehind(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		a, before := New(n.Config), runtime.NumGoroutine()
		for wave := range 100 {
			running := map[history.Labels]found{}
			for i := range 50 {
				id := family.ID{PID: first + 50*wave + i}
				running[history.Labels{Workload: fmt.Sprint(id), UID: i % 3}] = found{Job: family.Job{Roots: []family.ID{id}}}
			}
			a.follow(t.Context(), running, time.Now())
			testkit.Must(t, a.step(time.Now()))
			if len(a.jobs) > a.MaxJobs {
				t.Fatalf("%d jobs are held", len(a.jobs))
			}
		}
		a.follow(t.Context(), nil, time.Now())
		n.wait(2 * time.Minute)
		testkit.Must(t, a.step(time.Now()))
		if left := runtime.NumGoroutine() - before; len(a.jobs) > 0 || left > 5 || strings.Contains(a.scrape(), "workload=") {
			t.Errorf("%d jobs and %d goroutines are left", len(a.jobs), left)
		}
	})
}

func TestOneUsersJobsCannotCrowdOutAnothers(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		for i := range 6 {
			n.Start(process{PID: third + i, Parent: 1, UID: 7, Command: "python train.py"})
		}
		n.wait(4 * time.Second)
		n.Start(process{PID: first, Parent: 1, UID: 8, Command: "python train.py", Cgroup: slurmJob})
		n.wait(20 * time.Second)
		n.want(1, 1, "job_ranks", `workload="slurm-42"`)
		n.want(4, 4, "job_ranks")
		n.want(3, 3, "skipped_jobs")
	}, func(c *Config) { c.MaxJobs = 4 })
}

func TestACuFileFallbackCountsOnlyForItsOwnProcess(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		const notice = " 01-02-2026 10:00:00:7 [pid=%d tid=%[1]d] NOTICE  cufio-drv:830 running in compatible mode\n"
		n.Start(process{PID: first, Parent: 1, Command: "python train.py"})
		n.Write(host.Proc(first, "status"), fmt.Sprintf("Uid:\t0\nNSpid:\t%d\t7\n", first)) // 7 in its container
		n.Write("cufile.log", fmt.Sprintf(notice, 6))
		n.Open(first, 3, n.Path("cufile.log"))
		n.wait(40 * time.Second)
		n.wantNone("job_cufile_fallback")

		n.Write("cufile.log", fmt.Sprintf(notice, 6)+fmt.Sprintf(notice, 7))
		n.wait(40 * time.Second)
		n.want(1, 1, "job_cufile_fallback")
	})
}
