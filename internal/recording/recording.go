// Package recording stores the facts of a profiled job. docs/formats.md describes the files.
package recording

import (
	"math"
	"slices"
	"time"
)

// Recording is one job: a part for each time that gpufeed ran on each node.
type Recording struct {
	Parts []Part
}

// Part is what one gpufeed process saw.
type Part struct {
	Header
	Facts   Facts
	Windows []Window
}

// Header is a file's first line.
type Header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Gpufeed string `json:"gpufeed"`
	Host    string `json:"host"`
	// Command is the program and its script, without the arguments, which may hold secrets.
	Command string  `json:"command"`
	Started float64 `json:"started"`
	// Task is this gpufeed's number among the Tasks that a launcher started together.
	Task  int `json:"task,omitempty"`
	Tasks int `json:"tasks,omitempty"`
}

// Facts are what is known of the job apart from time. A later copy replaces an earlier one.
type Facts struct {
	ProbeLoaded bool `json:"probe_loaded,omitempty"`
	// Estimated marks a job that was watched from outside: its losses come from samples, and no batch was seen.
	Estimated bool `json:"estimated,omitempty"`
	// SharedGPU means that another job's work hid whether this one's GPU was idle.
	SharedGPU bool `json:"shared_gpu,omitempty"`
	// CountedGPU is the model of a GPU that the job uses, but not through PyTorch. Its counters stand in for CUDA events.
	CountedGPU string `json:"counted_gpu,omitempty"`
	// Cores is how many the job may run on, and CPUQuota its cgroup's limit in cores.
	Cores    int     `json:"cores,omitempty"`
	CPUQuota float64 `json:"cpu_quota,omitempty"`
	// Affinity is a digest of which cores those are. Tasks of a host that have the same share them.
	Affinity    string            `json:"affinity,omitempty"`
	MemoryLimit float64           `json:"memory_limit,omitempty"`
	GPUs        map[int]string    `json:"gpus,omitempty"` // the model, by rank
	Loaders     map[string]Loader `json:"loaders,omitempty"`
	Mounts      map[string]Mount  `json:"mounts,omitempty"`
	// Gaps say what could not be measured, and why.
	Gaps []string `json:"gaps,omitempty"`
	// Exit is the job's exit code. It is absent while the job runs, or if gpufeed was killed.
	Exit *int `json:"exit,omitempty"`
}

// Gap adds a gap, once.
func (f *Facts) Gap(message string) {
	if len(f.Gaps) < 16 && !slices.Contains(f.Gaps, message) {
		f.Gaps = append(f.Gaps, message)
	}
}

// Loader is how a loader was set up. Only a torch DataLoader has settings.
type Loader struct {
	Torch      bool `json:"torch,omitempty"`
	Workers    int  `json:"workers"`
	BatchSize  int  `json:"batch_size,omitempty"`
	PinMemory  bool `json:"pin_memory"`
	Persistent bool `json:"persistent_workers"`
}

// Mount is a file system that the job was seen to use.
type Mount struct {
	Type string `json:"type"`
	// Folder is the deepest one that holds most of the files that the job waited for.
	Folder string `json:"folder,omitempty"`
	// GDS is absent for a job with no GPU.
	GDS GDS `json:"gds,omitzero"`
}

// GDS is what doctor predicts for cuFile reads from a mount, in the words of package gds.
type GDS struct {
	Expect string `json:"expect"`
	Route  string `json:"route,omitempty"`
	// Code and Obstacle are those of the first finding in the way.
	Code     string `json:"code,omitempty"`
	Obstacle string `json:"obstacle,omitempty"`
}

// Seconds is a moment as recordings store it: seconds since 1970.
func Seconds(t time.Time) float64 { return float64(t.UnixMicro()) / 1e6 }

// Time is the inverse of Seconds.
func Time(seconds float64) time.Time { return time.UnixMicro(int64(math.Round(seconds * 1e6))) }

// End is the last moment that any part recorded.
func (r Recording) End() (end float64) {
	for _, p := range r.Parts {
		end = max(end, p.End())
	}
	return end
}

// End is the last moment that the part recorded.
func (p Part) End() float64 {
	if n := len(p.Windows); n > 0 {
		return max(p.Started, p.Windows[n-1].End)
	}
	return p.Started
}

// Between keeps the windows that overlap a stretch of time.
func (r Recording) Between(from, to float64) Recording {
	var kept Recording
	for _, p := range r.Parts {
		p.Windows = slices.DeleteFunc(slices.Clone(p.Windows), func(w Window) bool { return w.End <= from || w.Start >= to })
		if len(p.Windows) > 0 {
			kept.Parts = append(kept.Parts, p)
		}
	}
	return kept
}

// Total merges all of a part's windows.
func (p Part) Total() Window {
	var total Window
	for i := range p.Windows {
		total.Merge(&p.Windows[i])
	}
	return total
}
