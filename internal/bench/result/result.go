// Package result is what a benchmark measured. It is the JSON that users save,
// so fields are added and never renamed. Units are seconds, bytes and ratios.
//
// Every rate and percentile is derived from counts and histograms that are kept
// beside it, so results from several nodes can be added up exactly.
package result

import (
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/histogram"
	"github.com/gpufeed/gpufeed/internal/report"
)

// The marks of a saved result.
const (
	Schema = 1
	Kind   = "bench"
)

// Result is one run of a scenario, by one process or by the ranks of a cluster.
type Result struct {
	Schema   int    `json:"schema"`
	Kind     string `json:"kind"`
	Scenario string `json:"scenario"`
	Summary  string `json:"summary"`
	// Complete is false when the run was cut short. Error then says why, and
	// the phases hold what was measured until then.
	Complete bool   `json:"complete"`
	Error    string `json:"error,omitempty"`
	// FailedChecks lists wrong data and missed bounds that the user asked about.
	FailedChecks []string `json:"failed_checks,omitempty"`

	Gpufeed string    `json:"gpufeed"`
	Started time.Time `json:"started"`
	Host    Host      `json:"host"`
	Cluster *Cluster  `json:"cluster,omitempty"`
	Storage []Storage `json:"storage"`

	Phases  []Phase   `json:"phases"`
	Skipped []Skipped `json:"skipped,omitempty"`
	Train   *Train    `json:"train,omitempty"`
	Job     *Job      `json:"job,omitempty"`
	Soak    *Soak     `json:"soak,omitempty"`
	Notes   []string  `json:"notes,omitempty"`
}

// Host is the node that ran the benchmark, or its rank 0.
type Host struct {
	Name   string   `json:"name"`
	Kernel string   `json:"kernel"`
	CPUs   int      `json:"cpus"`
	GPUs   []string `json:"gpus,omitempty"` // those that were used
}

// Storage is a folder that was measured.
type Storage struct {
	Dir        string  `json:"dir"`
	Mount      string  `json:"mount,omitempty"`
	FileSystem string  `json:"file_system,omitempty"`
	InMemory   bool    `json:"in_memory,omitempty"`
	WorkingSet int64   `json:"working_set_bytes"`
	Stripe     *Stripe `json:"stripe,omitempty"`
	// ServerCache is what the user declared, not a measurement.
	ServerCache int64 `json:"server_cache_bytes,omitempty"`
	// Preconditioning is the write rate of each pass made before measuring.
	Preconditioning []float64 `json:"preconditioning_bytes_per_second,omitempty"`
	Kept            string    `json:"kept,omitempty"` // the scratch folder, under --keep
}

// Stripe is a Lustre layout.
type Stripe struct {
	Count int   `json:"count,omitempty"` // -1 is every target
	Size  int64 `json:"size_bytes,omitempty"`
	// Layout is lfs's own description, which also covers composite layouts.
	Layout string `json:"layout"`
}

// Skipped is a phase that could not run here.
type Skipped struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
}

// Phase is one measured stretch.
type Phase struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
	Seconds float64   `json:"seconds"`
	Roles   []Role    `json:"roles"`
	Steps   *Steps    `json:"steps,omitempty"`
	// Outliers are the nodes that did much worse than their like.
	Outliers []Outlier `json:"outliers,omitempty"`
	// GapAside is the longest wait in opening files before the phase and checking them after it.
	GapAside float64 `json:"longest_gap_aside_seconds,omitempty"`

	// CPUSeconds is the benchmark's own, with the kernel threads of io_uring.
	CPUSeconds       float64    `json:"cpu_seconds"`
	CPUSecondsPerGiB float64    `json:"cpu_seconds_per_gib,omitempty"`
	PageCache        *PageCache `json:"page_cache,omitempty"`
	Saturation       Saturation `json:"saturation"`
	Telemetry        []Signal   `json:"telemetry,omitempty"`
	// Unmeasured says why a kind of telemetry is absent.
	Unmeasured map[string]string `json:"unmeasured,omitempty"`
	// UnreadGauges says the same of the storage's side, by gauge.
	UnreadGauges map[string]string `json:"unread_gauges,omitempty"`
	// Edges bound the intervals of every timeline, in seconds from Started.
	Edges []float64 `json:"timeline_edges"`
}

// Role is the work of a group of workers in one phase.
type Role struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Ranks played the role, with Workers threads in all. In a run of one
	// process, its workers stand for ranks.
	Ranks   int `json:"ranks"`
	Workers int `json:"workers"`
	Tally
	// LongestGap is the longest that a worker had I/O outstanding and none finished.
	LongestGap float64 `json:"longest_gap_seconds"`
	Nodes      []Share `json:"nodes,omitempty"`

	Engine     string  `json:"engine"`
	Direct     bool    `json:"direct"`
	Block      int64   `json:"block_bytes"`
	Depth      int     `json:"depth"`
	Access     string  `json:"access"`
	WorkingSet int64   `json:"working_set_bytes"`
	Files      int     `json:"files"`
	Restamped  bool    `json:"restamped,omitempty"` // see payload.Restamp
	Unsynced   bool    `json:"unsynced,omitempty"`  // it wrote to the page cache and never waited
	Verified   int64   `json:"verified_bytes,omitempty"`
	BusiestCPU float64 `json:"busiest_worker_cpu_ratio"`

	// Operations splits the work by call: read, write, open, fsync, stat, list, create, delete.
	Operations map[string]*Tally `json:"operations,omitempty"`
	// An operation is inside a burst if it overlapped one.
	InsideBursts  *Tally `json:"inside_bursts,omitempty"`
	OutsideBursts *Tally `json:"outside_bursts,omitempty"`
	// Kept is the share that remains of the bandwidth that the role had alone.
	Kept         *float64 `json:"bandwidth_kept_ratio,omitempty"`
	KeptInBursts *float64 `json:"bandwidth_kept_in_bursts_ratio,omitempty"`

	Pace   *Pace   `json:"pace,omitempty"`
	Bound  *Bound  `json:"latency_bound,omitempty"`
	Bursts []Burst `json:"bursts,omitempty"`
	Pauses []Pause `json:"pauses"`
	CuFile *CuFile `json:"cufile,omitempty"`

	Timeline Timeline `json:"timeline"`
}

// Tally counts operations over a time.
type Tally struct {
	Ops            int64               `json:"ops"`
	Bytes          int64               `json:"bytes"`
	Seconds        float64             `json:"seconds"`
	IOPS           float64             `json:"iops"`
	BytesPerSecond float64             `json:"bytes_per_second"`
	Latency        histogram.Summary   `json:"latency_seconds,omitzero"`
	Histogram      histogram.Histogram `json:"latency_histogram,omitzero"`
}

// Merge adds work that was done at the same time. Call Finish afterwards.
func (t *Tally) Merge(other *Tally) {
	t.Ops += other.Ops
	t.Bytes += other.Bytes
	t.Seconds = max(t.Seconds, other.Seconds)
	t.Histogram.Merge(&other.Histogram)
}

// Finish derives the rates and percentiles.
func (t *Tally) Finish(seconds float64) {
	t.Seconds, t.Latency = seconds, t.Histogram.Summary()
	if seconds > 0 {
		t.IOPS, t.BytesPerSecond = float64(t.Ops)/seconds, float64(t.Bytes)/seconds
	}
}

// Timeline has a value for each interval between a phase's edges.
type Timeline struct {
	Ops   []int64   `json:"ops"`
	Bytes []int64   `json:"bytes"`
	P99   []float64 `json:"p99_seconds"` // 0 where Ops is; in a cluster, the worst rank's
	Max   []float64 `json:"max_seconds"`
}

// Pace is the schedule of a role whose latency runs from when each operation was due.
type Pace struct {
	IOPS float64 `json:"iops"`
	// Missed operations came due and were never started. They count in the
	// latency with the time that they had waited when the phase ended.
	Missed int64 `json:"missed"`
}

// Bound is a limit on p99 latency.
type Bound struct {
	P99 float64 `json:"p99_seconds"`
	Met bool    `json:"met"`
}

// Burst is one checkpoint, from the first write to the last fsync.
type Burst struct {
	Start   float64 `json:"start_seconds"`
	Seconds float64 `json:"seconds"`
	Bytes   int64   `json:"bytes"`
	// Spread is from the first rank's start to the last's, on their shared clock.
	Spread float64 `json:"start_spread_seconds,omitempty"`
}

// PauseThreshold is the shortest wait that is listed as a pause.
const PauseThreshold = 500 * time.Millisecond

// Pause is a stretch in which a worker had I/O outstanding and none finished.
// Those that overlap are joined.
type Pause struct {
	Start   float64  `json:"start_seconds"`
	Seconds float64  `json:"seconds"`
	Ranks   int      `json:"ranks"`
	InBurst bool     `json:"in_burst"`
	Nodes   []string `json:"nodes,omitempty"`
	// Unfinished pauses were still going on when the run was abandoned.
	Unfinished bool `json:"unfinished,omitempty"`
}

// CuFile is the path that cuFile's own counters show, for each direction used.
type CuFile struct {
	Read   *CuFilePath `json:"read,omitempty"`
	Write  *CuFilePath `json:"write,omitempty"`
	Reason string      `json:"reason,omitempty"` // why a path is unknown
}

// CuFilePath is a verdict and its evidence.
type CuFilePath struct {
	Path     gds.Path      `json:"path"`
	Counters *gds.Counters `json:"counters,omitempty"`
}

// PageCache says how much of a phase's reads came from this node's memory.
type PageCache struct {
	Served    bool    `json:"served"` // enough that the figures are not the storage's
	Ratio     float64 `json:"ratio"`
	Estimated bool    `json:"estimated,omitempty"`
	Evidence  string  `json:"evidence"`
}

// Signal is one measure of a host, or of the storage, beside the load.
// In a cluster, a host's signal is the highest of any node.
type Signal struct {
	Name   string        `json:"name"`
	Source string        `json:"source,omitempty"` // a device, port or mount
	Unit   string        `json:"unit"`             // ratio, count, seconds, per_second or bytes_per_second
	Mean   float64       `json:"mean"`
	Values report.Values `json:"values,omitempty"`
	// A signal from the storage's side has the limit that the scenario gave it.
	Limit float64 `json:"limit,omitempty"`
	Peak  float64 `json:"peak,omitempty"`
}

// Saturation names what reached its limit first.
type Saturation struct {
	// Resource is benchmark-cpu, cpu, cpu-quota, disk, network, a gauge's name, or none.
	Resource string  `json:"resource"`
	Evidence string  `json:"evidence"`
	At       float64 `json:"at_seconds,omitempty"`
}

// Unsaturated is the Resource of a phase in which nothing visible reached its limit.
const Unsaturated = "none"

// Found reports whether something reached its limit.
func (s Saturation) Found() bool { return s.Resource != "" && s.Resource != Unsaturated }
