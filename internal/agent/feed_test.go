package agent

import (
	"math"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// window is what a run sends after some seconds, of which it lost some to the network.
func window(seconds, lost float64) recording.Part {
	now := recording.Seconds(time.Now())
	shares := recording.Shares{{Cause: recording.Network, Where: "10.0.0.1:443"}: lost}
	return recording.Part{
		Facts: recording.Facts{ProbeLoaded: true, Loaders: map[string]recording.Loader{"train": {}}},
		Windows: []recording.Window{{
			Start: now - 1, End: now, First: now - seconds, Last: now, Lost: shares, HostWait: lost,
			Ranks: map[int]*recording.Rank{0: {Batches: 1, Lost: shares}},
		}},
	}
}

// feed sends a window a second from each of some runs.
func (n node) feed(seconds int, lost float64, runs ...process) {
	for range seconds {
		for _, run := range runs {
			testkit.Must(n.t, n.accept(family.ID{PID: run.PID, Start: uint64(run.PID)}, run.UID, window(1, lost), time.Now()))
		}
		n.wait(time.Second)
	}
}

func runOf(pid, uid int, cgroup string) process {
	return process{PID: pid, Parent: 1, UID: uid, Command: "gpufeed run -- python train.py", Cgroup: cgroup}
}

func TestRunsFeedExactFiguresAndRanksAreNotAddedUp(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		runs := []process{runOf(first, 7, slurmJob), runOf(second, 7, slurmJob)}
		n.Start(runs...)
		n.feed(60, 0.25, runs...)
		n.want(0, 0, "job_estimated", `workload="slurm-42"`)
		n.want(1, 1, "job_verdict_info", `verdict="network"`, `mount=""`)
		n.want(0.24, 0.26, "job_lost_ratio")
		n.want(13, 15.5, "job_lost_seconds_total")
	})
}

func TestAUserFeedsOnlyTheJobThatTheyAreIn(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		victim := process{PID: first, Parent: 1, UID: 7, Command: "python train.py", Cgroup: slurmJob}
		other := runOf(second, 8, "")
		other.Env = "SLURM_JOB_ID=42"
		n.Start(victim, other)
		n.feed(30, 0.9, other, process{PID: victim.PID, UID: 8})
		n.want(0, 0, "job_lost_seconds_total", `workload="slurm-42"`)
		n.want(1, 1, "job_estimated", `workload="slurm-42"`)
		n.want(20, 30, "job_lost_seconds_total", `@5000001"`)

		for _, j := range n.Snapshot().seenBy(7).Jobs {
			if own := j.UID == 7; own == (j.Answer == "") || j.Where != "" {
				t.Errorf("user 7 sees %+v", j)
			}
		}
	})
}

func TestFedCountersNeitherOutrunTheClockNorFall(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		run := runOf(first, 7, "")
		n.Start(run)
		n.feed(12, 0, run)
		id := family.ID{PID: first, Start: first}
		testkit.Must(t, n.accept(id, 7, window(3600, 3600), time.Now())) // a wait that began before the agent did
		n.feed(4, 0, run)
		n.want(1, 17, "job_lost_seconds_total")
		n.want(1, 17, "job_observed_seconds_total")

		before, _ := n.metric("job_lost_seconds_total")
		n.feed(4, -1, run) // a run corrects itself
		n.want(before, before, "job_lost_seconds_total")
	})
}

func TestImplausibleWindowsAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*recording.Window){
		"a cause that would be a new label": func(w *recording.Window) { w.Lost = recording.Shares{{Cause: "mine"}: 1} },
		"a huge loss":                       func(w *recording.Window) { w.Lost = recording.Shares{{Cause: recording.Other}: math.MaxFloat64} },
		"backwards":                         func(w *recording.Window) { w.Start = w.End + 1 },
		"too many ranks": func(w *recording.Window) {
			for rank := range 1000 {
				w.Rank(rank)
			}
		},
	} {
		part := window(1, 0)
		if spoil(&part.Windows[0]); New(Defaults()).accept(family.ID{PID: first}, 7, part, time.Now()) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}
