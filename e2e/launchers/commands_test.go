//go:build acceptance

package launchers_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// launcher starts a command as four ranks: two on node0, and two on node1.
type launcher func(args ...string) []string

func srun(args ...string) []string {
	return append([]string{"srun", "--nodes=2", "--ntasks-per-node=2"}, args...)
}

// underEach runs a test under every launcher.
func underEach(t *testing.T, test func(*testing.T, *site, launcher)) {
	t.Run("srun", func(t *testing.T) { test(t, newSlurm(t), srun) })
	t.Run("mpirun", func(t *testing.T) { test(t, newSite(t, "mpirun"), mpirun) })
	t.Run("torchrun", func(t *testing.T) { test(t, newSite(t), torchrun) })
}

func checkEmpty(t *testing.T, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left in %s: %v, %v", dir, left, err)
	}
}

func TestDoctorShowsWhereNodesDiffer(t *testing.T) {
	underEach(t, func(t *testing.T, s *site, launch launcher) {
		meet := s.mkdir("meet")
		s.write("node0.json", `{}`)
		s.write("node1.json", `{"properties": {"max_direct_io_size_kb": 1024}}`)
		var live, saved doctor.Comparison
		// Anything that another rank printed would spoil the JSON.
		s.run(launch("sh", "-c", `exec gpufeed doctor . --meet meet --config "$(hostname).json" --capture all.json --format json`)...).Want(t, 0).JSON(t, &live)
		s.run("gpufeed", "doctor", "--from", "all.json", "--format", "json").Want(t, 0).JSON(t, &saved)
		testkit.WantText(t, live.Answer, "Unlike node0: node1 (cufile.json properties.max_direct_io_size_kb)")
		testkit.WantText(t, saved.Answer, live.Answer)
		checkEmpty(t, meet)

		s.mkdir("only/node0")
		lacking := s.run(launch("sh", "-c", `exec gpufeed doctor "only/$(hostname)"`)...).Want(t, 1)
		testkit.WantText(t, lacking.Stdout, "1 node of 2 could not be audited: node1", "cannot look at only/node1")
	})
}

func TestPackGivesTheBytesOfOneProcess(t *testing.T) {
	files := map[string]string{}
	for i := range 200 {
		files[fmt.Sprintf("class%d/%03d.jpg", i%3, i)] = strings.Repeat(fmt.Sprint(i), 500)
	}
	source := testkit.Tree(t, files)
	underEach(t, func(t *testing.T, s *site, launch launcher) {
		pack := []string{"gpufeed", "pack", source, "--to", "webdataset", "--shards", "8", "--format", "json"}
		s.must(append(slices.Clone(pack), "alone")...)
		s.run(launch(append(pack, "together")...)...).Want(t, 0).JSON(t, new(any))
		s.must("diff", "--recursive", "alone", "together")
	})
}

var briefBench = []string{"mixed", "--size", "16MiB", "--for", "1s", "--workers", "4", "--verify"}

func TestBenchReadsOnOneHostWhileTheOtherWrites(t *testing.T) {
	underEach(t, func(t *testing.T, s *site, launch launcher) {
		var r result.Result
		dir := s.mkdir("data")
		s.run(launch(append([]string{"gpufeed", "bench", "--dir", dir, "--format", "json"}, briefBench...)...)...).Want(t, 0).JSON(t, &r)
		ranks := map[string]int{}
		for _, role := range r.Phases[len(r.Phases)-1].Roles {
			if role.Bytes > 0 {
				ranks[role.Name] = role.Ranks
			}
		}
		if !r.Complete || ranks["dataset"] != 2 || ranks["checkpoint"] != 2 {
			t.Errorf("ranks by role: %v. %s", ranks, r.Summary)
		}
		checkEmpty(t, dir)
	})
}
