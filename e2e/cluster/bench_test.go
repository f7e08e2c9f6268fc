package cluster_test

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// counted does a set amount of work, so its figures do not depend on the machine's speed.
const counted = `
roles:
  - {role: dataset, hosts: 70%, workers: 2, size: 2MiB, passes: 3, verify: true}
  - {role: checkpoint, hosts: 30%, workers: 1, size: 1MiB, every: 100ms, passes: 2, verify: true}`

func TestMixedSharesItsRolesAmongHostsOrRanks(t *testing.T) {
	for _, c := range []struct {
		size, perNode, readers int
		want                   string
	}{
		{6, 2, 4, "dataset on node0 node1; checkpoint on node2"},
		{3, 3, 2, "dataset on rank 0 rank 1; checkpoint on rank 2"},
	} {
		dir := t.TempDir()
		r := launch(t, c.size, c.perNode, all(gpufeed("bench", "--dir", dir, "--size", "8MiB", "--for", "300ms", "--workers", "2"))).result(0, 0)
		if got := casting(r.Phases[1]); got != c.want || r.Phases[1].Roles[0].Ranks != c.readers || r.Cluster.Ranks != c.size || !r.Complete {
			t.Errorf("got %s with %d readers, want %s; %+v", got, r.Phases[1].Roles[0].Ranks, c.want, r.Cluster)
		}
		wantEmpty(t, dir)
	}
}

func TestReadersReadWhatAnotherHostWroteAndTheCountsAddUp(t *testing.T) {
	source, nodes := mounts(t, 3)
	var mu sync.Mutex
	writers, readers := map[string]int{}, map[string]int{}
	for i, m := range nodes {
		m.Set(slowfs.Faults{Fail: func(op slowfs.Op, path string) syscall.Errno {
			mu.Lock()
			defer mu.Unlock()
			if op == slowfs.Write {
				writers[path] = i
			} else if matched, _ := filepath.Match("*/1.*/*/*", path); op == slowfs.Read && matched {
				readers[path] = i
			}
			return 0
		}})
	}
	scenario := file(t, counted)
	r := launch(t, 3, 1, func(i int) []string { return gpufeed("bench", scenario, "--dir", nodes[i].Dir) }).result(0, 0)
	reads, writes := r.Phases[0].Roles[0], r.Phases[0].Roles[1]
	if reads.Bytes != 12<<20 || reads.Verified != reads.Bytes || reads.Histogram.Count() != 192 || reads.Workers != 4 {
		t.Errorf("%d workers read %d bytes in %d operations, and verified %d", reads.Workers, reads.Bytes, reads.Histogram.Count(), reads.Verified)
	}
	if len(writes.Bursts) != 2 || writes.Bytes != 2<<20 || writes.Verified != writes.Bytes {
		t.Errorf("bursts %v wrote %d bytes, and verified %d", writes.Bursts, writes.Bytes, writes.Verified)
	}
	if len(readers) != 4 {
		t.Errorf("the dataset's files: %v", readers)
	}
	for path, reader := range readers {
		if writer, written := writers[path]; !written || writer == reader {
			t.Errorf("node %d read %s, which node %d wrote", reader, path, writer)
		}
	}
	wantEmpty(t, source)
}

func TestTrainCountsEveryRanksGPUs(t *testing.T) {
	r := launch(t, 3, 1, all(gpufeed("bench", "train", "--dir", t.TempDir(), "--size", "8MiB", "--for", "500ms", "--gpus", "2", "--preset", "retinanet-b200"))).result(0, 0)
	if p := r.Phases[0]; r.Train.GPUs != 6 || p.Name != "gpus-6" || p.Steps.GPUs != 6 || p.Roles[0].Workers != 48 {
		t.Errorf("%+v in phase %s, with %d readers", r.Train, p.Name, p.Roles[0].Workers)
	}
}

// endless finishes one phase and then runs until something goes wrong.
const endless = `
phases:
  - {name: first, roles: [{role: dataset, data: small, size: 1MiB, passes: 1}]}
  - name: second
    for: 1h
    roles:
      - {role: dataset, size: 1MiB, rate: 100/s}
      - {role: checkpoint, hosts: 30%, size: 1MiB, every: 200ms}`

// underWay launches the endless scenario and waits for its second phase.
func underWay(t *testing.T, source string, dirs func(rank int) string, args ...string) *job {
	scenario := file(t, endless)
	j := launch(t, 3, 1, func(i int) []string {
		return gpufeed(append([]string{"bench", scenario, "--dir", dirs(i)}, args...)...)
	})
	testkit.Eventually(t, "a checkpoint", func() bool {
		found, _ := filepath.Glob(filepath.Join(source, "gpufeed-bench-*", "3.0", "*", "*"))
		return len(found) > 0
	})
	return j
}

func TestARankThatDiesIsNamedAndTheRestReportAndCleanUp(t *testing.T) {
	for victim, speaker := range map[int]int{2: 0, 0: 1} {
		dir := t.TempDir()
		j := underWay(t, dir, func(int) string { return dir })
		j.drop(victim, os.Kill)
		r := j.result(speaker, 1)
		testkit.WantText(t, r.Summary, "Partial result", fmt.Sprintf("rank %d on node%[1]d died", victim))
		if r.Complete || r.Phases[0].Roles[0].Bytes != 3<<20 || len(r.Cluster.Lost) != 1 {
			t.Errorf("the first phase read %d bytes; lost: %v", r.Phases[0].Roles[0].Bytes, r.Cluster.Lost)
		}
		wantEmpty(t, dir)
	}
}

func TestAnErrorOrCtrlCOnOneRankEndsAll(t *testing.T) {
	for want, plant := range map[string]func(*job, []*slowfs.Mount){
		"rank 1 on node1: interrupted": func(j *job, _ []*slowfs.Mount) { testkit.Must(t, j.ranks[1].Process.Signal(os.Interrupt)) },
		"rank 2 on node2: read": func(_ *job, nodes []*slowfs.Mount) {
			nodes[2].Set(failing(slowfs.Read))
		},
	} {
		source, nodes := mounts(t, 3)
		j := underWay(t, source, func(i int) string { return nodes[i].Dir })
		plant(j, nodes)
		r := j.result(0, 1)
		if testkit.WantText(t, r.Error, want); len(r.Phases) != 2 {
			t.Errorf("%d phases were kept", len(r.Phases))
		}
		wantEmpty(t, source)
	}
}

func failing(which slowfs.Op) slowfs.Faults {
	return slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == which {
			return syscall.EIO
		}
		return 0
	}}
}

func TestTwoRunsInOneFolderDoNotMix(t *testing.T) {
	dir, scenario := t.TempDir(), file(t, counted)
	a := launch(t, 2, 1, all(gpufeed("bench", scenario, "--dir", dir, "--size", "1MiB")))
	b := launch(t, 2, 1, all(gpufeed("bench", scenario, "--dir", dir, "--size", "4MiB")))
	if small, large := a.result(0, 0).Phases[0].Roles[0], b.result(0, 0).Phases[0].Roles[0]; small.Verified != 3<<20 || large.Verified != 12<<20 {
		t.Errorf("they verified %d and %d bytes", small.Verified, large.Verified)
	}
	wantEmpty(t, dir)
}

func TestRanksThatWereAskedForOtherWorkAreNamed(t *testing.T) {
	dir := t.TempDir()
	got := launch(t, 3, 1, func(i int) []string { return gpufeed("bench", "--dir", dir, "--size", fmt.Sprint(1+i/2, "MiB")) }).finish(0, 1)
	testkit.WantText(t, got.Stderr, "the flags of rank 2 differ")
	wantEmpty(t, dir)
}

func TestAloneIgnoresTheLauncher(t *testing.T) {
	command := gpufeed("bench", file(t, counted), "--dir", t.TempDir(), "--alone")
	if r := launch(t, 2, 1, func(i int) []string { return [][]string{nil, command}[i] }).result(1, 0); r.Cluster != nil || len(r.Phases[0].Roles) != 2 {
		t.Errorf("%+v", r)
	}
}
