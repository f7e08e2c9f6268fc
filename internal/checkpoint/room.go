package checkpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Room is how large one rank's arena may grow, and what sets that limit.
type Room struct {
	Bytes int64  `json:"bytes"`
	Limit string `json:"limit"`
}

// arenaShare leaves memory for the job itself, and shared memory for its loader's workers.
const arenaShare = 0.75

// findRoom divides the tightest limit among the node's ranks. What the job's arenas hold
// already counts as free, so each rank gets the same answer whichever asks first.
func findRoom(root host.Root, spoolDir string, ranks int) Room {
	var held float64
	entries, _ := os.ReadDir(spoolDir)
	for _, entry := range entries {
		var st unix.Stat_t
		if unix.Lstat(filepath.Join(spoolDir, entry.Name()), &st) == nil {
			held += float64(st.Blocks) * 512
		}
	}
	room := Room{Bytes: 1 << 62}
	consider := func(free float64, what, remedy string) {
		free = max(0, free) + held
		if share := int64(free * arenaShare / float64(ranks)); share < room.Bytes {
			room = Room{share, fmt.Sprintf("%s has %s free for %s; %s", what, units.BinaryBytes(free), units.Plural(ranks, "local rank"), remedy)}
		}
	}
	var st unix.Statfs_t
	userDir := filepath.Dir(spoolDir)
	if unix.Statfs(userDir, &st) == nil && st.Blocks > 0 { // a tmpfs with no size limit reports no blocks
		consider(float64(st.Bavail)*float64(st.Bsize), filepath.Dir(userDir),
			"enlarge it (docker run --shm-size, or a Memory emptyDir in Kubernetes)")
	}
	if free, ok := root.Pairs("proc", "meminfo")["MemAvailable"]; ok {
		consider(free, "the host's memory", "use a node with more")
	}
	if memory, ok := root.Cgroup(0).Memory(); ok {
		consider(memory.Limit-memory.Used+memory.Cache, "the job's memory cgroup", "ask the scheduler for more memory")
	}
	return room
}

var leadingNumber = regexp.MustCompile(`^[0-9]+`)

// localRanks is how many of the job's ranks run on this node. Slurm writes "8(x2),4".
func localRanks(getenv func(string) string) int {
	for _, name := range []string{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_STEP_TASKS_PER_NODE"} {
		if n, err := strconv.Atoi(leadingNumber.FindString(getenv(name))); err == nil && n > 0 {
			return n
		}
	}
	return 1
}
