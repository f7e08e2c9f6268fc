package prove

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/launch"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
	"github.com/gpufeed/gpufeed/internal/version"
)

// Options say how to gather live evidence.
type Options struct {
	Evidence watch.Evidence
	// Data limits the ordinary I/O that counts to these files and folders.
	Data []string
	// Library names the job's libcufile, for when it is not found unaided.
	Library string
	// Timeout is how long the probe may run, and how long a job's libcufile may take to start
	// before Stalled is told. A job is never stopped.
	Timeout time.Duration
	Stalled func(pid int, lastMessage string)
}

func (o Options) forWatch(program string) (watch.Options, error) {
	w := watch.Options{Evidence: o.Evidence, Stalled: o.Stalled, StartUpLimit: o.Timeout}
	for _, dir := range o.Data {
		resolved, err := resolve(dir)
		if err != nil {
			return w, err
		}
		w.Data = append(w.Data, resolved)
	}
	if program == "" {
		return w, nil
	}
	environ := os.Environ()
	if path, err := exec.LookPath(program); err == nil { // its own Python environment need not be activated
		path, _ = filepath.Abs(path)
		environ = append(environ, "PATH="+filepath.Dir(path)+":"+os.Getenv("PATH"))
	}
	for _, library := range survey.FindLibraries(host.Live, environ, o.Library) {
		w.Libraries = append(w.Libraries, library.Path)
	}
	return w, nil
}

func resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func newEvidence(mode Mode) Evidence {
	return Evidence{Mode: mode, Gpufeed: version.String(), Taken: time.Now().UTC().Truncate(time.Second)}
}

// RunCommand runs the user's own command to its end, and returns how it ended.
func RunCommand(args []string, o Options) (Evidence, launch.Exit, error) {
	e := newEvidence(Command)
	options, err := o.forWatch(args[0])
	if err != nil {
		return e, launch.Exit{}, err
	}
	session, err := watch.Prepare(options)
	if err != nil {
		return e, launch.Exit{}, err
	}
	job, err := launch.Start(launch.Job{Args: args, Env: session.Env()})
	if err != nil {
		session.Abandon()
		return e, launch.Exit{}, err
	}
	session.Begin(job.PID())
	exit := job.Wait()
	e.Watch = new(session.End(exit.Code != 0))
	e.Application = &Application{Command: launch.Describe(args), PID: job.PID(), ExitCode: &exit.Code}
	table, _ := host.Live.Mounts(0)
	e.survey(os.Environ(), table)
	return e, exit, nil
}

// WatchProcess watches a running process and its descendants until it ends or ctx does. It calls
// ready once the watch is on.
func WatchProcess(ctx context.Context, pid int, o Options, ready func()) (Evidence, error) {
	e := newEvidence(Process)
	options, err := o.forWatch("")
	if err != nil {
		return e, err
	}
	environ := watch.Environ(pid)
	table, _ := host.Live.Mounts(pid)
	args := strings.Split(strings.TrimSuffix(host.Live.Text(host.Proc(pid, "cmdline")), "\x00"), "\x00")
	if len(args) == 1 { // a process that retitles itself joins its arguments with spaces
		args = append(strings.Fields(args[0]), "")
	}
	session, err := watch.Attach(pid, options)
	if err != nil {
		return e, err
	}
	ready()
	for ctx.Err() == nil && watch.Running(pid) {
		time.Sleep(50 * time.Millisecond)
	}
	e.Watch = new(session.End(true))
	e.Application = &Application{Command: launch.Describe(args), PID: pid}
	e.survey(environ, table)
	return e, nil
}

// survey describes the host, and the mounts that the job used as the job saw them.
func (e *Evidence) survey(environ []string, table host.Mounts) {
	o := survey.Live()
	o.Environ = environ
	used := slices.Clone(e.Watch.Mounts)
	for _, c := range e.Watch.Counts {
		used = append(used, c.Place)
	}
	if e.Probe != nil {
		used = append(used, e.Probe.Place)
	}
	for _, user := range e.Watch.Users {
		if user.Library != "" {
			o.Library = user.Library
		}
	}
	h, _ := survey.Read(o) // it fails only on paths, and none is given
	h.Mounts = nil
	for _, m := range table {
		visible, _ := table.Containing(m.Point)
		if visible.ID == m.ID && slices.ContainsFunc(used, func(p watch.Place) bool { return p.Mount == m.Point }) {
			h.Mounts = append(h.Mounts, survey.ReadMount(host.Live, m))
		}
	}
	e.Host = &h
}
