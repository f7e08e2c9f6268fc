package jobfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
)

// ToFio writes resolved phases as a fio job that asks the same of the storage,
// with a comment wherever fio can only come close.
func ToFio(name string, phases []scenario.Phase) string {
	var e exporter
	e.line("; The scenario %s, from gpufeed bench. Run it in an empty folder:", plain(name))
	e.line(";   fio --directory=FOLDER THIS-FILE")
	e.line("[global]\ngroup_reporting\nrandrepeat=0\nunlink=1\npercentile_list=50:95:99:99.9")
	for _, p := range phases {
		e.startsPhase = true
		for _, r := range p.Roles {
			switch {
			case p.Optional && r.Engine.OnGPU():
				e.line("\n; Phase %s is left out: it needs a fio that was built with libcufile.", plain(p.Name))
			case r.Kind == scenario.Metadata:
				e.metadata(p, r)
			default:
				e.data(p, r)
			}
		}
	}
	return e.String()
}

type exporter struct {
	strings.Builder
	startsPhase bool
}

func (e *exporter) line(format string, args ...any) { fmt.Fprintf(e, format+"\n", args...) }

func (e *exporter) when(condition bool, format string, args ...any) {
	if condition {
		e.line(format, args...)
	}
}

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// plain keeps a user's name from becoming a comment, an option or a path.
func plain(name string) string { return unsafeInName.ReplaceAllString(name, "_") }

func fioSize(n int64) string {
	for i, unit := range []string{"g", "m", "k"} {
		if shift := 30 - 10*i; n > 0 && n%(1<<shift) == 0 {
			return strconv.FormatInt(n>>shift, 10) + unit
		}
	}
	return strconv.FormatInt(n, 10)
}

func fioTime(d time.Duration) string {
	if d%time.Second == 0 {
		return fmt.Sprintf("%ds", d/time.Second)
	}
	return fmt.Sprintf("%dus", d.Microseconds())
}

func (e *exporter) begin(p scenario.Phase, r scenario.Role, suffix string) {
	e.line("\n[%s.%s%s]", plain(p.Name), plain(r.Name), suffix)
	e.when(e.startsPhase, "stonewall")
	e.when(!e.startsPhase, "new_group")
	e.startsPhase = false
	e.when(r.Dir != "" && r.Dir != "." && !strings.ContainsAny(r.Dir, ";#$\r\n"), "directory=%s", strings.ReplaceAll(r.Dir, ":", `\:`))
	e.line("numjobs=%d", r.Workers)
	length := r.For
	if length == 0 {
		length = max(p.For-r.Delay, 0)
	}
	e.when(length > 0, "runtime=%s", fioTime(length))
	e.when(r.Passes == 0, "time_based")
	e.when(r.Passes > 1, "loops=%d", r.Passes)
	e.when(p.WarmUp > 0, "ramp_time=%s", fioTime(p.WarmUp))
	e.when(r.Delay > 0, "; fio counts this from the start of the run, not of the phase.\nstartdelay=%s", fioTime(r.Delay))
}

func (e *exporter) metadata(p scenario.Phase, r scenario.Role) {
	e.line("\n; Of the metadata operations, fio has only stat and create.")
	for _, op := range r.Operations {
		if op != "stat" && op != "create" {
			continue
		}
		e.begin(p, r, "."+op)
		e.line("ioengine=file%s\nnrfiles=%d\nfilesize=4k\nopenfiles=1", op, r.Files/r.Workers)
		e.when(op == "create", "create_on_open=1\nfallocate=none")
		e.when(r.Think > 0, "thinktime=%s", fioTime(2*r.Think))
	}
}

func (e *exporter) data(p scenario.Phase, r scenario.Role) {
	e.begin(p, r, "")
	e.line("ioengine=%s", map[engine.Kind]string{
		engine.IOUring: "io_uring", engine.Pread: "psync", engine.Mmap: "mmap",
		engine.Staged: "libcufile\ncuda_io=posix", engine.CuFile: "libcufile\ncuda_io=cufile",
	}[r.Engine])
	e.when(r.Engine == engine.IOUring, "iodepth=%d", r.Depth)
	e.when(r.Engine.OnGPU(), "gpu_dev_ids=%s", strings.ReplaceAll(strings.Trim(fmt.Sprint(r.GPUs), "[]"), " ", ":"))
	e.when(r.IsDirect() || r.Direct == nil, "direct=1")
	e.when(r.Cache == scenario.Warm, "invalidate=0")
	e.when(!r.Advise && r.Direct != nil && !r.IsDirect(), "fadvise_hint=0")
	e.pattern(r)
	e.files(r)
	e.pace(p, r)
	if r.Writes > 0 {
		e.line("refill_buffers")
		e.when(r.Fsync == scenario.AtEnd, "end_fsync=1")
		e.when(r.Fsync == scenario.OnClose, "fsync_on_close=1")
		e.when(r.FsyncEvery > 0, "fsync=%d", r.FsyncEvery)
	}
}

func (e *exporter) pattern(r scenario.Role) {
	rw := "rw"
	if r.Writes == 0 || r.Writes == 1 {
		rw = [...]string{"read", "write"}[int(r.Writes)]
	}
	if r.Access != scenario.Sequential && !r.WholeFiles {
		rw = "rand" + rw
	}
	if r.Skip > 0 {
		rw += ":" + fioSize(r.Skip)
	}
	e.line("rw=%s\nbs=%s", rw, fioSize(r.Block))
	e.when(strings.HasSuffix(rw, "rw"), "rwmixwrite=%.0f", 100*r.Writes)
	e.when(r.Access == scenario.Uniform, "norandommap")
	e.when(r.Align > 0, "blockalign=%d", r.Align)
	e.when(r.Limit > 0, "io_size=%s", fioSize(r.Limit))
	e.when(r.Offset > 0, "offset=%s", fioSize(r.Offset))
}

func (e *exporter) files(r scenario.Role) {
	// fio's jobs cannot divide shared files between them, so each gets its own part.
	files, size := max(r.Files/r.Workers, 1), r.FileSize
	if r.Sharing == scenario.Shared {
		files = r.Files
		e.line("filename_format=gpufeed.%s.$filenum", plain(r.Data))
	} else if r.Files < r.Workers {
		size = r.Size / int64(r.Workers)
	}
	e.line("nrfiles=%d\nfilesize=%s", files, fioSize((size+r.Block-1)/r.Block*r.Block))
	if r.WholeFiles {
		e.line("; fio reports blocks here, where gpufeed reports whole files.\nopenfiles=1")
	} else {
		e.when(r.OpenFiles > 0, "openfiles=%d", r.OpenFiles)
	}
	e.when(files > 1 && (r.WholeFiles || r.Access == scenario.Sequential && !r.Interleave), "file_service_type=sequential")
	e.when(r.Layout == scenario.Absent, "create_on_open=1")
	e.when(r.Layout == scenario.Absent || r.Layout == scenario.Empty, "fallocate=none")
	e.when(r.Layout == scenario.Written && r.Writes == 1, "overwrite=1")
}

func (e *exporter) pace(p scenario.Phase, r scenario.Role) {
	rate := r.Rate
	if p.Steps != nil && r.Kind == scenario.Dataset {
		e.line("; fio has no training loop, so this reads at the rate that keeps the GPUs busy.")
		rate = p.Steps.Reads * float64(p.Steps.GPUs) / p.Steps.Compute.Seconds()
	}
	if rate > 0 {
		bytes := rate / float64(r.Workers) * float64(r.Block)
		if r.WholeFiles {
			bytes *= float64(r.FileSize) / float64(r.Block)
		}
		e.line("; fio times a request from when it was sent, so it hides stalls that gpufeed shows.")
		e.line("rate=%s,%s", fioSize(int64(bytes*(1-r.Writes))), fioSize(int64(bytes*r.Writes)))
		e.when(r.Poisson, "rate_process=poisson")
	}
	think, after, every := r.Think, r.ThinkAfter, r.ThinkEvery
	if r.Kind == scenario.Checkpoint {
		e.line("; fio's writers pause on their own clocks, so their bursts drift apart.")
		after = time.Duration(r.Duty * float64(r.Every))
		if think = r.Every - after; after == 0 {
			every = (r.Size/int64(r.Workers) + r.Block - 1) / r.Block
			e.line("fsync=%d", every)
		}
	}
	if think > 0 {
		e.line("thinktime=%s", fioTime(think))
		e.when(after > 0, "thinktime_iotime=%s\nthinktime_blocks=%d", fioTime(after), 1<<30)
		e.when(after == 0 && every > 0, "thinktime_blocks=%d", every)
	}
}
