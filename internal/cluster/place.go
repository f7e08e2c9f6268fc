package cluster

import (
	"cmp"
	"errors"
	"os"
	"strconv"
	"strings"
)

// Place is where a launcher has put this process.
type Place struct {
	Rank, Size int
	Launcher   string
	// Job is the same for all the ranks of one launch, and tells them from any other.
	Job string
	// OneHost is set when the launcher says that no rank is elsewhere.
	OneHost bool
}

// launcher names the variables that one kind of launcher sets.
type launcher struct {
	name, rank, size string
	here, hosts      string // the ranks on this host, or the number of hosts
	job              string
}

// The innermost launcher comes first: torchrun and mpirun run inside srun or a pod, not the reverse.
func launchers() []launcher {
	return []launcher{
		{name: "torchrun", rank: "RANK", size: "WORLD_SIZE", here: "LOCAL_WORLD_SIZE", job: "TORCHELASTIC_RUN_ID TORCHELASTIC_RESTART_COUNT MASTER_PORT"},
		{name: "mpirun", rank: "OMPI_COMM_WORLD_RANK", size: "OMPI_COMM_WORLD_SIZE", here: "OMPI_COMM_WORLD_LOCAL_SIZE", job: "PMIX_NAMESPACE OMPI_MCA_orte_precondition_transports"},
		{name: "mpirun", rank: "PMI_RANK", size: "PMI_SIZE", here: "MPI_LOCALNRANKS", job: "PMI_JOBID SLURM_JOB_ID PBS_JOBID LSB_JOBID"},
		{name: "srun", rank: "SLURM_PROCID", size: "SLURM_STEP_NUM_TASKS", hosts: "SLURM_STEP_NUM_NODES", job: "SLURM_CLUSTER_NAME SLURM_JOB_ID SLURM_STEP_ID SLURM_RESTART_COUNT"},
		{name: "kubernetes", rank: "JOB_COMPLETION_INDEX", size: "WORLD_SIZE"},
	}
}

// MaxSize is the most ranks that a group may have.
const MaxSize = 1 << 16

// Find reads this process's place from the environment. Without a launcher it is rank 0 of 1.
func Find(getenv func(string) string) (Place, error) {
	for _, l := range launchers() {
		rank, err1 := strconv.Atoi(getenv(l.rank))
		size, err2 := strconv.Atoi(getenv(l.size))
		switch {
		case l.name == "kubernetes" && err1 == nil && err2 != nil:
			return Place{Size: 1}, errors.New("an Indexed Job does not tell its pods how many there are; set WORLD_SIZE to its completions")
		case err1 != nil || err2 != nil:
			continue
		case rank < 0 || rank >= size || size > MaxSize:
			return Place{Size: 1}, errors.New(l.rank + " must be from 0 to one less than " + l.size + ", and that at most 65,536")
		}
		return Place{
			Rank: rank, Size: size, Launcher: l.name, Job: cmp.Or(getenv("GPUFEED_JOB"), l.identify(getenv)),
			OneHost: size == 1 || getenv(l.here) == getenv(l.size) || getenv(l.hosts) == "1",
		}, nil
	}
	return Place{Size: 1, OneHost: true}, nil
}

// NodeName is this host's name. The scheduler's is preferred, since a container has one of its own.
func NodeName() string {
	name, _ := os.Hostname()
	if os.Getenv("OMPI_COMM_WORLD_RANK")+os.Getenv("MPI_LOCALNRANKS") == "" { // mpirun may copy the first node's variables to all
		name = cmp.Or(os.Getenv("SLURMD_NODENAME"), name)
	}
	return cmp.Or(os.Getenv("GPUFEED_NODE"), name)
}

func (l launcher) identify(getenv func(string) string) string {
	var parts []string
	for name := range strings.FieldsSeq(l.job) {
		parts = append(parts, getenv(name))
	}
	switch {
	case l.name == "kubernetes": // a pod's host name is its Job's name and its index
		parts = append(parts, strings.TrimSuffix(getenv("HOSTNAME"), "-"+getenv(l.rank)))
	case l.name == "torchrun" && getenv("TORCHELASTIC_RUN_ID") != "":
		// Other launchers that set RANK may call the master "localhost" on its own host.
		parts = append(parts, getenv("MASTER_ADDR"))
	}
	return strings.Join(parts, " ")
}
