package jobfile

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
)

// fromGdsio makes one phase of a config's jobs, which gdsio runs together.
func fromGdsio(jobs []*job) (s scenario.Scenario, err error) {
	phase := scenario.Phase{Name: "gdsio"}
	note := func(text string) {
		if !slices.Contains(s.Notes, text) {
			s.Notes = append(s.Notes, text)
		}
	}
	for _, j := range jobs {
		s.Name = cmp.Or(j.text("name"), s.Name)
		r := gdsioRole(j, note)
		phase.Roles, phase.For = append(phase.Roles, r), max(phase.For, r.For)
	}
	s.Phases = []scenario.Phase{phase}
	return s, problems(jobs)
}

func gdsioRole(j *job, note func(string)) scenario.Role {
	size := sizeParser(1024)
	r := scenario.Role{
		Kind: scenario.IO, Name: j.name, Workers: j.count("num_threads", 1, 1),
		Direct: new(true), Depth: 1, Fsync: scenario.Never,
		Block: cmp.Or(get(j, "bs", 0, size), 1<<20), FileSize: get(j, "size", 0, size), Offset: get(j, "start_offset", 0, size),
		For: j.duration("runtime", time.Second), Dir: cmp.Or(j.text("directory"), "."),
		GPUs: []int{j.count("gpu_dev_id", 0, 0)}, Unregistered: j.flag("skip_bufregister", false),
		Verify: j.flag("do_verify", false), Refill: j.flag("refill_buffer", false),
	}
	j.ignore("random_seed fill_random")
	j.word("enable_nvlinks", "0", "0")
	if node := j.count("numa_node", -1, 0); node >= 0 {
		r.NUMA = &node
	}
	if r.For == 0 {
		r.Passes = 1
	}

	// The streams and batches of types 5 to 7 have no engine here.
	switch j.word("xfer_type", "0", "0", "1", "2", "3", "4") {
	case "0":
		r.Engine = engine.CuFile
	case "1":
		r.Engine = engine.Pread
	case "4":
		r.Direct = new(false)
		fallthrough
	default:
		r.Engine = engine.Staged
		note(pipelinedNote)
	}

	rw := j.word("rw", "read", "read", "write", "randread", "randwrite")
	if strings.HasSuffix(rw, "write") {
		r.Writes = 1
	}
	align, unaligned := get(j, "alignment_size", 0, size), j.flag("unaligned_random", false)
	if strings.HasPrefix(rw, "rand") {
		if r.Access = scenario.Random; unaligned {
			r.Align = 1
		} else if align != r.Block {
			r.Align = align
		}
	}
	if r.Align == 1 && r.IsDirect() && r.Engine != engine.CuFile {
		j.fail("unaligned_random needs xfer_type 0 or 4, since O_DIRECT takes only whole sectors")
	}

	if r.FileSize -= r.FileSize % r.Block; r.FileSize == 0 && len(j.errs) == 0 {
		j.fail("it needs a size of at least one block")
	}
	r.Files = r.Workers
	j.take("filename", func(name string) (err error) {
		// The threads each take their own stretch of the one file.
		r.Files, r.FileSize, r.Sharing = 1, int64(min(float64(r.FileSize)*float64(r.Workers), 1<<60)), scenario.Split
		r.Dir, err = folderOf(r.Dir, name)
		note(standInNote)
		return err
	})
	return r
}
