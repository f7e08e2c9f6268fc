package gds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda/cudatest"
	"github.com/gpufeed/gpufeed/internal/prove"
	"github.com/gpufeed/gpufeed/internal/prove/watch"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// watchRunning starts the application, and lets it go on from its pause once prove --pid is watching.
func (p place) watchRunning(t *testing.T, steps ...any) prove.Record {
	app := start(t, p.command(t, "env", append([]string{"-u", "STANDIN_WAIT", p.App}, words(steps...)...)...))
	line(t, app.stdout)
	watcher := start(t, p.command(t, p.gpufeed, "prove", "--pid", fmt.Sprint(app.Process.Pid), "--for", "1h", "-o", "record.json"))
	if said := line(t, watcher.stderr); !strings.Contains(said, "watching") {
		t.Fatal(said)
	}
	testkit.Must(t, app.stdin.Close())
	testkit.Must(t, app.Wait())
	testkit.Must(t, watcher.Wait())
	return p.record(t)
}

func TestWatchingARunningProcess(t *testing.T) {
	t.Parallel()
	p := withStandIn(t)
	steps := []any{"cuFileWrite", "data.bin", mib, 1, "pause", "cuFileRead", "data.bin", mib, 5}
	t.Run("root sees what happens while it watches", func(t *testing.T) {
		p.needRoot(t)
		r := p.watchRunning(t, steps...)
		wantPaths(t, r, gds.Direct, gds.NotObserved)
		wantAmount(t, "direct reads", r.Read.Direct, 5, 5*mib)
	})
	t.Run("a user has only the job's own log", func(t *testing.T) {
		user := p.asUser()
		wantPaths(t, user.watchRunning(t, steps...), gds.Unknown, gds.Unknown)
		wantPaths(t, user.with("STANDIN_READ=compat", "STANDIN_WRITE=compat").watchRunning(t, steps...), gds.Compat, gds.Compat)
		wantPaths(t, user.with("CUFILE_LOGGING_LEVEL=TRACE", "CUFILE_LOGFILE_PATH=mine.txt").watchRunning(t, steps...), gds.Direct, gds.Direct)
	})
	t.Run("and gds_stats, where it is installed", func(t *testing.T) {
		tool := "#!/bin/sh\necho 'GPU 0 Read: bw=1 n=5 posix=2 err=0 MiB=5 Write: bw=0 n=0 posix=0 err=0 MiB=0'\n"
		testkit.Must(t, os.WriteFile(p.path("tool"), []byte(tool), 0o644))
		testkit.Finish(t, p.command(t, "install", "-m755", "tool", "gds_stats")).Want(t, 0)
		wantPaths(t, p.asUser().with("PATH="+p.dir+":"+os.Getenv("PATH")).watchRunning(t, steps...), gds.Mixed, gds.NotObserved)
	})
}

func TestTheProbe(t *testing.T) {
	t.Parallel()
	p := withStandIn(t)
	libraries := cudatest.Build(t)
	p = p.with("LD_LIBRARY_PATH=" + libraries.Dir)
	testkit.Must(t, os.Mkdir(p.path("dir"), 0o755))
	patient := []string{"--timeout", "1h", "--probe"}

	r := p.with("STANDIN_CUFILE_PATH=nvfs").prove(t, 0, append(patient, "dir", "--require", "direct")...)
	wantAmount(t, "direct writes", r.Write.Direct, 1, 64*mib)
	if !strings.Contains(r.Answer, "not for any application") || r.Succeeded != gds.Yes {
		t.Errorf("answer: %s", r.Answer)
	}
	wantPaths(t, p.prove(t, 3, append(patient, "data.bin", "--require", "direct")...), gds.Compat, gds.NotObserved)
	wantPaths(t, p.with("STANDIN_CUFILE_PATH=none").prove(t, 0, append(patient, "data.bin")...), gds.Unknown, gds.NotObserved)
	wantPaths(t, p.with("STANDIN_CUFILE_FAIL=register").prove(t, 0, append(patient, "dir")...), gds.Failed, gds.Failed)

	// This library claims direct I/O and moves nothing.
	r = p.prove(t, 0, append(patient, "dir", "--library", p.Library)...)
	wantPaths(t, r, gds.Failed, gds.Failed)
	wantFinding(t, r, "probe-failed")

	wantFinding(t, p.with("STANDIN_FAIL=crash").prove(t, 0, append(patient, "dir", "--library", p.Library)...), "probe-crashed")
	wantFinding(t, p.with("STANDIN_FAIL=hang").prove(t, 3, "--timeout", "1s", "--probe", "dir", "--library", p.Library, "--require", "direct"), "probe-hung")

	for _, dir := range []string{"dir", "tmp"} {
		if left, _ := os.ReadDir(p.path(dir)); len(left) > 0 {
			t.Errorf("left behind in %s: %v", dir, left)
		}
	}
}

func TestARecordIsJudgedAgainFromItsEvidenceAlone(t *testing.T) {
	t.Parallel()
	withStandIn(t).with("STANDIN_WRITE=compat").bothWays(t, func(t *testing.T, p place) {
		hostile := "<img src=x onerror=alert(1)>\x1b[2J" + fmt.Sprint(p.root)
		done := p.run(t, "prove", "-o", "record.json", "-o", "page.html", "--", p.App,
			"cuFileRead", hostile, "1048576", "1", "cuFileWrite", hostile, "1048576", "1", "read", hostile, "1048576", "4").Want(t, 0)
		first := p.record(t)
		page, err := os.ReadFile(p.path("page.html"))
		testkit.Must(t, err)
		if strings.Contains(string(page), "<img") || strings.Contains(done.Stderr, "\x1b") {
			t.Error("a file's name was not kept as text")
		}

		forged := strings.ReplaceAll(string(page), `"path":"compat"`, `"path":"direct"`)
		testkit.Must(t, os.WriteFile(p.path("forged.html"), []byte(forged), 0o644))
		p.open(t)
		again := p.prove(t, 3, "--from", "forged.html", "--require", "direct")
		if diff := cmp.Diff(first, again, cmpopts.IgnoreUnexported(watch.Count{}), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("(-first +again):\n%s", diff)
		}
	})
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	p := newPlace(t).asUser()
	for name, content := range map[string]string{"empty": "", "prose": "it all went direct", "broken.json": `{"properties": {},}`} {
		testkit.Must(t, os.WriteFile(p.path(name), []byte(content), 0o644))
	}
	p.open(t)
	for command, want := range map[string]struct {
		code int
		says string
	}{
		"prove":                                {2, "after --"},
		"prove --pid 1 -- true":                {2, "cannot go with"},
		"prove -o record.txt -- true":          {2, ".json or .html"},
		"prove -- docker run image":            {2, "Put gpufeed inside"},
		"prove --evidence probes -- true":      {1, "run as root"},
		"prove --pid 2147483000":               {1, "no process"},
		"prove --probe absent":                 {1, "that exists"},
		"prove --probe /dev/null":              {1, "regular file"},
		"prove --from empty":                   {1, "is empty"},
		"prove --from prose":                   {1, "nothing that prove reads"},
		"doctor --from prose":                  {1, "--capture"},
		"doctor --from prose --capture c.json": {2, "capture"},
	} {
		if done := p.run(t, strings.Fields(command)...); done.Code != want.code || !strings.Contains(done.Stderr, want.says) {
			t.Errorf("%s: exit %d, %q; want %d, %q", command, done.Code, done.Stderr, want.code, want.says)
		}
	}
	done := p.with("CUFILE_ENV_PATH_JSON=broken.json").run(t, "prove", "--", "true").Want(t, 1)
	if !strings.Contains(done.Stderr, "line 1: remove the comma") {
		t.Errorf("a broken cufile.json: %s", done.Stderr)
	}
}

func TestDoctorGivesTheSameAuditFromItsCapture(t *testing.T) {
	t.Parallel()
	p := newPlace(t).asUser()
	var live, saved doctor.Result
	p.run(t, "doctor", "/proc", "--capture", "capture.json", "--format", "json", "--require", "capable").Want(t, 3).JSON(t, &live)
	p.run(t, "doctor", "--from", "capture.json", "--format", "json").Want(t, 0).JSON(t, &saved)
	if diff := cmp.Diff(live, saved); diff != "" || live.Schema != 1 || len(live.Mounts) != 1 {
		t.Errorf("%d mounts (-live +saved):\n%s", len(live.Mounts), diff)
	}

	server := filepath.Join(testkit.Repo("internal", "doctor", "testdata"), "server.json")
	testkit.Gpufeed(t, "doctor", "--from", server, "/raid/shards", "--require", "capable").Want(t, 0)
	testkit.Gpufeed(t, "doctor", "--from", server, "--require", "capable-read").Want(t, 3)
}

func TestDoctorComparesTheCapturesThatAShellLists(t *testing.T) {
	from := func(more ...string) testkit.Result {
		dir := testkit.Repo("internal", "doctor", "testdata")
		return testkit.Gpufeed(t, append([]string{"doctor", "--from", dir + "/p2pdma.json", dir + "/container.json", "--format", "json"}, more...)...)
	}
	var c, lacking doctor.Comparison
	if from("/data").Want(t, 0).JSON(t, &c); len(c.Groups) != 2 || len(c.Differences) == 0 {
		t.Error(c.Answer)
	}
	from("/data", "--require", "capable").Want(t, 3)
	if from("/etc").Want(t, 1).JSON(t, &lacking); len(lacking.Failed()) != 1 {
		t.Error(lacking.Answer)
	}
}
