package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
)

// These choose how fio reports, seeds or submits, not what the storage is asked.
const fioHarmless = `description thread group_reporting new_group unified_rw_reporting
	randrepeat allrandrepeat randseed random_generator scramble_buffers
	create_serialize create_fsync allow_file_create unlink
	lat_percentiles clat_percentiles slat_percentiles percentile_list gtod_reduce disk_util
	disable_lat disable_clat disable_slat disable_bw disable_bw_measurement significant_figures
	write_bw_log write_lat_log write_iops_log write_hist_log log_avg_msec log_hist_msec per_job_logs
	fixedbufs registerfiles io_submit_mode iodepth_batch iodepth_batch_submit
	iodepth_batch_complete iodepth_batch_complete_min iodepth_batch_complete_max
	verify_fatal verify_state_save verify_dump exitall_on_error`

// fioJob turns one section into a role.
type fioJob struct {
	*job
	role  scenario.Role
	size  func(string) (int64, error)
	notes []string
}

func fromFio(jobs []*job) (s scenario.Scenario, err error) {
	names := map[string]int{}
	for i, j := range jobs {
		if own := j.options["name"]; !own.global {
			j.name = cmp.Or(own.value, j.name)
		}
		if names[j.name]++; names[j.name] > 1 {
			j.name = fmt.Sprintf("%s-%d", j.name, names[j.name])
		}
		j.ignore("name " + fioHarmless)
		warmUp := j.duration("ramp_time", time.Second)
		if j.flag("stonewall", false) || i == 0 {
			s.Phases = append(s.Phases, scenario.Phase{Name: j.name, WarmUp: warmUp})
		}
		phase := &s.Phases[len(s.Phases)-1]
		if warmUp != phase.WarmUp {
			j.fail("ramp_time must be the same for jobs that run together")
		}
		f := &fioJob{job: j, role: scenario.Role{Kind: scenario.IO, Name: j.name}}
		f.translate()
		phase.Roles = append(phase.Roles, f.role)
		for _, note := range f.notes {
			if !slices.Contains(s.Notes, note) {
				s.Notes = append(s.Notes, note)
			}
		}
	}
	schedule(s.Phases)
	return s, problems(jobs)
}

// schedule turns startdelay, which counts from the start of the whole run, into
// a rest before each phase and delays within it.
func schedule(phases []scenario.Phase) {
	var clock time.Duration
	for i := range phases {
		p := &phases[i]
		first := slices.MinFunc(p.Roles, func(a, b scenario.Role) int { return cmp.Compare(a.Delay, b.Delay) }).Delay
		p.Rest = max(first-clock, 0)
		clock += p.Rest
		for j := range p.Roles {
			r := &p.Roles[j]
			r.Delay = max(r.Delay-clock, 0)
			p.For = max(p.For, r.Delay+r.For)
		}
		clock += p.WarmUp + p.For
		if slices.ContainsFunc(p.Roles, func(r scenario.Role) bool { return r.For == 0 }) {
			p.For = 0
		}
	}
}

func (f *fioJob) translate() {
	base, _ := strconv.Atoi(f.word("kb_base", "1024", "1000", "1024"))
	f.size = sizeParser(base)
	f.role.Workers = f.count("numjobs", 1, 1)
	f.pattern()
	f.engine()
	f.files()
	f.durability()
	f.timing()
	if f.role.Kind == scenario.Metadata {
		r := &f.role
		r.Writes, r.Layout, r.Sharing, r.Cache, r.Recreate, r.Limit = 0, "", "", "", false, 0
		r.Files = max(r.Files, r.Workers)
	}
}

// direction picks the side of a READ,WRITE pair that the job uses.
func (f *fioJob) direction(values [2]int64, key string) int64 {
	if w := f.role.Writes; w > 0 && w < 1 && values[0] != values[1] {
		f.fail("%s differs between reads and writes, which gpufeed does not support in a mixed job", key)
	}
	return values[int(f.role.Writes)]
}

func (f *fioJob) pattern() {
	r := &f.role
	if o := f.options["rw"]; strings.HasPrefix(o.value, "read:") || strings.HasPrefix(o.value, "write:") {
		rw, skip, _ := strings.Cut(o.value, ":")
		if n, err := f.size(skip); err == nil {
			o.value, r.Skip = rw, n
			f.options["rw"] = o
		}
	}
	rw := f.word("rw", "read", "read", "write", "randread", "randwrite", "rw", "readwrite", "randrw")
	writes := f.count("rwmixwrite", 100-f.count("rwmixread", 50, 0), 0)
	switch strings.TrimPrefix(rw, "rand") {
	case "read":
	case "write":
		r.Writes = 1
	default:
		if writes < 0 || writes > 100 {
			f.fail("rwmixread and rwmixwrite are percentages")
		}
		r.Writes = min(max(float64(writes)/100, 0), 1)
	}
	r.Access = scenario.Sequential
	if repeats := f.flag("norandommap", false); strings.HasPrefix(rw, "rand") {
		if r.Access = scenario.Random; repeats {
			r.Access = scenario.Uniform
		}
	}
	r.Block = cmp.Or(f.direction(get(f.job, "bs", [2]int64{}, pair(f.size)), "bs"), 4096)
	if align := f.direction(get(f.job, "blockalign", [2]int64{}, pair(f.size)), "blockalign"); align != r.Block {
		r.Align = align
	}
	r.Refill = f.flag("refill_buffers", false)
	method := strings.ToLower(f.text("verify"))
	if r.Verify = f.flag("do_verify", true) && !slices.Contains([]string{"", "0", "none", "null"}, method); r.Verify {
		f.notes = append(f.notes, "verify used gpufeed's own check of every byte, not fio's checksum.")
	}
}

func (f *fioJob) engine() {
	r := &f.role
	r.Direct = new(f.flag("direct", !f.flag("buffered", true)))
	r.Engine, r.Depth = engine.Pread, f.count("iodepth", 1, 1)
	cudaIO := f.word("cuda_io", "cufile", "cufile", "posix")
	f.take("gpu_dev_ids", func(list string) error {
		for id := range strings.SplitSeq(list, ":") {
			ordinal, err := strconv.Atoi(id)
			if err != nil {
				return errors.New("write GPU numbers with colons between them")
			}
			r.GPUs = append(r.GPUs, ordinal)
		}
		return nil
	})
	if node := f.count("numa_cpu_nodes", -1, 0); node >= 0 {
		r.NUMA = &node
	}
	name := f.word("ioengine", "psync", "sync", "psync", "pvsync", "pvsync2", "libaio", "io_uring", "mmap", "libcufile", "filecreate", "filestat")
	switch name {
	case "libaio":
		// Without O_DIRECT, libaio blocks in each submission.
		if r.IsDirect() {
			r.Engine = engine.IOUring
			f.notes = append(f.notes, "io_uring stood in for libaio, at the same depth.")
		}
	case "io_uring":
		r.Engine = engine.IOUring
	case "mmap":
		r.Engine = engine.Mmap
	case "libcufile":
		if r.Engine = engine.CuFile; cudaIO == "posix" {
			r.Engine = engine.Staged
			f.notes = append(f.notes, pipelinedNote)
		}
	case "filecreate", "filestat":
		r.Kind, r.Operations = scenario.Metadata, []string{strings.TrimPrefix(name, "file")}
	}
	if r.Engine == engine.Pread && r.Depth > 1 {
		f.notes = append(f.notes, fmt.Sprintf("iodepth has no effect with ioengine=%s here, as in fio: each job had one request in flight.", name))
	}
}

const pipelinedNote = "gpufeed's staged engine overlaps each copy to the GPU with the next request, so it can be faster than the original's."

func (f *fioJob) files() {
	r := &f.role
	each := f.count("nrfiles", 1, 1)
	size, fileSize := get(f.job, "size", 0, f.size), get(f.job, "filesize", 0, f.size)
	r.Offset = get(f.job, "offset", 0, f.size)
	r.Dir, r.Sharing = ".", scenario.Private
	f.take("directory", func(dir string) error {
		if r.Dir = strings.ReplaceAll(dir, `\:`, ":"); strings.Count(dir, ":") > strings.Count(dir, `\:`) {
			return errors.New("gpufeed takes one directory for each job; write a section for each")
		}
		return nil
	})
	if format := f.text("filename_format"); format != "" {
		if !strings.Contains(format, "$jobname") {
			r.Data = format
		}
		if !strings.Contains(format, "$jobnum") {
			r.Sharing = scenario.Shared
		}
	}
	f.take("filename", func(list string) error {
		names, directory := strings.Split(list, ":"), r.Dir
		for i, name := range names {
			dir, err := folderOf(directory, name)
			if err != nil {
				return err
			} else if i > 0 && dir != r.Dir {
				return errors.New("gpufeed takes one directory for each job; write a section for each")
			}
			r.Dir = dir
		}
		if info, err := os.Stat(filepath.Join(r.Dir, filepath.Base(names[0]))); err == nil && size == 0 {
			fileSize = cmp.Or(fileSize, info.Size()-r.Offset)
		}
		each, r.Data, r.Sharing = len(names), list, scenario.Shared
		f.notes = append(f.notes, standInNote)
		return nil
	})
	if r.Files = each; r.Sharing == scenario.Private {
		r.Files *= r.Workers
	} else if r.Workers == 1 {
		r.Sharing = scenario.Private
	}

	r.FileSize = cmp.Or(fileSize, size/int64(each))
	if r.Kind != scenario.Metadata {
		if r.FileSize -= r.FileSize % r.Block; r.FileSize <= 0 && len(f.errs) == 0 {
			f.fail("it needs a size or a filesize of at least one block for each file")
		}
	}
	if fileSize > 0 && size/int64(each) < fileSize {
		r.Limit = size
	}
	r.Limit = cmp.Or(int64(f.count("number_ios", 0, 0))*min(r.Block, 1<<30), get(f.job, "io_size", 0, f.size), r.Limit)

	r.OpenFiles = f.count("openfiles", 0, 0)
	switch f.word("file_service_type", "roundrobin", "roundrobin", "sequential", "random") {
	case "sequential":
		r.OpenFiles = 1
	default:
		r.Interleave = true
	}
}

// durability covers how files come to be, and what the page cache does for them.
func (f *fioJob) durability() {
	r := &f.role
	allocate := f.word("fallocate", "native", "native", "posix", "keep", "1", "none", "0", "truncate")
	onOpen, overwrite := f.flag("create_on_open", false), f.flag("overwrite", false)
	switch {
	case r.Writes < 1 || overwrite:
		r.Layout = scenario.Written
	case onOpen:
		r.Layout = scenario.Absent
	case slices.Contains([]string{"none", "0", "truncate"}, allocate):
		r.Layout = scenario.Empty
	}
	if r.Recreate = f.flag("unlink_each_loop", false); r.Recreate {
		if r.Layout = scenario.Absent; r.Writes < 1 && r.Kind != scenario.Metadata {
			f.fail("unlink_each_loop leaves a job that reads nothing to read")
		}
	}

	r.FsyncEvery, r.Fsync = int64(f.count("fsync", 0, 0)), scenario.Never
	if f.flag("end_fsync", false) {
		r.Fsync = scenario.AtEnd
	}
	if f.flag("fsync_on_close", false) {
		r.Fsync = scenario.OnClose
	}
	r.Advise = f.flag("fadvise_hint", true)
	if f.flag("invalidate", true) {
		r.Cache = scenario.Cold
	} else if !r.IsDirect() {
		r.Cache = scenario.Warm
	}
	f.word("sync", "0", "0", "none")
	f.word("fdatasync", "0", "0")
}

func (f *fioJob) timing() {
	r := &f.role
	r.For, r.Delay = f.duration("runtime", time.Second), f.duration("startdelay", time.Second)
	if loops := f.count("loops", 1, 1); !f.flag("time_based", false) || r.For == 0 {
		r.Passes = int64(loops)
	}
	r.Think, r.ThinkAfter = f.duration("thinktime", time.Microsecond), f.duration("thinktime_iotime", time.Microsecond)
	if blocks := f.count("thinktime_blocks", 0, 0); r.Think > 0 {
		r.ThinkEvery = int64(blocks)
	}

	iops, bytes := get(f.job, "rate_iops", [2]int64{}, pair(f.size)), get(f.job, "rate", [2]int64{}, pair(f.size))
	var rates [2]float64
	for i := range rates {
		rates[i] = cmp.Or(float64(iops[i]), float64(bytes[i])/float64(r.Block)) * float64(r.Workers)
	}
	switch {
	case r.Writes == 0 || r.Writes == 1:
		r.Rate = rates[int(r.Writes)]
	case rates[0] > 0 && rates[1] > 0: // fio holds each direction to its own rate, whatever the mix
		r.Rate = rates[0] + rates[1]
		r.Writes = rates[1] / r.Rate
	case rates[0]+rates[1] > 0:
		f.fail("rate or rate_iops limits only one direction of a mixed job, which gpufeed does not support")
	}
	r.Poisson = f.word("rate_process", "linear", "linear", "poisson") == "poisson" && r.Rate > 0
	if r.Rate > 0 {
		f.notes = append(f.notes, "Paced latency is timed from when each request was due, so after a stall it is higher than fio's.")
	}
}
