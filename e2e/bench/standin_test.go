package bench_test

import (
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda/cudatest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// gpuPaths reads and writes by both GPU engines.
const gpuPaths = `
phases:
  - {name: path-staged, roles: [&io {role: io, engine: staged, workers: 2, block: 64KiB, size: 4MiB, writes: 50%, passes: 3}]}
  - {name: path-cufile, optional: true, roles: [{<<: *io, engine: cufile}]}
`

func TestCuFileIsCalledDirectOnlyOnItsOwnEvidence(t *testing.T) {
	current, old := cudatest.Build(t), cudatest.Build(t, "-DNO_STATS")
	run := func(libraries cudatest.Libraries, setting string) result.Result {
		dir := t.TempDir()
		cmd := command(t, file(t, "s.yaml", gpuPaths), dir, "--verify", "--gpu", "0,1")
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries.Dir, setting)
		return finish(t, cmd, dir, 0)
	}
	for _, c := range []struct {
		libraries cudatest.Libraries
		setting   string
		want      gds.Path
	}{
		{current, "STANDIN_CUFILE_PATH=posix", gds.Compat},
		{current, "STANDIN_CUFILE_PATH=nvfs", gds.Direct},
		{current, "STANDIN_CUFILE_PATH=mixed", gds.Mixed},
		{current, "STANDIN_CUFILE_PATH=none", gds.Unknown},
		{current, "STANDIN_CUFILE_FAIL=stats", gds.Unknown},
		{old, "STANDIN_CUFILE_PATH=nvfs", gds.Unknown},
	} {
		r := run(c.libraries, c.setting)
		staged, cuFile := r.Phases[0].Roles[0], r.Phases[1].Roles[0]
		if staged.CuFile != nil || staged.Bytes != 12<<20 || staged.Verified == 0 || cuFile.Verified == 0 {
			t.Errorf("%s: staged moved %d bytes and verified %d; cuFile verified %d", c.setting, staged.Bytes, staged.Verified, cuFile.Verified)
		}
		if got := cuFile.CuFile; got.Read.Path != c.want || got.Write.Path != c.want || (got.Reason != "") != (c.want == gds.Unknown) {
			t.Errorf("%s: reads %s, writes %s (%s); want %s", c.setting, got.Read.Path, got.Write.Path, got.Reason, c.want)
		}
	}
	for setting, want := range map[string]string{"STANDIN_CUFILE_FAIL=open": "nvidia-fs is not loaded", "STANDIN_CUFILE_FAIL=register": "/run/udev"} {
		if r := run(current, setting); len(r.Phases) != 1 || len(r.Skipped) != 1 {
			t.Errorf("%s: %d phases, skipped %v", setting, len(r.Phases), r.Skipped)
		} else {
			testkit.WantText(t, r.Skipped[0].Reason, want)
		}
	}
}
