package jobfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gpufeed/gpufeed/internal/bench/scenario"
	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

var testHost = scenario.Host{CPUs: 2, IOUring: true}

func environment(name string) (string, bool) {
	value, ok := map[string]string{"XFER": "0", "JOBS": "3"}[name]
	return value, ok
}

func resolve(source, dir string) ([]scenario.Phase, error) {
	s, err := Parse([]byte(source), dir, environment)
	if err != nil {
		return nil, err
	}
	return s.Resolve(scenario.Overrides{}, testHost)
}

func differ(want, got any) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(scenario.Role{}))
}

func TestFioJob(t *testing.T) {
	dir := testkit.Tree(t, map[string]string{"common.fio": "direct=1\nioengine=libaio ; the usual\n"})
	phases, err := resolve(`
[global]
include common.fio
runtime=1m
time_based
ramp_time=10
directory=/mnt/x
filesize=64m

[paced]
rw=randrw
numjobs=${JOBS}
nrfiles=2
iodepth=32
rate_iops=300,100
rate_process=poisson
norandommap

[late]
startdelay=20
rw=write:1m
bs=4k,256k
direct=0
fsync=8
fallocate=none

[names]
stonewall
startdelay=100
ioengine=filecreate
nrfiles=50
`, dir)
	testkit.Must(t, err)
	want := scenario.Role{
		Kind: scenario.IO, Name: "paced", Data: "paced", Workers: 3, Engine: engine.IOUring, Direct: new(true), Block: 4096, Depth: 32,
		Dir: "/mnt/x", Size: 6 * 64 << 20, Files: 6, FileSize: 64 << 20, Layout: scenario.Written, Sharing: scenario.Private,
		Access: scenario.Uniform, Writes: 0.25, Interleave: true, Cache: scenario.Cold, Advise: true, Fsync: scenario.Never,
		Rate: 1200, Poisson: true, For: time.Minute,
	}
	if diff := differ(want, phases[0].Roles[0]); diff != "" {
		t.Error(diff)
	}
	// Buffered libaio blocks, as pread does.
	if r := phases[0].Roles[1]; r.Engine != engine.Pread || r.Block != 256<<10 || r.Skip != 1<<20 || r.Delay != 20*time.Second || r.FsyncEvery != 8 || r.Layout != scenario.Empty {
		t.Errorf("%+v", r)
	}
	// The first phase ends 90 s into the run, so 10 s of the second's startdelay remain.
	if p := phases[1]; phases[0].For != 80*time.Second || p.Rest != 10*time.Second || p.Roles[0].Kind != scenario.Metadata || p.Roles[0].Files != 50 {
		t.Errorf("after %v: %+v", phases[0].For, p)
	}
}

func TestFioSizes(t *testing.T) {
	for text, want := range map[string]int64{"4096": 4096, "1B": 1, "4k": 4096, "4KB": 4096, "4KiB": 4000, "1Gi": 1 << 30, "0x10": 16, "010": 10} {
		if got, err := sizeParser(1024)(text); got != want || err != nil {
			t.Errorf("%s = %d, %v; want %d", text, got, err, want)
		}
	}
	if got, _ := sizeParser(1000)("4KiB"); got != 4096 {
		t.Errorf("with kb_base=1000, 4KiB = %d", got)
	}
}

func TestGdsioConfig(t *testing.T) {
	source, err := os.ReadFile("testdata/two-drives.gdsio")
	testkit.Must(t, err)
	phases, err := resolve(string(source), "")
	testkit.Must(t, err)
	want := scenario.Role{
		Kind: scenario.IO, Name: "job2", Data: "job2", Workers: 4, Engine: engine.CuFile, Direct: new(true), Block: 1 << 20, Depth: 1,
		GPUs: []int{2}, NUMA: new(1), Unregistered: true, Dir: "/mnt/b", Size: 8 << 30, Files: 1, FileSize: 8 << 30, Offset: 4096,
		Layout: scenario.Written, Sharing: scenario.Split, Access: scenario.Random, Align: 64 << 10, Cache: scenario.Evict, Fsync: scenario.Never, For: time.Minute,
	}
	if diff := differ(want, phases[0].Roles[1]); diff != "" {
		t.Error(diff)
	}
	if r := phases[0].Roles[0]; r.Dir != "/mnt/a" || r.Files != 4 || r.FileSize != 2<<30 {
		t.Errorf("%+v", r)
	}
}

func TestWhatCannotBeHonouredIsRefusedByName(t *testing.T) {
	dir := testkit.Tree(t, map[string]string{"loop": "include loop"})
	for options, want := range map[string]string{
		"bssplit=4k/50:1m/50":            "line 3: bssplit=4k/50:1m/50: gpufeed does not support",
		"exec_prerun=touch x":            "exec_prerun",
		"zero_buffers":                   "zero_buffers",
		"buffer_compress_percentage=50":  "buffer_compress_percentage",
		"random_distribution=zipf:1.2":   "random_distribution",
		"ioengine=rados":                 "ioengine=rados: gpufeed supports only",
		"rw=randtrim":                    "rw=randtrim",
		"size=50%":                       "percentage",
		"sync=1":                         "sync=1",
		"numjobs=${UNSET}":               "UNSET is not set",
		"filename=/dev/no-such-disk":     "never opens a device",
		"rw=randrw\nbs=4k,8k":            "bs differs",
		"bs=2m":                          "at least one block",
		"include loop":                   "include itself",
		"xfer_type=6":                    "xfer_type=6",
		"xfer_type=0\nrdma_url=sockfs:x": "rdma_url",
		"xfer_type=0\nbs=4K:1M:4K":       "range",
	} {
		if _, err := resolve("[job]\nsize=1m\n"+options, dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", options, err, want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	for _, clean := range []string{"[job]\nrw=randread\nsize=1m\n", "# reads\nroles:\n  - {role: dataset, size: 1MiB}\n"} {
		open := func(content string) []scenario.Phase {
			s, err := Open(filepath.Join(testkit.Tree(t, map[string]string{"job": content}), "job"))
			testkit.Must(t, err)
			return s.Phases
		}
		for _, saved := range []string{
			"\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n\r\n"), "$ cat job\n" + clean, "(env) me@node:~/x$ cat job\n" + clean,
			"[root@node x]# cat job\n" + clean, "```ini\n" + clean + "```\n", strings.ReplaceAll(clean, "size", "Size"),
		} {
			if diff := differ(open(clean), open(saved)); diff != "" {
				t.Errorf("%q:\n%s", saved, diff)
			}
		}
	}
}

// Whatever parses must resolve or say why not, and whatever resolves must be runnable and export.
func FuzzParse(f *testing.F) {
	for _, name := range scenario.Builtins() {
		source, _ := scenario.Source(name)
		f.Add(string(source))
	}
	f.Add("[global]\nrw=randrw\nbs=4k,4k\n[a]\nsize=1m\nnumjobs=2\nrate=1m\nnrfiles=2\nthinktime=0\n[b]\nstonewall\nfilesize=8k")
	f.Add("[global]\nxfer_type=2\nbs=4K\nsize=1M\n\n[job1]\nnum_threads=2\nfilename=x")
	f.Fuzz(func(t *testing.T, source string) {
		if strings.Contains(source, "include") {
			return
		}
		phases, err := resolve(source, "")
		if err != nil {
			return
		}
		for _, p := range phases {
			for _, r := range p.Roles {
				if r.Workers < 1 || r.Files < 1 || r.FileSize < 1 || r.Block < 1 || r.Depth < 1 || r.Size < 1 {
					t.Fatalf("%+v", r)
				}
			}
		}
		ToFio("fuzz", phases)
	})
}
