package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/host"
)

// cost is what one run achieved.
type cost struct{ iops, cpuPerIO float64 }

type workload struct {
	name, role string
	flags      []string // gpufeed's
	fio        string
	depths     []int
}

// The roles are those of the baseline scenario, with nothing tuned.
func workloads() []workload {
	const write = "block: 1MiB, writes: 100%"
	return []workload{
		{"4 KiB random read", "block: 4KiB, access: random", nil, "--rw=randread --bs=4k", []int{32, 128, 256}},
		{"1 MiB read", "block: 1MiB", nil, "--rw=read --bs=1m", []int{4, 16, 32}},
		{"1 MiB write", write, nil, "--rw=write --bs=1m --end_fsync=1", []int{4, 16, 32}},
		{"1 MiB write, every byte new", write, []string{"--refill"}, "--rw=write --bs=1m --end_fsync=1 --refill_buffers", []int{4, 32}},
	}
}

func (s suite) againstFio() error {
	fmt.Println("| Workload | gpufeed IOPS | fio IOPS | Ratio | gpufeed CPU µs/IO | fio CPU µs/IO | Ratio | fio's best settings |")
	fmt.Println("|---|---|---|---|---|---|---|---|")
	for _, w := range workloads() {
		if !strings.Contains(w.name, s.only) {
			continue
		}
		best, err := s.tuneFio(w)
		if err != nil {
			return err
		}
		var iops, cpu [2][]float64
		for range s.rounds {
			ours, err := s.runGpufeed(w)
			if err != nil {
				return err
			}
			theirs, err := s.runFio(w, best, s.length)
			if err != nil {
				return err
			}
			for i, c := range []cost{ours, theirs} {
				iops[i], cpu[i] = append(iops[i], c.iops), append(cpu[i], 1e6*c.cpuPerIO)
			}
		}
		fmt.Printf("| %s | %.0f | %.0f | %.2f | %.2f | %.2f | %.2f | %s |\n", w.name,
			median(iops[0]), median(iops[1]), median(iops[0])/median(iops[1]),
			median(cpu[0]), median(cpu[1]), median(cpu[0])/median(cpu[1]), best)
	}
	return nil
}

// tuning is a choice of fio's settings.
type tuning struct{ jobs, depth int }

func (t tuning) String() string { return fmt.Sprintf("numjobs=%d iodepth=%d", t.jobs, t.depth) }

// tuneFio returns the cheapest of the settings that come within 3% of the fastest.
func (s suite) tuneFio(w workload) (best tuning, err error) {
	tried, fastest := map[tuning]cost{}, 0.0
	for _, jobs := range slices.Compact([]int{1, max(runtime.NumCPU()/4, 1), runtime.NumCPU()}) {
		for _, depth := range w.depths {
			t := tuning{jobs, depth}
			if tried[t], err = s.runFio(w, t, s.length/2); err != nil {
				return best, err
			}
			fastest = max(fastest, tried[t].iops)
		}
	}
	for t, c := range tried {
		if c.iops >= 0.97*fastest && (best.jobs == 0 || c.cpuPerIO < tried[best].cpuPerIO) {
			best = t
		}
	}
	return best, nil
}

func (s suite) runFio(w workload, t tuning, length time.Duration) (cost, error) {
	var out struct {
		Jobs []struct {
			Read, Write struct{ IOPS, BW float64 } // BW is in KiB/s
		}
	}
	// Like gpufeed, each run writes to a fresh file and reads one that was written.
	path, each := filepath.Join(s.dir, "fio.read"), s.size/int64(t.jobs)>>20<<20
	if strings.Contains(w.fio, "write") {
		path = filepath.Join(s.dir, "fio.write")
		defer os.Remove(path)
	} else if _, err := os.Stat(path); err != nil {
		if err := run(&out, "fio", "--name=layout", "--output-format=json", "--filename="+path, fmt.Sprint("--size=", s.size),
			"--rw=write", "--bs=1m", "--direct=1", "--refill_buffers", "--end_fsync=1"); err != nil {
			return cost{}, err
		}
	}
	batch := max(t.depth/4, 1)
	args := append(strings.Fields(fmt.Sprintf(`--name=fio --output-format=json --group_reporting --thread --direct=1 --ioengine=io_uring
		--fixedbufs --registerfiles --norandommap --randrepeat=0 --size=%d --offset_increment=%[1]d --numjobs=%d --iodepth=%d
		--iodepth_batch_submit=%d --iodepth_batch_complete_min=%[4]d --iodepth_batch_complete_max=%[3]d %[5]s`,
		each, t.jobs, t.depth, batch, w.fio)), "--filename="+path)
	cmd := exec.Command("fio", append(args, "--time_based", fmt.Sprintf("--runtime=%dms", length.Milliseconds()))...)
	// gpufeed's buffers are in huge pages, which can be worth several times the
	// bandwidth. This gets fio the same with no change to the host (glibc 2.35).
	cmd.Env = append(os.Environ(), "GLIBC_TUNABLES=glibc.malloc.hugetlb=1")
	var cpuPerByte float64
	if err := runWatched(&out, cmd, func(pid int) { cpuPerByte = steadyCost(pid) }); err != nil {
		return cost{}, err
	}
	j := out.Jobs[0]
	iops := j.Read.IOPS + j.Write.IOPS
	return cost{iops, cpuPerByte * 1024 * (j.Read.BW + j.Write.BW) / iops}, nil
}

// steadyCost follows a process until it ends, and returns its CPU seconds for
// each byte while it was doing I/O. fio's own figure leaves out io_uring's
// threads, and that of its whole life is mostly its start-up.
func steadyCost(pid int) float64 {
	type reading struct{ cpu, bytes float64 }
	var rising []reading
	for last := 0.0; !strings.Contains(host.Live.Text(host.Proc(pid, "stat")), ") Z "); time.Sleep(50 * time.Millisecond) {
		var t unix.Timespec
		clock := int32(^pid<<3 | 2) // as clock_getcpuclockid makes it
		if unix.ClockGettime(clock, &t) != nil {
			break
		}
		io := host.Live.Pairs(host.Proc(pid, "io"))
		if bytes := io["read_bytes"] + io["write_bytes"]; bytes > last+1<<20 {
			last, rising = bytes, append(rising, reading{time.Duration(t.Nano()).Seconds(), bytes})
		}
	}
	if len(rising) < 3 {
		return math.NaN()
	}
	first, last := rising[0], rising[len(rising)-2] // the last reading includes the shutting down
	return (last.cpu - first.cpu) / (last.bytes - first.bytes)
}

func (s suite) runGpufeed(w workload) (cost, error) {
	path := filepath.Join(s.dir, "scenario.yaml")
	if err := os.WriteFile(path, []byte("roles: [{role: io, workers: 100%, "+w.role+"}]"), 0o600); err != nil {
		return cost{}, err
	}
	r, err := s.bench(append([]string{path, "--dir", s.dir, "--size", fmt.Sprint(s.size), "--for", s.length.String()}, w.flags...)...)
	if err != nil {
		return cost{}, err
	}
	p := r.Phases[0]
	return cost{p.Roles[0].IOPS, p.CPUSeconds / float64(p.Roles[0].Ops)}, nil
}
