package family_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/profile/family/proctest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

type process = proctest.Process

const worker = "pt_data_worker"

func scan(t *testing.T, h proctest.Host) *family.Table {
	table := family.NewTable(h.Root)
	testkit.Must(t, table.Scan())
	return table
}

func TestRanksAreFoundUnderEachKindOfLauncher(t *testing.T) {
	for name, c := range map[string]struct {
		processes []process // the first is the top
		onGPU     []int
		ranks     string // as number@PID
	}{
		"torchrun, by the environment": {[]process{
			{PID: 10, Parent: 1, Command: "python torchrun train.py", Name: "pt_elastic"},
			{PID: 11, Parent: 10, Command: "python train.py", Env: "RANK=9 WORLD_SIZE=16"},
			{PID: 12, Parent: 10, Command: "python train.py", Env: "RANK=8 WORLD_SIZE=16"},
			{PID: 13, Parent: 11, Command: "python train.py", Env: "RANK=9 WORLD_SIZE=16", Name: worker},
		}, nil, "[9@11 8@12]"},
		"mp.spawn, by the driver": {[]process{
			{PID: 10, Parent: 1, Command: "python train.py"},
			{PID: 11, Parent: 10, Command: "python -c multiprocessing.resource_tracker"},
			{PID: 12, Parent: 10, Command: "python -c multiprocessing.spawn"},
			{PID: 13, Parent: 10, Command: "python -c multiprocessing.spawn"},
		}, []int{12, 13}, "[0@12 1@13]"},
		"Lightning, whose first rank starts the others": {[]process{
			{PID: 10, Parent: 1, Command: "python train.py"},
			{PID: 11, Parent: 10, Command: "python train.py"},
		}, []int{10, 11}, "[0@10 1@11]"},
		"a fork server, by its workers": {[]process{
			{PID: 10, Parent: 1, Command: "python train.py"},
			{PID: 11, Parent: 10, Command: "python -c multiprocessing.forkserver"},
			{PID: 12, Parent: 11, Command: "python -c multiprocessing.forkserver", Name: worker},
		}, nil, "[0@10]"},
		"a script with a pipe": {[]process{
			{PID: 10, Parent: 1, Command: "bash job.sh"},
			{PID: 11, Parent: 10, Command: "python train.py"},
			{PID: 12, Parent: 10, Command: "tee log"},
		}, nil, "[0@11]"},
	} {
		table := scan(t, proctest.New(t, c.processes...))
		job := table.Job([]*family.Process{table.Get(10)}, c.onGPU)
		var ranks []string
		for _, rank := range job.Ranks {
			ranks = append(ranks, fmt.Sprint(rank.Number, "@", rank.PID))
		}
		if fmt.Sprint(ranks) != c.ranks || len(job.PIDs) != len(c.processes) {
			t.Errorf("%s: ranks %v among %v, want %s", name, ranks, job.PIDs, c.ranks)
		}
	}
}

func TestTheLauncherIsNeitherTheShellNorAnotherUsersProcess(t *testing.T) {
	table := scan(t, proctest.New(t,
		process{PID: 9, Parent: 1, UID: 7, Command: "bash"},
		process{PID: 10, Parent: 9, UID: 7, Command: "torchrun train.py"},
		process{PID: 11, Parent: 10, UID: 7, Command: "python train.py", Env: "RANK=0 WORLD_SIZE=2"},
		process{PID: 12, Parent: 11, UID: 7, Command: "python train.py", Name: worker},
		process{PID: 20, Parent: 1, Command: "slurmstepd"},
		process{PID: 21, Parent: 20, UID: 7, Command: "python train.py", Env: "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2"},
	))
	for pid, want := range map[int]int{12: 10, 11: 10, 10: 10, 21: 21} {
		if got := table.Get(pid).Launcher().PID; got != want {
			t.Errorf("the launcher of %d is %d, want %d", pid, got, want)
		}
	}
}

func TestAReusedPIDIsAnotherProcess(t *testing.T) {
	h := proctest.New(t, process{PID: 10, Parent: 1, UID: 7, Command: "python a.py"}, process{PID: 11, Parent: 10, Command: "sleep 9"})
	table := scan(t, h)
	old := table.Get(10)
	if old.Describe() != "python a.py" || old.Owner().UID != 7 {
		t.Fatalf("got %q of %d", old.Describe(), old.Owner().UID)
	}
	h.Start(process{PID: 10, Parent: 11, Start: 500, UID: 8, Command: "python b.py"})
	now := table.Get(10)
	testkit.Must(t, table.Scan())
	if now.ID == old.ID || now.Describe() != "python b.py" || now.Owner().UID != 8 || table.Get(11).Under(now) {
		t.Errorf("the new process %+v took over something of the old one", now)
	}
}

func TestOnlyLaunchersVariablesAreKept(t *testing.T) {
	p := scan(t, proctest.New(t, process{PID: 10, Parent: 1, Command: "a) b", Name: "a) b", Env: "HF_TOKEN=secret RANK=3"})).Get(10)
	if got := []string{p.Name, p.Getenv("HF_TOKEN"), p.Getenv("RANK")}; !slices.Equal(got, []string{"a) b", "", "3"}) {
		t.Errorf("got %q", got)
	}
}
