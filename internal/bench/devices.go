package bench

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/cufile"
)

// devices are the GPUs and the cuFile library, opened when a role first needs them.
type devices struct {
	gpus   map[int]*engine.GPU
	names  []string
	cuFile *cufile.Library
	// cuFileErr stops a library that failed, or hung, from being opened again.
	cuFileErr error
}

func (d *devices) open(ctx context.Context, r scenario.Role, logDir string) error {
	if !r.Engine.OnGPU() {
		return nil
	}
	if d.gpus == nil {
		d.gpus = map[int]*engine.GPU{}
	}
	for _, ordinal := range r.GPUs {
		if d.gpus[ordinal] == nil {
			driver, err := cuda.Load("")
			if err != nil {
				return err
			}
			context, err := driver.Open(ordinal)
			if err != nil {
				return err
			}
			d.gpus[ordinal], d.names = &engine.GPU{Context: context}, append(d.names, context.Name)
		}
		if r.Engine == engine.CuFile {
			if d.cuFile == nil && d.cuFileErr == nil {
				d.cuFile, d.cuFileErr = openCuFile(ctx, d.gpus[ordinal].Context, logDir)
			}
			if d.gpus[ordinal].CuFile = d.cuFile; d.cuFileErr != nil {
				return d.cuFileErr
			}
		}
	}
	return nil
}

func openCuFile(ctx context.Context, gpu *cuda.Context, logDir string) (*cufile.Library, error) {
	// The library would otherwise write its log into the working directory.
	const logPath = "CUFILE_LOGFILE_PATH"
	if err := os.Setenv(logPath, cmp.Or(os.Getenv(logPath), filepath.Join(logDir, "cufile.log"))); err != nil {
		return nil, err
	}
	library, err := cufile.Load("")
	if err != nil {
		return nil, err
	}
	opened := make(chan error, 1)
	go func() {
		runtime.LockOSThread() // the thread ends with the goroutine
		opened <- errors.Join(gpu.Bind(), library.Open())
	}()
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ErrInterrupted
	case <-time.After(time.Minute):
		err = errors.New("cuFileDriverOpen did not return within a minute; `gpufeed doctor` may say why")
	}
	if err != nil {
		return nil, err
	}
	return library, nil
}

// close has nothing to report: the process is about to end, which frees the same.
func (d *devices) close() {
	if d.cuFile != nil {
		_ = d.cuFile.Close()
	}
	for _, gpu := range d.gpus {
		_ = gpu.Context.Close()
	}
}

// reading is cuFile's counters at one moment, or why there are none.
type reading struct {
	cufile.Stats
	err error
}

func (d *devices) counters() (r reading) {
	if d.cuFile != nil {
		r.Stats, r.err = d.cuFile.Stats()
	}
	return r
}

// judge gives each cuFile role the path that the library's own counters show.
// They cover the process, so the roles of one phase share a verdict.
func (d *devices) judge(phase *result.Phase, before reading) {
	after := d.counters()
	failure := cmp.Or(before.err, after.err)
	for i := range phase.Roles {
		r := &phase.Roles[i]
		if r.Engine != string(engine.CuFile) {
			continue
		}
		r.CuFile = &result.CuFile{}
		path := func(direction string, before, after cufile.Counters) *result.CuFilePath {
			if r.Operations[direction] == nil {
				return nil
			}
			if failure != nil {
				r.CuFile.Reason = failure.Error()
				return &result.CuFilePath{Path: gds.Unknown}
			}
			counted := gdsCounters(after).Since(gdsCounters(before))
			if counted.Path() == gds.NotObserved { // and yet the role did this I/O
				r.CuFile.Reason = "cuFile's counters did not move"
				return &result.CuFilePath{Path: gds.Unknown, Counters: &counted}
			}
			return &result.CuFilePath{Path: counted.Path(), Counters: &counted}
		}
		r.CuFile.Read, r.CuFile.Write = path("read", before.Read, after.Read), path("write", before.Write, after.Write)
	}
}

func gdsCounters(c cufile.Counters) gds.Counters {
	return gds.Counters{Total: c.Requests, P2PDMA: c.P2PDMA, NVFS: c.NVFS, POSIX: c.POSIX, Errors: c.Errors, Bytes: c.Bytes}
}
