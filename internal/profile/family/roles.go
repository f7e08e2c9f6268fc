package family

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
)

// The names that PyTorch gives its threads, since 2.5.
const (
	workerName   = "pt_data_worker"
	pinnerName   = "pt_data_pin"
	enginePrefix = "pt_autograd"
)

// Rank is a training process.
type Rank struct {
	ID
	Number int
}

// Job is the processes of one job on this host.
type Job struct {
	Roots []ID
	Ranks []Rank
	// Members is every process, parents first, and PIDs their numbers.
	Members []ID
	PIDs    []int
	// Command describes the first rank.
	Command string
}

// Job finds the ranks under some processes. onGPU lists those that the driver knows.
func (t *Table) Job(roots []*Process, onGPU []int) (job Job) {
	var ranks []*Process
	for _, root := range roots {
		job.Roots = append(job.Roots, root.ID)
		root.walk(func(p *Process) { job.Members, job.PIDs = append(job.Members, p.ID), append(job.PIDs, p.PID) })
		found, _ := t.ranks(root, onGPU)
		ranks = append(ranks, found...)
	}
	slices.SortFunc(ranks, byPID)
	taken := map[int]bool{}
	for _, p := range ranks {
		rank, _ := cluster.Find(p.Getenv)
		for taken[rank.Rank] { // spawned ranks share their parent's environment
			rank.Rank++
		}
		taken[rank.Rank] = true
		job.Ranks = append(job.Ranks, Rank{p.ID, rank.Rank})
	}
	if all := slices.Concat(ranks, roots); len(all) > 0 {
		job.Command = all[0].Describe()
	}
	return job
}

func (p *Process) walk(visit func(*Process)) {
	visit(p)
	for _, child := range p.Children {
		if child.Parent == p {
			child.walk(visit)
		}
	}
}

// ranks returns the ranks at or under p, and whether they were recognised rather than assumed.
func (t *Table) ranks(p *Process, onGPU []int) (ranks []*Process, certain bool) {
	if p.Name == workerName || t.Get(p.PID) != p || p.isService() {
		return nil, false
	}
	var assumed []*Process
	for _, child := range p.Children {
		if found, sure := t.ranks(child, onGPU); sure {
			ranks = append(ranks, found...)
		} else {
			assumed = append(assumed, found...)
		}
	}
	if p.trains = p.trains || !p.isLauncher() && (slices.Contains(onGPU, p.PID) || p.looksLikeRank()); p.trains {
		return append(ranks, p), true
	}
	if len(ranks) > 0 {
		return ranks, true
	}
	if p.Ranked() && !p.isLauncher() {
		return []*Process{p}, true
	}
	if !p.isLauncher() || len(p.Children) == 0 {
		return []*Process{p}, false
	}
	// A script also runs such things as tee and sleep.
	if pythons := slices.DeleteFunc(slices.Clone(assumed), func(p *Process) bool { return !strings.HasPrefix(p.Name, "python") }); len(pythons) > 0 {
		return pythons, false
	}
	return assumed, false
}

// Ranked reports whether p's parent launched it as one of several ranks.
func (p *Process) Ranked() bool {
	own, _ := cluster.Find(p.Getenv)
	if own.Launcher == "" || p.Parent == nil {
		return false
	}
	inherited, _ := cluster.Find(p.Parent.Getenv)
	return own.Launcher != inherited.Launcher || own.Rank != inherited.Rank || own.Size != inherited.Size
}

// Trainer returns the process that p loads data for, or p itself if it is no worker.
func (p *Process) Trainer() *Process {
	for p.Parent != nil && (p.Name == workerName || p.forksWorkers()) {
		p = p.Parent
	}
	return p
}

// Launcher returns the outermost process that started p as one of a job's ranks, or p itself.
func (p *Process) Launcher() *Process {
	p = p.Trainer()
	for p.Parent != nil && p.Parent.PID != 1 && p.Parent.Owner() == p.Owner() && (p.Ranked() || p.mentions("multiprocessing.spawn") || slices.Equal(p.Args(), p.Parent.Args()) && len(p.Args()) > 0) {
		p = p.Parent
	}
	return p
}

func (p *Process) mentions(words ...string) bool {
	return slices.ContainsFunc(p.Args(), func(arg string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(arg, word) })
	})
}

func (p *Process) isLauncher() bool {
	return slices.Contains([]string{
		"sh", "bash", "dash", "zsh", "sudo", "time", "timeout", "uv", "conda", "tini", "docker-init", "gpufeed",
		"pt_elastic", "torchrun", "mpirun", "mpiexec", "orted", "prted", "slurmstepd", "slurm_script",
	}, p.Name)
}

// isService recognises the helpers that libraries start beside a job.
func (p *Process) isService() bool {
	return p.Name == "torch_shm_manag" || strings.HasPrefix(p.Name, "wandb") ||
		p.mentions("multiprocessing.resource_tracker", "compile_worker") || p.forksWorkers()
}

func (p *Process) forksWorkers() bool {
	return p.hasWorkers() && p.mentions("multiprocessing.forkserver")
}

func (p *Process) hasWorkers() bool {
	return slices.ContainsFunc(p.Children, func(c *Process) bool { return c.Name == workerName })
}

// looksLikeRank goes by loader workers, and by the threads that collectives start.
func (p *Process) looksLikeRank() bool {
	if p.hasWorkers() || slices.ContainsFunc(p.Children, (*Process).forksWorkers) {
		return true
	}
	tasks := host.Proc(p.PID, "task")
	return slices.ContainsFunc(p.root.Names(tasks), func(tid string) bool {
		name := strings.ToLower(p.root.Text(tasks, tid, "comm"))
		return strings.Contains(name, "gloo") || strings.Contains(name, "nccl")
	})
}

// Loader is what a rank's DataLoaders consist of at one moment.
type Loader struct {
	Workers []int
	// Pinner is the thread that pins batches, or 0.
	Pinner int
	// Engines are the threads that run the backward pass, for which the rank also waits.
	Engines []int
}

// LoaderOf finds a rank's workers, whether forked, spawned or the children of a fork server.
func LoaderOf(root host.Root, rank int) (l Loader) {
	for pid, tid := range root.Threads(rank) {
		if pid != rank && pid != tid {
			continue
		}
		switch name := root.Text(host.Proc(pid, "task"), strconv.Itoa(tid), "comm"); {
		case pid != rank && name == workerName:
			l.Workers = append(l.Workers, pid)
		case pid == rank && name == pinnerName:
			l.Pinner = tid
		case pid == rank && strings.HasPrefix(name, enginePrefix):
			l.Engines = append(l.Engines, tid)
		}
	}
	return l
}
