// Package prove says which path an application's bytes took between storage and GPU memory.
//
// Each mode gathers [Evidence], and [Judge] turns that into a [Record] with no I/O. The record
// holds its evidence, so whoever receives it can judge it again.
package prove

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/gds/support"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/prove/probe"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
)

// Record is the verdict, and the acceptance record.
type Record struct {
	Schema int    `json:"schema"`
	Answer string `json:"answer"`
	// The three answers: could the host go direct, did the I/O work, and did it go direct.
	Capable    gds.Answer `json:"capable"`
	Succeeded  gds.Answer `json:"succeeded"`
	WentDirect gds.Answer `json:"went_direct"`

	// Path covers all flows, among them those whose direction the evidence does not state.
	Path  gds.Path   `json:"path"`
	Read  Summary    `json:"read"`
	Write Summary    `json:"write"`
	Flows []gds.Flow `json:"flows"`

	Application *Application `json:"application,omitempty"`
	Versions    Versions     `json:"versions"`
	// Mounts holds doctor's prediction for each mount used, and Storage what gdscheck offered.
	Mounts     []support.Verdict `json:"mounts,omitempty"`
	Storage    []output.Storage  `json:"storage,omitempty"`
	Coverage   Coverage          `json:"coverage"`
	Exceptions []gds.Finding     `json:"exceptions"`
	Evidence   Evidence          `json:"evidence"`
}

// Summary is all the I/O of one direction.
type Summary struct {
	Path gds.Path `json:"path"`
	gds.Tally
}

// Versions are those that the evidence names.
type Versions struct {
	Libcufile []gds.Version `json:"libcufile,omitempty"`
	NvidiaFS  gds.Version   `json:"nvidia_fs,omitempty"`
	Driver    gds.Version   `json:"driver,omitempty"`
	Kernel    gds.Version   `json:"kernel,omitempty"`
	GPUs      []string      `json:"gpus,omitempty"`
}

// Coverage says what the verdict rests on, and what it leaves out.
type Coverage struct {
	Evidence   []string `json:"evidence"`
	NotCovered []string `json:"not_covered"`
}

// Mode is how the evidence was gathered.
type Mode string

// The modes.
const (
	Command Mode = "command"
	Process Mode = "pid"
	Probe   Mode = "probe"
	Saved   Mode = "saved"
)

// Evidence is all that a verdict is made from.
type Evidence struct {
	Mode    Mode      `json:"mode"`
	Gpufeed string    `json:"gpufeed"`
	Taken   time.Time `json:"taken,omitzero"`

	Application *Application       `json:"application,omitempty"`
	Host        *survey.Host       `json:"host,omitempty"`
	Watch       *watch.Observation `json:"watch,omitempty"`
	Probe       *ProbeRun          `json:"probe,omitempty"`
	Texts       []Text             `json:"texts,omitempty"`
}

// Application is the job that was watched. Its arguments may hold secrets, so they are not kept.
type Application struct {
	Command  string `json:"command"`
	PID      int    `json:"pid"`
	ExitCode *int   `json:"exit_code,omitempty"`
}

// ProbeRun is gpufeed's own test of a path.
type ProbeRun struct {
	Path string `json:"path"`
	PID  int    `json:"pid"`
	watch.Place
	ReadOnly bool         `json:"read_only,omitempty"`
	Report   probe.Report `json:"report"`
	// Hung is the limit, in seconds, at which it was stopped. Crashed says how it died otherwise.
	Hung    float64 `json:"hung_after_seconds,omitempty"`
	Crashed string  `json:"crashed,omitempty"`
}

// Text is a saved output.
type Text struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Of returns the summary of a direction.
func (r Record) Of(direction gds.Direction) Summary {
	if direction == gds.Write {
		return r.Write
	}
	return r.Read
}

// RequireDirect returns why the record does not show direct I/O, or nil if it does. Each direction
// must be direct or shown to have had no I/O, and at least one must be direct.
func (r Record) RequireDirect(directions ...gds.Direction) error {
	shown := false
	for _, direction := range directions {
		path := r.Of(direction).Path
		if path != gds.Direct && path != gds.NotObserved {
			return fmt.Errorf("the %s path is %s", direction, path)
		}
		shown = shown || path == gds.Direct
	}
	switch {
	case !shown:
		return errors.New("no such I/O was observed")
	case slices.ContainsFunc(r.Flows, func(f gds.Flow) bool { return f.HostWide }):
		return errors.New("host-wide counters can neither name the process nor see what fell back")
	}
	return nil
}
