package gds_test

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestEachPathIsToldApart(t *testing.T) {
	t.Parallel()
	withStandIn(t).bothWays(t, func(t *testing.T, p place) {
		both := []any{"cuFileWrite", "data.bin", 4 * mib, 1, "cuFileRead", "data.bin", 4 * mib, 3}

		r := p.with("STANDIN_READ=bounce", "STANDIN_WRITE=compat").job(t, both...)
		wantPaths(t, r, gds.Direct, gds.Compat)
		wantAmount(t, "direct reads", r.Read.Direct, 12, 12*mib)
		wantAmount(t, "compat writes", r.Write.Compat, 4, 4*mib)
		wantAmount(t, "the fallback's own system calls", r.Write.Bypassed, 0, 0)
		wantFinding(t, r, gds.GPUBounce.Code)
		evidence := map[bool]string{true: "usdt", false: "cufile.log"}[p.root]
		if f := r.Flows[0]; f.PID != r.Application.PID || f.Mount == "" || !slices.Equal(f.Evidence, []string{evidence}) || r.WentDirect != gds.No {
			t.Errorf("flow %+v; not traced because %q", f, r.Evidence.Watch.NotTraced)
		}

		r = p.with("STANDIN_READ=host", "STANDIN_WRITE=rdma").job(t, both...)
		wantPaths(t, r, gds.Compat, gds.Direct)
		wantFinding(t, r, gds.HostBuffer.Code)

		r = p.with("STANDIN_READ=first-compat", "STANDIN_WRITE=retry").job(t, both...)
		wantPaths(t, r, gds.Mixed, gds.Compat)
		wantAmount(t, "the one fallback", r.Read.Compat, 1, mib)
		wantAmount(t, "retried writes", r.Write.Compat, 4, 4*mib)
		if r.Succeeded != gds.Yes {
			t.Errorf("succeeded is %s, though every retry worked", r.Succeeded)
		}

		r = p.with("STANDIN_READ=silent", "STANDIN_WRITE=error").job(t, both...)
		wantPaths(t, r, gds.Unknown, gds.Failed)

		wantPaths(t, p.job(t, "cuFileRead", "data.bin", mib, 1, "batch"), gds.Unknown, gds.Unknown)
	})
}

func TestAFailedRegistrationIsFailedNotCompat(t *testing.T) {
	t.Parallel()
	withStandIn(t).with("STANDIN_FAIL=udev").bothWays(t, func(t *testing.T, p place) {
		r := p.prove(t, 7, "--", p.App, "cuFileRead", "data.bin", "4096", "1")
		wantPaths(t, r, gds.Failed, gds.Failed)
		if f := r.Flows[len(r.Flows)-1]; f.Reasons[0].Code != gds.NoUdev.Code || f.Mount == "" || r.Succeeded != gds.No {
			t.Errorf("flow %+v", f)
		}
	})
}

func TestAJobThatNeverEntersCuFileGainsNothing(t *testing.T) {
	t.Parallel()
	withStandIn(t).bothWays(t, func(t *testing.T, p place) {
		for _, first := range []string{"fork", "start"} { // a worker; a job that starts cuFile and does not use it
			r := p.job(t, first, "read", "data.bin", mib, 8)
			wantPaths(t, r, gds.Bypassed, gds.NotObserved)
			if !strings.Contains(r.Answer, "gains nothing") {
				t.Errorf("answer: %s", r.Answer)
			}
			if p.root {
				wantAmount(t, "plain reads", r.Read.Bypassed, 8, 8*mib)
			}
		}
	})
}

func TestOrdinaryIOBesideCuFile(t *testing.T) {
	t.Parallel()
	p := withStandIn(t)
	p.needRoot(t)
	direct := []any{"cuFileRead", "data.bin", 4 * mib, 1}

	r := p.job(t, append(direct, "read", "data.bin", 8192, 500)...) // as KvikIO moves small requests
	wantPaths(t, r, gds.Mixed, gds.NotObserved)
	wantAmount(t, "small reads", r.Read.Bypassed, 500, 500*8192)

	r = p.job(t, append(direct, "read", "data.bin", 512, 1, "mmap", "data.bin", 4*mib, 1, "write", "result.txt", 100, 1)...)
	wantPaths(t, r, gds.Direct, gds.NotObserved)
	wantFinding(t, r, "incidental")

	other := append(direct, "write", "other.bin", 4*mib, 1, "mmap", "other.bin", 4*mib, 1)
	wantPaths(t, p.job(t, other...), gds.Mixed, gds.Bypassed)
	r = p.prove(t, 0, append([]string{"--data", "data.bin", "--", p.App}, words(other...)...)...)
	wantPaths(t, r, gds.Direct, gds.NotObserved)
}

func TestProcessesAndMountsAreKeptApart(t *testing.T) {
	t.Parallel()
	withStandIn(t).bothWays(t, func(t *testing.T, p place) {
		other, err := os.CreateTemp("/dev/shm", "gpufeed-gds-")
		testkit.Must(t, err)
		defer os.Remove(other.Name())
		testkit.Must(t, other.Chmod(0o666))
		testkit.Must(t, other.Close())

		// The first process reads both files through one descriptor number.
		script := `./app cuFileRead data.bin 1048576 1 cuFileRead "$0" 1048576 2; STANDIN_READ=compat ./app cuFileRead data.bin 1048576 3`
		r := p.prove(t, 0, "--", "sh", "-c", script, other.Name())
		wantPaths(t, r, gds.Mixed, gds.NotObserved)
		bySize := map[uint64]gds.Flow{}
		for _, f := range r.Flows {
			bySize[(f.Direct.Bytes+f.Compat.Bytes)/mib] = f
		}
		one, two, three := bySize[1], bySize[2], bySize[3]
		if one.Path != gds.Direct || two.Mount != "/dev/shm" || two.PID != one.PID || three.Path != gds.Compat || three.PID == one.PID || three.Mount != one.Mount {
			t.Errorf("flows: %+v", r.Flows)
		}
	})
}

func TestALibraryThatWasNotFoundBeforehandIsProbedAsItStarts(t *testing.T) {
	t.Parallel()
	p := withStandIn(t)
	p.needRoot(t)
	r := p.prove(t, 0, "--require", "direct", "--", p.App, "cuFileRead", "data.bin", "1048576", "2")
	if f := r.Flows[0]; !slices.Equal(f.Evidence, []string{"usdt"}) || f.Direct.Ops != 2 {
		t.Errorf("flow %+v", f)
	}
}

func TestALibraryWithNoProbesIsFollowedByItsLog(t *testing.T) {
	t.Parallel()
	p := withStandIn(t, "-DNO_PROBES").with("STANDIN_WRITE=compat")
	r := p.prove(t, 0, "--evidence", "log", "--", p.App, "cuFileRead", "data.bin", "1048576", "2", "cuFileWrite", "data.bin", "1048576", "3")
	wantPaths(t, r, gds.Direct, gds.Compat)
	wantAmount(t, "the fallback's own system calls", r.Write.Bypassed, 0, 0)
}

func TestTheLogsTruncationLosesNothing(t *testing.T) {
	t.Parallel()
	const calls = 120_000 // about 75 MB of log, and only its first lines show the fallback
	p := withStandIn(t).asUser().with("STANDIN_READ=first-compat")
	r := p.job(t, "cuFileRead", "data.bin", 4096, calls)
	wantPaths(t, r, gds.Mixed, gds.NotObserved)
	wantAmount(t, "fallbacks", r.Read.Compat, 1, 4096)
	wantAmount(t, "direct reads", r.Read.Direct, calls-1, (calls-1)*4096)
}

func TestTheJobRunsAsItWouldAlone(t *testing.T) {
	t.Parallel()
	p := newPlace(t).asUser()
	mine := "{\n // mine\n \"properties\": {\"allow_compat_mode\": false, \"max_device_pinned_mem_size_kb\": 18014398509481983},\n \"logging\": {\"level\": \"ERROR\"}}"
	testkit.Must(t, os.WriteFile(p.path("mine.json"), []byte(mine), 0o644))
	p.open(t)

	cmd := p.with("CUFILE_ENV_PATH_JSON=mine.json").command(t, p.gpufeed, "prove", "-o", "record.json", "--",
		"sh", "-c", `cat - "$CUFILE_ENV_PATH_JSON"; exit 42`, "--token=hunter2")
	cmd.Stdin = strings.NewReader("from stdin\n")
	done := testkit.Finish(t, cmd).Want(t, 42)
	for _, want := range []string{"from stdin\n{", `"allow_compat_mode": false`, "18014398509481983", `"level": "TRACE"`} {
		if !strings.Contains(done.Stdout, want) {
			t.Errorf("stdout lacks %q:\n%s", want, done.Stdout)
		}
	}
	record, err := os.ReadFile(p.path("record.json"))
	testkit.Must(t, err)
	if strings.Contains(done.Stdout, "Went direct") || !strings.Contains(done.Stderr, "Went direct") || strings.Contains(string(record), "hunter2") {
		t.Errorf("the report is not on stderr alone, or the record holds an argument:\n%s", done.Stderr)
	}
	if left, _ := os.ReadDir(p.path("tmp")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}

	p.run(t, "prove", "--require", "direct", "--", "true").Want(t, 3)
	p.run(t, "prove", "--", "no-such-program").Want(t, 127)
	p.run(t, "prove", "--", "sh", "-c", "kill -KILL $$").Want(t, 137)
}

func TestTheJobOutlivesAKilledGpufeed(t *testing.T) {
	t.Parallel()
	withStandIn(t).bothWays(t, func(t *testing.T, p place) {
		running := start(t, p.command(t, p.gpufeed, "prove", "--", p.App, "start", "pause", "cuFileRead", "data.bin", "4096", "1000", "pause"))
		line(t, running.stdout)
		testkit.Must(t, running.Process.Kill())
		_, err := running.Process.Wait()
		testkit.Must(t, err)
		testkit.Must(t, running.stdin.Close())
		line(t, running.stdout) // it got through its reads
	})
}

func TestAJobWhoseLibraryHangsIsReportedAndLeftRunning(t *testing.T) {
	t.Parallel()
	p := withStandIn(t).asUser().with("STANDIN_FAIL=hang")
	running := start(t, p.command(t, p.gpufeed, "prove", "-o", "record.json", "--timeout", "100ms", "--", p.App, "start"))
	if warning := line(t, running.stderr); !strings.Contains(warning, "may be hung") {
		t.Fatalf("stderr: %s", warning)
	}
	testkit.Must(t, running.Process.Signal(syscall.SIGTERM))
	_ = running.Wait()
	r := p.record(t)
	wantPaths(t, r, gds.Failed, gds.Failed)
	wantFinding(t, r, "start-up")
}

func TestAnOrdinaryDataLoaderIsToldThatItGainsNothing(t *testing.T) {
	t.Parallel()
	p := newPlace(t)
	testkit.Must(t, os.WriteFile(p.path("data.bin"), make([]byte, 4*mib), 0o644))
	r := p.prove(t, 0, "--", testkit.Python(), testkit.Repo("e2e", "gds", "testdata", "loader.py"), "data.bin")
	if r.Read.Path != gds.Bypassed || !strings.Contains(r.Answer, "gains nothing") || r.Evidence.Watch.Traced && r.Read.Bypassed.Bytes < 16*4*mib {
		t.Errorf("%s %+v", r.Answer, r.Flows)
	}
}
