package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/profile/family"
)

// sampleInterval is between looks at a job's threads. With more than a few jobs it grows, so that the total cost does not.
const (
	sampleInterval = 100 * time.Millisecond
	jobsAtFullRate = 2
)

// discovery finds jobs. Only the collector's goroutine touches it.
type discovery struct {
	table *family.Table
	users userNames
}

// found is a job that is running now.
type found struct {
	family.Job
	arena string
}

func (a *Agent) discover(ctx context.Context, d *discovery) error {
	if err := d.table.Scan(); err != nil {
		return err
	}
	a.mu.Lock()
	onGPU, feeding := a.gpus.pids(), slices.Collect(maps.Keys(a.feeders))
	a.mu.Unlock()

	groups := map[history.Labels][]*family.Process{}
	for _, top := range a.tops(d.table, onGPU, feeding) {
		if labels := identify(a.Root, top); labels.UID >= 0 {
			labels.User = d.users.of(labels.UID)
			groups[labels] = append(groups[labels], top)
		}
	}
	running := map[history.Labels]found{}
	for labels, roots := range groups {
		f := found{Job: d.table.Job(roots, onGPU)}
		f.arena = roots[0].Getenv("GPUFEED_ARENA_DIR")
		running[labels] = f
	}
	a.follow(ctx, running, time.Now())
	return nil
}

// tops returns the outermost process of each tree to watch, in order of PID.
func (a *Agent) tops(table *family.Table, onGPU []int, feeding []family.ID) []*family.Process {
	chosen := map[*family.Process]bool{}
	for _, id := range feeding {
		if p := table.Get(id.PID); p != nil && p.ID == id {
			chosen[p] = true
		}
	}
	for _, pid := range onGPU {
		if p := table.Get(pid); p != nil {
			chosen[p.Launcher()] = true
		}
	}
	if a.Match != nil {
		self := table.Get(os.Getpid())
		for _, p := range table.All() {
			// The pattern is on the command line of this agent, of whatever started it, and of a top.
			if p.Name != "gpufeed" && !self.Under(p) && a.Match.MatchString(strings.Join(p.Args(), " ")) {
				chosen[p.Launcher()] = true
			}
		}
	}
	var tops []*family.Process
	for p := range chosen {
		inside := false
		for above := p.Parent; above != nil && !inside; above = above.Parent {
			inside = chosen[above] && above.Owner().UID == p.Owner().UID
		}
		if !inside && table.Get(p.PID) == p {
			tops = append(tops, p)
		}
	}
	slices.SortFunc(tops, func(a, b *family.Process) int { return a.PID - b.PID })
	return tops
}

// follow starts and ends jobs, to match those that are running.
func (a *Agent) follow(ctx context.Context, running map[history.Labels]found, now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for labels, j := range a.jobs {
		if _, runs := running[labels]; !runs {
			j.end(now)
		}
	}
	maps.DeleteFunc(a.feeders, func(_ family.ID, f *feeder) bool { return now.Sub(f.heard) > feederPatience })
	a.skipped = 0
	every := min(sampleInterval, a.Interval/10) * time.Duration(max(min(len(running), a.MaxJobs), jobsAtFullRate)) / jobsAtFullRate
	for labels, f := range running {
		if a.jobs[labels] == nil && !a.makeRoom(labels.UID, now) {
			a.skipped++
			continue
		}
		if a.jobs[labels] == nil {
			a.jobs[labels] = newJob(labels, a.hostname, now)
		}
		j := a.jobs[labels]
		for _, id := range f.Roots {
			if feeder := a.feeders[id]; feeder != nil && feeder.uid == labels.UID {
				j.listen(feeder)
			}
		}
		j.follow(ctx, f, a.Config, every, now)
	}
}

// makeRoom keeps to MaxJobs. Ended jobs go first, and then no user can crowd out one who has fewer.
func (a *Agent) makeRoom(uid int, now time.Time) bool {
	if len(a.jobs) < a.MaxJobs {
		return true
	}
	held := map[int]int{}
	var oldest, greediest *job
	for _, j := range a.jobs {
		if held[j.labels.UID]++; greediest == nil || held[j.labels.UID] > held[greediest.labels.UID] {
			greediest = j
		}
		if !j.ended.IsZero() && (oldest == nil || j.ended.Before(oldest.ended)) {
			oldest = j
		}
	}
	if oldest == nil && greediest != nil && held[greediest.labels.UID] > held[uid]+1 {
		oldest = greediest
	}
	if oldest != nil {
		oldest.end(now)
		delete(a.jobs, oldest.labels)
	}
	return oldest != nil
}

// checkObservers fails while a job's sampling is stuck.
func (a *Agent) checkObservers() error {
	for _, j := range a.snapshot.Load().Jobs {
		if j.Stale {
			return fmt.Errorf("/proc has stopped answering for %s", j.Workload)
		}
	}
	return nil
}

// running lists the jobs that have not ended, for a collector to read from outside the lock.
func (a *Agent) running() map[*job]found {
	a.mu.Lock()
	defer a.mu.Unlock()
	running := map[*job]found{}
	for _, j := range a.jobs {
		if j.ended.IsZero() && len(j.found.PIDs) > 0 {
			running[j] = j.found
		}
	}
	return running
}
