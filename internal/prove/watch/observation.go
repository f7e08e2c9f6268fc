// Package watch gathers evidence from a live process tree. It records facts and judges nothing.
//
// With root it traces in the kernel. Without, it follows cuFile's log through a generated
// configuration, and samples /proc for the I/O that never entered cuFile.
package watch

import (
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/prove/trace"
)

// Observation is the raw evidence of one watch. It is stored in acceptance records.
type Observation struct {
	Seconds float64 `json:"seconds"`
	// Traced says that the kernel counted; NotTraced says why it did not.
	Traced    bool   `json:"traced"`
	NotTraced string `json:"not_traced,omitempty"`
	// Attached says that the job was already running, under its own configuration.
	Attached bool `json:"attached,omitempty"`
	// CutShort says that the watch ended while calls may have been in flight.
	CutShort bool `json:"cut_short,omitempty"`
	// Survivors counts the processes still running when a command ended.
	Survivors int      `json:"survivors,omitempty"`
	Data      []string `json:"data,omitempty"` // the folders that were named as holding the data

	// Users are the processes that started cuFile.
	Users  []User     `json:"cufile_users,omitempty"`
	Counts []Count    `json:"counts,omitempty"`
	Lost   trace.Lost `json:"lost,omitzero"`
	// Logs holds all that the logs said; LogExcerpt is their first lines, for people.
	Logs       []output.Process `json:"logs,omitempty"`
	LogExcerpt string           `json:"log_excerpt,omitempty"`
	// LogLost says that libcufile truncated a log before it was taken.
	LogLost bool    `json:"log_lost,omitempty"`
	Mounts  []Place `json:"mounts,omitempty"` // of the devices that the logs name

	// Totals is all that the job read by system call and wrote to storage, its own code included.
	Totals map[gds.Direction]uint64 `json:"totals,omitempty"`
	// The counters of nvidia-fs, as text.
	ModuleBefore string `json:"nvidia_fs_before,omitempty"`
	ModuleAfter  string `json:"nvidia_fs_after,omitempty"`
}

// User is a process that started cuFile.
type User struct {
	PID     int         `json:"pid"`
	Process string      `json:"process,omitempty"`
	Library string      `json:"library,omitempty"`
	Version gds.Version `json:"libcufile,omitempty"`
	// Probed says that its library carried probes; Late, that they may have missed its first I/O.
	Probed bool `json:"probed,omitempty"`
	Late   bool `json:"late,omitempty"`
	// OwnLog is the log that it kept in a place of its own.
	OwnLog string `json:"own_log,omitempty"`
	// Stats is what gds_stats printed for it.
	Stats string `json:"gds_stats,omitempty"`
}

// Place is a mount.
type Place struct {
	Mount      string `json:"mount,omitempty"`
	Device     string `json:"device,omitempty"`
	FileSystem string `json:"file_system,omitempty"`
}

// Source says what a Count counted.
type Source string

// The sources.
const (
	// libcufile's probes:
	Direct Source = "cufio_gds"
	RDMA   Source = "cufio_rdma"
	POSIX  Source = "cufio_px"
	Retry  Source = "cufio_px_io_retry"
	// Entries to its functions, which name no file:
	Call   Source = "call"
	Stream Source = "stream"
	Batch  Source = "batch"
	// System calls on data files, among them those that cuFile itself makes when it falls back:
	Plain  Source = "syscall"
	Mapped Source = "mmap"
	// MappedToo is a mapping of a file that cuFile also used, often just for its header.
	MappedToo Source = "mmap-and-cufile"
	Queued    Source = "io_uring-or-aio"
	// Samples: how far the offsets of open data files moved, and how much the process read or
	// wrote, on any file, while they were open.
	Offset    Source = "offset"
	WhileOpen Source = "while-open"
)

// CountKey is what a Count is of.
type CountKey struct {
	PID int `json:"pid"`
	Place
	Direction gds.Direction `json:"direction"`
	Source    Source        `json:"source"`
	// HostBuffer marks cuFile I/O with no GPU behind its buffer.
	HostBuffer bool `json:"host_buffer,omitempty"`
}

// Count is a sum of events.
type Count struct {
	CountKey
	Process string   `json:"process,omitempty"`
	Ops     uint64   `json:"ops,omitempty"`
	Bytes   uint64   `json:"bytes,omitempty"`
	Asked   uint64   `json:"asked_bytes,omitempty"`
	Errors  uint64   `json:"errors,omitempty"`
	Bounced uint64   `json:"gpu_bounced,omitempty"`
	Files   []string `json:"files,omitempty"` // a few examples
	busiest uint64   // the bytes of the first of them
}

// Amount is what succeeded.
func (c Count) Amount() gds.Amount { return gds.Amount{Ops: c.Ops, Bytes: c.Bytes} }
