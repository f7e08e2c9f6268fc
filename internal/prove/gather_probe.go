package prove

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/prove/probe"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
)

const (
	probeBytes = 64 << 20
	blockBytes = 4 << 10
	// afterKill is how long a probe stuck in the kernel is waited for before it is left behind.
	afterKill = 5 * time.Second
)

// RunProbe tests a path with gpufeed's own cuFile I/O. In a folder it writes and reads a file of
// its own; an existing file is only read. worker is the command that calls probe.Run with the
// request given, as JSON, in a last argument.
func RunProbe(ctx context.Context, path string, gpu int, worker []string, o Options) (Evidence, error) {
	e := newEvidence(Probe)
	request, err := newRequest(path)
	if err != nil {
		return e, err
	}
	if request.GPU, request.Library = gpu, o.Library; request.Scratch {
		defer os.Remove(request.File)
	}
	table, _ := host.Live.Mounts(0)
	mount, _ := table.Containing(request.File)
	e.Probe = &ProbeRun{Path: path, Place: watch.PlaceOf(mount), ReadOnly: !request.Scratch}

	o.Stalled = nil
	options, err := o.forWatch(worker[0])
	if err != nil {
		return e, err
	}
	if o.Evidence == watch.Auto { // two transfers make little log, and it says more than probes do
		options.Evidence = watch.Log
	}
	session, err := watch.Prepare(options)
	if err != nil {
		return e, err
	}
	encoded, _ := json.Marshal(request)
	cmd := exec.Command(worker[0], slices.Concat(worker[1:], []string{string(encoded)})...)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), session.Env()...), &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	printed, err := os.CreateTemp("", "gpufeed-probe-") // not a pipe, which a stuck child would hold open
	if err == nil {
		defer printed.Close()
		defer os.Remove(printed.Name())
		cmd.Stdout, cmd.Stderr = printed, printed
		err = cmd.Start()
	}
	if err != nil {
		session.Abandon()
		return e, fmt.Errorf("cannot start the probe: %w", err)
	}

	e.Probe.PID = cmd.Process.Pid
	session.Begin(e.Probe.PID)
	err = waitWithin(ctx, cmd, o.Timeout)
	e.Watch = new(session.End(err != nil))
	if ctx.Err() != nil {
		return e, errors.New("interrupted")
	}
	said, _ := os.ReadFile(printed.Name())
	e.Probe.Report = probe.ReadReport(said)
	switch {
	case e.Probe.Report.Error != "" || e.Probe.Report.Step == probe.Done: // it had its say, however it ended
	case errors.Is(err, context.DeadlineExceeded):
		e.Probe.Hung = o.Timeout.Seconds()
	default:
		e.Probe.Crashed = cmp.Or(signalIn(said), cmd.ProcessState.String())
	}
	e.survey(os.Environ(), table)
	return e, nil
}

func newRequest(path string) (probe.Request, error) {
	resolved, err := resolve(path)
	if err != nil {
		return probe.Request{}, fmt.Errorf("cannot probe %s: %w; name a folder or file that exists", path, err)
	}
	switch info, err := os.Stat(resolved); {
	case err != nil:
		return probe.Request{}, err
	case info.Mode().IsRegular() && info.Size() >= blockBytes:
		return probe.Request{File: resolved, Size: int(min(info.Size(), probeBytes) / blockBytes * blockBytes)}, nil
	case !info.IsDir():
		return probe.Request{}, fmt.Errorf("cannot probe %s: name a folder, or a regular file of 4 KiB or more", path)
	}
	scratch, err := os.CreateTemp(resolved, ".gpufeed-probe-")
	if err != nil {
		return probe.Request{}, fmt.Errorf("cannot write in %s: %w; name a file there to test reads alone", path, errors.Unwrap(err))
	}
	return probe.Request{File: scratch.Name(), Scratch: true, Size: probeBytes}, scratch.Close()
}

// waitWithin waits for a command, and kills it at the limit.
func waitWithin(ctx context.Context, cmd *exec.Cmd, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	_ = cmd.Process.Kill()
	select {
	case <-ended:
	case <-time.After(afterKill):
	}
	return ctx.Err()
}

// signalIn finds the line in which Go's runtime names a signal that a C library raised.
func signalIn(printed []byte) string {
	for line := range bytes.Lines(printed) {
		if bytes.HasPrefix(line, []byte("SIG")) {
			return strings.TrimSpace(string(line))
		}
	}
	return ""
}
