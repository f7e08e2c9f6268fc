// Package diagnose turns a recording into findings. It is a pure function: it reads nothing else.
package diagnose

import (
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/histogram"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// The verdicts besides the causes.
const (
	None    = "none"
	Unknown = "unknown"
)

// Threshold is the share of time lost below which the verdict is None.
const Threshold = 0.05

// Result is the diagnosis. What could not be measured is absent, and Gaps says why.
type Result struct {
	Schema  int    `json:"schema"`
	Answer  string `json:"answer"`
	Verdict string `json:"verdict"`

	Command string   `json:"command"`
	Hosts   []string `json:"hosts"`
	// Finished is false while the job runs, and for a recording that was cut.
	Finished bool `json:"finished"`
	// Attempts counts the times that the job started training, which is more than one after a requeue.
	Attempts int `json:"attempts,omitempty"`

	// Steps counts the batches of the rank that took the most.
	Steps          int64    `json:"steps"`
	WallSeconds    float64  `json:"wall_seconds"`
	StartupSeconds *float64 `json:"startup_seconds,omitempty"`
	HostWaitRatio  *float64 `json:"host_wait_ratio,omitempty"`
	LostRatio      *float64 `json:"lost_ratio,omitempty"`
	// MeasuredOn is "gpu" when lost time comes from CUDA events, and "host" when it is host wait.
	MeasuredOn string `json:"measured_on,omitempty"`
	// Bounded means that host wait counts only as far as the GPU's counters show it idle.
	Bounded bool `json:"bounded_by_counters,omitempty"`
	// Estimated marks a job watched from outside. Its figures come from samples, and Steps is not known.
	Estimated   bool `json:"estimated,omitempty"`
	SlowestRank *int `json:"slowest_rank,omitempty"`
	// Straggler is absent when no rank or host stands out.
	Straggler *Straggler `json:"straggler,omitempty"`
	// Speedup is what to expect if the top cause went.
	Speedup            float64 `json:"expected_speedup,omitempty"`
	IdleGPUHoursPerDay float64 `json:"idle_gpu_hours_per_day,omitempty"`

	Causes          []Finding          `json:"causes"`
	StepSeconds     *histogram.Summary `json:"step_seconds,omitempty"`
	StallSeconds    *histogram.Summary `json:"stall_seconds,omitempty"`
	Loaders         []Loader           `json:"loaders,omitempty"`
	Ranks           []Rank             `json:"ranks,omitempty"`
	CheckpointCount int                `json:"checkpoint_count"`
	Checkpoints     []recording.Stall  `json:"checkpoints,omitempty"`
	WorstStalls     []recording.Stall  `json:"worst_stalls,omitempty"`
	// Threads is what the job's busy threads did, for when no loader could be timed.
	Threads []Place `json:"threads,omitempty"`

	GPU  *GPU               `json:"gpu,omitempty"`
	GDS  *GDS               `json:"gds,omitempty"`
	Host map[string]float64 `json:"host,omitempty"`
	Gaps []string           `json:"gaps,omitempty"`
}

// Finding is one cause of lost time.
type Finding struct {
	Cause       recording.Cause `json:"cause"`
	LostSeconds float64         `json:"lost_seconds"`
	LostRatio   float64         `json:"lost_ratio"`
	// Where is the mount or peer with most of the blame.
	Where    string `json:"where,omitempty"`
	Evidence string `json:"evidence"`
	Advice   string `json:"advice"`
	// Change is the command or code that the advice refers to.
	Change []string `json:"change,omitempty"`

	summary string // completes "GPUs idle 41% of the time: "
	next    string // completes "Next: "
}

// Place is a share of time with its cause.
type Place struct {
	Cause recording.Cause `json:"cause"`
	Where string          `json:"where,omitempty"`
	Ratio float64         `json:"ratio"`
}

// Loader is one loader's part in the job. Batches and times are a rank's average.
type Loader struct {
	Name string `json:"name"`
	// Role is "training" or "validation", in a job whose optimizer steps can be seen.
	Role string `json:"role,omitempty"`
	recording.Loader
	Batches     int64   `json:"batches"`
	Epochs      int64   `json:"epochs"`
	LostSeconds float64 `json:"lost_seconds"`
	// FetchSeconds is the time to make one batch, whether or not anyone waited for it.
	FetchSeconds  float64 `json:"fetch_seconds,omitempty"`
	BytesPerBatch float64 `json:"bytes_per_batch,omitempty"`
	OpensPerBatch float64 `json:"opens_per_batch,omitempty"`
}

// Rank is one training process's own loss. If it moved between attempts, Host is where it lost most.
type Rank struct {
	Rank        int             `json:"rank"`
	Host        string          `json:"host"`
	Batches     int64           `json:"batches"`
	LostSeconds float64         `json:"lost_seconds"`
	Cause       recording.Cause `json:"cause,omitempty"`
	Where       string          `json:"where,omitempty"`
}

// GPU is the average of the job's GPUs.
type GPU struct {
	Model          string   `json:"model,omitempty"`
	Count          int      `json:"count"`
	SMActive       *float64 `json:"sm_active,omitempty"`
	TensorActive   *float64 `json:"tensor_active,omitempty"`
	PCIeIn         *float64 `json:"pcie_rx_bytes_per_second,omitempty"`
	PCIeOut        *float64 `json:"pcie_tx_bytes_per_second,omitempty"`
	Util           *float64 `json:"gpu_util,omitempty"`
	MemCopyUtil    *float64 `json:"mem_copy_util,omitempty"`
	PowerThrottled *float64 `json:"power_throttled,omitempty"`
	HeatThrottled  *float64 `json:"thermal_throttled,omitempty"`
	// Notes name the reasons, other than data, why the GPUs do less than they could.
	Notes []string `json:"notes,omitempty"`
}

// GDS says whether GPUDirect Storage is worth trying.
type GDS struct {
	MightHelp bool   `json:"might_help"`
	Reason    string `json:"reason"`
	// The rest is there where the job's demand is high enough. Path is how its data travels now,
	// and Expect how cuFile's reads from Mount would, with Code naming what is in their way.
	Path   gds.Path `json:"path,omitempty"`
	Mount  string   `json:"mount,omitempty"`
	Expect gds.Path `json:"expect,omitempty"`
	Code   string   `json:"code,omitempty"`
}
