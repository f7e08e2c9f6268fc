// Package probe does a checked write and read through cuFile. libcufile can hang or crash as it
// starts, so this runs in a child process and reports each step before taking it.
package probe

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/cufile"
)

// Request says what to test.
type Request struct {
	File string `json:"file"`
	// Scratch says that the file is ours to overwrite. Any other is only read.
	Scratch bool   `json:"scratch"`
	Size    int    `json:"size"`
	GPU     int    `json:"gpu"`
	Library string `json:"library,omitempty"`
}

// Report is how far the probe got. It is stored in acceptance records.
type Report struct {
	// Step is the last one begun, or Done.
	Step  string `json:"step"`
	Error string `json:"error,omitempty"`
	GPU   string `json:"gpu,omitempty"`
	// Unregistered says why the buffer could not be registered. I/O goes on without that.
	Unregistered string `json:"unregistered,omitempty"`
	// Verified holds the bytes that arrived intact, and Counters cuFile's own account of them.
	Verified map[gds.Direction]uint64       `json:"verified_bytes,omitempty"`
	Counters map[gds.Direction]gds.Counters `json:"counters,omitempty"`
}

// Done is the step of a probe that finished.
const Done = "done"

type prober struct {
	Request
	report  Report
	out     *json.Encoder
	gpu     *cuda.Context
	library *cufile.Library
	buffer  cuda.Pointer
	file    cufile.File
}

// Run tests and writes a Report to w, as a line of JSON, before each step and at the end.
func Run(request Request, w io.Writer) {
	runtime.LockOSThread() // the CUDA context belongs to a thread
	p := prober{Request: request, out: json.NewEncoder(w), report: Report{Verified: map[gds.Direction]uint64{}}}
	for _, step := range []struct {
		name string
		do   func() error
	}{
		{"starting CUDA", p.startCUDA}, {"starting libcufile", p.startCuFile}, {"registering the file", p.register},
		{"writing", p.write}, {"reading", p.read}, {Done, p.count},
	} {
		p.report.Step = step.name
		_ = p.out.Encode(p.report) // if the parent is gone, nobody needs it
		if err := step.do(); err != nil {
			p.report.Error = err.Error()
			_ = p.count()
			break
		}
	}
	_ = p.out.Encode(p.report)
	if p.library != nil {
		_ = p.library.Close() // Go's exit runs no C clean-up, and the statistics live in shared memory
	}
}

// ReadReport returns the last whole report in what Run wrote, amid whatever the libraries printed.
func ReadReport(printed []byte) Report {
	last := Report{Step: "starting"}
	for line := range bytes.Lines(printed) {
		var r Report
		if json.Unmarshal(line[max(bytes.Index(line, []byte(`{"step"`)), 0):], &r) == nil && r.Step != "" {
			last = r
		}
	}
	return last
}

func (p *prober) startCUDA() error {
	driver, err := cuda.Load("")
	if err != nil {
		return err
	}
	if p.gpu, err = driver.Open(p.GPU); err != nil {
		return err
	}
	p.report.GPU = p.gpu.Name
	if err := p.gpu.Bind(); err != nil {
		return err
	}
	p.buffer, err = p.gpu.Alloc(p.Size)
	return err
}

func (p *prober) startCuFile() error {
	library, err := cufile.Load(p.Library)
	if err != nil {
		return err
	}
	if err := library.Open(); err != nil {
		return err
	}
	p.library = library
	return nil
}

func (p *prober) register() error {
	access := unix.O_RDONLY
	if p.Scratch {
		access = unix.O_RDWR
	}
	fd, err := unix.Open(p.File, access|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EINVAL) { // the file system has no O_DIRECT
		fd, err = unix.Open(p.File, access|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		return fmt.Errorf("open %s: %w", p.File, err)
	}
	if p.file, err = p.library.Register(fd); err != nil {
		return err
	}
	if err := p.library.RegisterBuffer(p.buffer, p.Size); err != nil {
		p.report.Unregistered = err.Error()
	}
	return nil
}

func (p *prober) pattern(seed byte) []byte {
	data := make([]byte, p.Size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// write sends a pattern from the GPU, and checks it with an ordinary read.
func (p *prober) write() error {
	if !p.Scratch {
		return nil
	}
	sent := p.pattern(1)
	if err := p.gpu.Upload(p.buffer, sent); err != nil {
		return err
	}
	n, err := p.file.WriteAt(p.buffer, p.Size, 0)
	if err != nil {
		return err
	}
	return p.check(gds.Write, sent, n)
}

// read fills the GPU's buffer with other bytes first, so that a read which does nothing is caught.
func (p *prober) read() error {
	received := p.pattern(2)
	if err := p.gpu.Upload(p.buffer, received); err != nil {
		return err
	}
	n, err := p.file.ReadAt(p.buffer, p.Size, 0)
	if err != nil {
		return err
	}
	if err := p.gpu.Download(received, p.buffer); err != nil {
		return err
	}
	return p.check(gds.Read, received, n)
}

func (p *prober) check(direction gds.Direction, onGPU []byte, moved int) error {
	if moved != p.Size {
		return fmt.Errorf("cuFile moved %d of %d bytes", moved, p.Size)
	}
	file, err := os.Open(p.File)
	if err != nil {
		return err
	}
	defer file.Close()
	stored := make([]byte, p.Size)
	if _, err := io.ReadFull(file, stored); err != nil || !bytes.Equal(stored, onGPU) {
		return errors.New("cuFile reported success, but the file and the GPU hold different bytes")
	}
	// The check must not leave cached pages, which would push a later transfer off the direct path.
	_ = unix.Fadvise(int(file.Fd()), 0, int64(p.Size), unix.FADV_DONTNEED)
	p.report.Verified[direction] = uint64(p.Size)
	return nil
}

func (p *prober) count() error {
	if p.library == nil {
		return nil
	}
	if stats, err := p.library.Stats(); err == nil { // older releases have none, and the log serves
		p.report.Counters = map[gds.Direction]gds.Counters{gds.Read: gds.CountersOf(stats.Read), gds.Write: gds.CountersOf(stats.Write)}
	}
	return nil
}
