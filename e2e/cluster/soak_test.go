package cluster_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

const briskSoak = `
for: 1h
soak: {round: 200ms, timeout: 5m}
roles:
  - {role: dataset, size: 1MiB, rate: 200/s, verify: true}
  - {role: metadata, files: 8, rate: 100/s}`

func logged(kind result.EventKind) func(*result.Soak) bool {
	return func(s *result.Soak) bool { return s.Counts[kind] > 0 }
}

func TestASoakLogsEachFaultAndCarriesOn(t *testing.T) {
	source, nodes := mounts(t, 3)
	scenario, saved := file(t, briskSoak), filepath.Join(t.TempDir(), "soak.json")
	j := launch(t, 3, 1, func(i int) []string { return gpufeed("bench", scenario, "--dir", nodes[i].Dir, "-o", saved) })
	moreRounds := func() {
		t.Helper()
		from := -1
		awaitSaved(t, saved, "more rounds", func(s *result.Soak) bool {
			if from < 0 {
				from = s.Rounds
			}
			return s.Rounds > from
		})
	}
	moreRounds()

	nodes[1].Set(failing(slowfs.Read))
	awaitSaved(t, saved, "the error", logged(result.EventError))
	nodes[1].Set(slowfs.Faults{})

	nodes[2].Close()
	awaitSaved(t, saved, "the lost mount", logged(result.EventMountLost))
	wantEmpty(t, nodes[2].Dir) // nothing went to the disk beneath
	j.drop(2, os.Kill)
	awaitSaved(t, saved, "the lost rank", logged(result.EventRankLost))
	moreRounds()

	files, _ := filepath.Glob(filepath.Join(source, "gpufeed-bench-*", "1.0", "0", "0"))
	damaged, err := os.OpenFile(files[0], os.O_WRONLY, 0)
	testkit.Must(t, err)
	_, err = damaged.Write(bytes.Repeat([]byte{7}, 1<<20))
	testkit.Must(t, err)
	testkit.Must(t, damaged.Close())
	awaitSaved(t, saved, "the wrong data", logged(result.EventWrongData))

	testkit.Must(t, j.ranks[0].Process.Signal(os.Interrupt))
	got := j.finish(0, 1)
	testkit.WantText(t, got.Stderr, "error rank 1 on node1: read", "input/output error", "mount-lost on node2: "+nodes[2].Dir+" is no longer mounted", "rank 2 on node2 died")
	testkit.WantText(t, testkit.Gpufeed(t, "report", saved).Want(t, 0).Stdout, "Partial result", "the soak logged", "1 lost mount", "Log (UTC)")
	wantEmpty(t, source)
}

func TestASoakRunsAJobBesideItAndFailsIfTheJobDoes(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "soak.json")
	j := launch(t, 1, 1, all(append(gpufeed("bench", file(t, briskSoak), "--dir", t.TempDir(), "-o", saved), "--", "sh", "-c", "exit 7")))
	awaitSaved(t, saved, "the job's failure", logged(result.EventError))
	testkit.Must(t, j.ranks[0].Process.Signal(os.Interrupt))
	testkit.WantText(t, j.result(0, 1).Soak.Events[0].Detail, "beside the soak, exited with code 7")
}

func TestTheBuiltInSoakSavesItselfUnasked(t *testing.T) {
	dir := t.TempDir()
	cmd := testkit.Command(t, testkit.Binary(), "bench", "soak", "--dir", dir, "--size", "8MiB", "--for", "1s")
	cmd.Dir = t.TempDir()
	testkit.WantText(t, testkit.Finish(t, cmd).Want(t, 0).Stdout, "there was no error, timeout or lost mount")
	saved, _ := filepath.Glob(filepath.Join(cmd.Dir, "gpufeed-soak-*.json"))
	r, err := result.Load(saved[0])
	if testkit.Must(t, err); !r.Complete || r.Soak.Rounds == 0 || len(r.Phases[0].Roles) != 4 {
		t.Errorf("%+v", r)
	}
	wantEmpty(t, dir)
}
