//go:build acceptance

package launchers_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

var trainer = testkit.Repo("e2e", "launchers", "testdata", "train.py")

// dataWithASlowHost makes a dataset for the trainer, which one host sees through a mount with slow opens.
func dataWithASlowHost(t *testing.T, host string) (data, mount string) {
	files := map[string]string{}
	for i := range 16 {
		files[fmt.Sprint("any/", i)] = strings.Repeat("x", 9000)
	}
	data = testkit.Tree(t, files)
	var faults slowfs.Faults
	faults.Delay[slowfs.Open] = 40 * time.Millisecond
	mount = slowfs.Temp(t, filepath.Join(data, "any"), faults).Dir
	testkit.Must(t, os.Symlink(mount, filepath.Join(data, host)))
	return data, mount
}

// mpirun starts four ranks, two on each of the hosts node0 and node1.
func mpirun(args ...string) []string {
	return append([]string{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo", "-n", "4",
		"unshare", "--uts", "sh", "-c", `hostname node$((OMPI_COMM_WORLD_RANK / 2)) && exec "$@"`, "sh"}, args...)
}

// torchrun starts the same four.
func torchrun(args ...string) []string {
	return append([]string{testkit.Python(), "-m", "torch.distributed.run", "--nproc-per-node=4", "--master-addr=127.0.0.1", "--no-python",
		"unshare", "--uts", "sh", "-c", `hostname node$((RANK / 2)) && exec "$@"`, "sh"}, args...)
}

func TestRunGivesEachLaunchOneRecordingAndOneReport(t *testing.T) {
	for name, launch := range map[string]func(...string) []string{"mpirun": mpirun, "torchrun": torchrun} {
		t.Run(name, func(t *testing.T) {
			data, _ := dataWithASlowHost(t, "node1")
			s := newSite(t, "mpirun")
			for launches := 1; launches <= 2; launches++ {
				stderr := s.run(launch("gpufeed", "run", "--", testkit.Python(), trainer, data, "60")...).Want(t, 0).Stderr
				testkit.WantText(t, stderr, "opening small files", "mostly on node1 (ranks 2-3)", "60 batches", "on 4 ranks and 2 hosts")
				if runs, _ := os.ReadDir(s.path("gpufeed-runs")); len(runs) != launches || strings.Count(stderr, "For the timeline") != 1 {
					t.Errorf("recordings %v after %d launches:\n%s", runs, launches, stderr)
				}
			}
		})
	}
}
