package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func from(env map[string]string) func(string) string {
	return func(name string) string { return env[name] }
}

func TestRoomIsTheTightestLimitSharedAmongRanks(t *testing.T) {
	files := map[string]string{
		"proc/meminfo":                     "MemAvailable: 8192 kB\n",
		"proc/self/cgroup":                 "0::/job\n",
		"proc/self/mountinfo":              "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
		"sys/fs/cgroup/cgroup.controllers": "memory\n",
	}
	spoolDir := filepath.Join(t.TempDir(), "job")
	if room := findRoom(host.Root(testkit.Tree(t, files)), spoolDir, 2); room.Bytes != 3<<20 || !strings.Contains(room.Limit, "host's memory") {
		t.Errorf("8 MiB of memory for 2 ranks: %+v", room)
	}
	files["sys/fs/cgroup/job/memory.max"] = "6291456\n"
	files["sys/fs/cgroup/job/memory.current"] = "3145728\n"
	files["sys/fs/cgroup/job/memory.stat"] = "inactive_file 1048576\nshmem 1048576\n"
	if room := findRoom(host.Root(testkit.Tree(t, files)), spoolDir, 3); room.Bytes != 1<<20 || !strings.Contains(room.Limit, "cgroup") {
		t.Errorf("4 MiB of cgroup for 3 ranks: %+v", room)
	}
}

func TestLocalRanks(t *testing.T) {
	for want, env := range map[int]map[string]string{
		1: {"LOCAL_WORLD_SIZE": "many"},
		4: {"LOCAL_WORLD_SIZE": "4", "SLURM_STEP_TASKS_PER_NODE": "1"},
		8: {"SLURM_STEP_TASKS_PER_NODE": "8(x2),4"},
	} {
		if got := localRanks(from(env)); got != want {
			t.Errorf("%v: %d ranks, want %d", env, got, want)
		}
	}
}

func TestRanksOfAJobShareADrainer(t *testing.T) {
	job := from(map[string]string{"SLURM_JOB_ID": "../77"})
	if a, b := jobName(job, 1), jobName(job, 2); a != b || strings.ContainsAny(a, "./") {
		t.Errorf("one job is named %q and %q", a, b)
	}
	if jobName(from(nil), 1) == jobName(from(nil), 2) {
		t.Error("unrelated processes share a name")
	}
}

func TestSettingsFromTheEnvironment(t *testing.T) {
	buffer := t.TempDir()
	for name, value := range map[string]string{
		"GPUFEED_ARENA_DIR": t.TempDir(), "XDG_STATE_HOME": t.TempDir(), "GPUFEED_BUFFER_DIR": buffer,
		"GPUFEED_ARENA_SIZE": "1 kib", "GPUFEED_DRAIN_RATE": " 200MB/s\r", "GPUFEED_GRACE": "2m", "GPUFEED_TIMEOUT": "90",
	} {
		t.Setenv(name, value)
	}
	s, err := Configure(1)
	if err != nil || s.Room.Bytes != 1024 || s.Rate != 2e8 || s.Grace != 120 || s.Timeout != 90 {
		t.Fatalf("%+v, %v", s, err)
	}
	testkit.Must(t, os.Unsetenv("GPUFEED_BUFFER_DIR"))
	if got := ThisNode().Buffers; len(got) != 1 || got[0] != s.Buffer || filepath.Dir(s.Buffer) != buffer {
		t.Errorf("the buffer %s is remembered as %v", s.Buffer, got)
	}
	for name, value := range map[string]string{"GPUFEED_TIMEOUT": "0", "GPUFEED_GRACE": "soon", "GPUFEED_BUFFER_DIR": buffer + "/no/such"} {
		t.Setenv(name, value)
		if _, err := Configure(1); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("%s=%s gave %v", name, value, err)
		}
		t.Setenv(name, "")
	}
}
