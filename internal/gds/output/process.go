package output

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
)

// Process is what cufile.log says of one process. It is stored in acceptance records.
type Process struct {
	PID     int         `json:"pid"`
	Version gds.Version `json:"libcufile,omitempty"`
	// Started and Ready say that the log holds the beginning and the end of the library's start-up.
	Started bool `json:"started,omitempty"`
	Ready   bool `json:"ready,omitempty"`
	// Verbose says that the log is at DEBUG or TRACE, where each transfer leaves lines.
	Verbose bool `json:"verbose,omitempty"`
	// CompatOnly says that the library announced it has no direct route at all.
	CompatOnly bool `json:"compat_only,omitempty"`
	// P2PDMA says that the library announced it may use that route.
	P2PDMA bool `json:"p2pdma,omitempty"`
	// Refused says that the library would not start.
	Refused bool `json:"refused,omitempty"`
	// PinFailed says that registering a buffer failed. I/O may have gone on without it.
	PinFailed   bool   `json:"pin_failed,omitempty"`
	LastMessage string `json:"last_message,omitempty"`

	Files []File `json:"files,omitempty"`
	// Fallbacks and Failures list the devices of files that fell back or were refused at
	// registration; "" stands for a device that the log does not name.
	Fallbacks []string `json:"fallbacks,omitempty"`
	Failures  []string `json:"failures,omitempty"`
	Reasons   []Reason `json:"reasons,omitempty"`
	Stats     []Stats  `json:"stats,omitempty"`
}

// File is the logged I/O on one file in one direction.
type File struct {
	FileKey
	gds.Tally
	Routes    []gds.Route `json:"routes,omitempty"`
	GPUBounce bool        `json:"gpu_bounce,omitempty"`
}

// FileKey holds as much of a file's identity as the log gave.
type FileKey struct {
	Device    string        `json:"device,omitempty"`
	Inode     uint64        `json:"inode,omitempty"`
	Direction gds.Direction `json:"direction"`
}

// Reason is a logged cause, with the device and direction it is limited to, if any.
type Reason struct {
	gds.Finding
	Device    string        `json:"device,omitempty"`
	Direction gds.Direction `json:"direction,omitempty"`
}

// Starting reports whether the log ends inside the library's start-up.
func (p Process) Starting() bool {
	return p.Started && !p.Ready && !p.Refused && len(p.Files)+len(p.Failures)+len(p.Fallbacks) == 0
}

// Complete reports whether every transfer since start-up would have left lines.
func (p Process) Complete() bool { return p.Verbose && p.Started }

// Transfers returns a flow for each logged file, in the order of p.Files.
func (p Process) Transfers() []gds.Flow {
	flows := make([]gds.Flow, len(p.Files))
	for i, file := range p.Files {
		f := p.flow(file.Device, file.Direction, file.Tally)
		f.Routes = file.Routes
		if file.GPUBounce {
			f.Notes = append(f.Notes, gds.GPUBounce.Found(gds.Note, ""))
		}
		flows[i] = f
	}
	return flows
}

// Counted returns the flows in the statistics that the process left in its log.
func (p Process) Counted() []gds.Flow {
	var flows []gds.Flow
	for _, s := range p.Stats {
		for _, f := range s.Flows() {
			f.PID = p.PID
			flows = append(flows, f)
		}
	}
	return flows
}

// Refusals returns the files that cuFile would not register. Such a file fails both ways.
func (p Process) Refusals() []gds.Flow {
	devices := p.Failures
	if p.Refused && len(devices) == 0 {
		devices = []string{""}
	}
	return p.bothWays(devices, gds.Tally{Failed: Some()})
}

// Announced returns what the library's notices imply for any I/O that there was. It stands in
// when nothing shows the transfers themselves.
func (p Process) Announced() []gds.Flow {
	switch {
	case len(p.Fallbacks) > 0:
		return p.bothWays(p.Fallbacks, gds.Tally{Compat: Some()})
	case p.Refused || len(p.Failures) > 0:
		return nil
	case p.CompatOnly:
		return p.bothWays([]string{""}, gds.Tally{Compat: Some()})
	case p.PinFailed:
		return p.bothWays([]string{""}, gds.Tally{Failed: Some()})
	default:
		return nil
	}
}

// Explain returns the logged reasons that bear on a device and direction.
func (p Process) Explain(device string, direction gds.Direction) []gds.Finding {
	var found []gds.Finding
	for _, r := range p.Reasons {
		sameDevice := r.Device == "" || device == "" || r.Device == device
		if sameDevice && slices.Contains([]gds.Direction{"", direction}, r.Direction) {
			found = gds.AddFindings(found, r.Finding)
		}
	}
	return found
}

func (p Process) bothWays(devices []string, tally gds.Tally) []gds.Flow {
	var flows []gds.Flow
	for _, device := range devices {
		for _, direction := range gds.Directions() {
			flows = append(flows, p.flow(device, direction, tally))
		}
	}
	return flows
}

func (p Process) flow(device string, direction gds.Direction, tally gds.Tally) gds.Flow {
	f := flow(KindLog, direction, tally)
	f.PID, f.Device = p.PID, device
	return f
}
