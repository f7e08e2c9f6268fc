package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// mount mirrors a new folder through FUSE.
func (s suite) mount() (m *slowfs.Mount, source string, err error) {
	source, point := filepath.Join(s.dir, "source"), filepath.Join(s.dir, "mount")
	if err := errors.Join(os.MkdirAll(source, 0o700), os.MkdirAll(point, 0o700)); err != nil {
		return nil, "", err
	}
	m, err = slowfs.New(source, point, slowfs.Faults{})
	return m, source, err
}

func (s suite) throttle() error {
	m, _, err := s.mount()
	if err != nil {
		return err
	}
	defer m.Close()
	fmt.Println("| Role | Limit MB/s | Measured MB/s | Error |\n|---|---|---|---|")
	for _, c := range []struct {
		role   string
		faults slowfs.Faults
	}{
		{"role: io, block: 1MiB", slowfs.Faults{ReadRate: 100e6}},
		{"role: io, block: 1MiB, writes: 100%", slowfs.Faults{WriteRate: 50e6}},
		{"role: dataset, workers: 7", slowfs.Faults{ReadRate: 20e6}},
		{"role: dataset, workers: 4, whole_files: true", slowfs.Faults{ReadRate: 20e6}},
	} {
		path := filepath.Join(s.dir, "scenario.yaml")
		if err := os.WriteFile(path, []byte("roles: [{"+c.role+"}]"), 0o600); err != nil {
			return err
		}
		m.Set(c.faults)
		r, err := s.bench(path, "--dir", m.Dir, "--size", "64MiB", "--for", s.length.String())
		if err != nil {
			return err
		}
		limit, measured := c.faults.ReadRate+c.faults.WriteRate, r.Phases[0].Roles[0].BytesPerSecond
		fmt.Printf("| `%s` | %.0f | %.2f | %+.1f%% |\n", c.role, limit/1e6, measured/1e6, 100*(measured/limit-1))
	}
	return nil
}

// like records a job on fast storage, slows the storage, and sets what
// train --like then predicts beside what the job then gets.
func (s suite) like() error {
	m, source, err := s.mount()
	if err != nil {
		return err
	}
	defer m.Close()
	if err := os.MkdirAll(filepath.Join(source, "data"), 0o700); err != nil {
		return err
	}
	for i := range 64 {
		if err := os.WriteFile(filepath.Join(source, "data", fmt.Sprint(i)), make([]byte, 250_000), 0o600); err != nil {
			return err
		}
	}
	slowOpens := slowfs.Faults{}
	slowOpens.Delay[slowfs.Open] = 20 * time.Millisecond

	fmt.Println("| Job, then storage | Predicted | Real | Error (points) |\n|---|---|---|---|")
	for i, c := range []struct {
		name, args string
		faults     slowfs.Faults
	}{
		{"2 workers, reads at 25 MB/s", "", slowfs.Faults{ReadRate: 25e6}},
		{"2 workers, reads at 100 MB/s", "", slowfs.Faults{ReadRate: 100e6}},
		{"2 workers, 20 ms an open", "", slowOpens},
		{"no workers, 1 ms decoding a sample, reads at 50 MB/s", "--workers=0 --decode=0.001", slowfs.Faults{ReadRate: 50e6}},
		{"2 workers, 16 MB saved every 20 steps, writes at 50 MB/s", "--save-every=20 --save-bytes=16000000 --save=" + m.Dir + "/saved", slowfs.Faults{WriteRate: 50e6}},
	} {
		if !strings.Contains(c.name, s.only) {
			continue
		}
		python, dir := cmp.Or(os.Getenv("PYTHON"), "python3"), filepath.Join(s.dir, fmt.Sprint("recording-", i))
		job := append([]string{"e2e/bench/jobs/train.py", m.Dir + "/data", "--steps=100", "--batch=8", "--compute=0.05"}, strings.Fields(c.args)...)
		var actual struct{ Utilisation float64 }
		m.Set(slowfs.Faults{})
		if err := run(&actual, s.gpufeed, append([]string{"run", "-o", dir, "--", python}, job...)...); err != nil {
			return err
		}
		m.Set(c.faults)
		if err := run(&actual, python, job...); err != nil {
			return err
		}
		r, err := s.bench("train", "--like", dir, "--dir", m.Dir, "--size", "16MB", "--for", s.length.String())
		if err != nil {
			return err
		}
		predicted := r.Train.Utilisation
		fmt.Printf("| %s | %.1f%% | %.1f%% | %+.1f |\n", c.name, 100*predicted, 100*actual.Utilisation, 100*(predicted-actual.Utilisation))
	}
	return nil
}
