package bench_test

import (
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// The first phase always finishes. The second has its own files, and no end.
const thenForever = `
phases:
  - {name: first, roles: [{role: dataset, block: 4KiB, size: 64KiB, passes: 1}]}
  - name: second
    for: 1h
    roles: [{role: io, block: 4KiB, size: 64KiB, writes: 50%, depth: 4}]
`

func TestFailingStorageGivesPartialResults(t *testing.T) {
	for failing, errno := range map[slowfs.Op]syscall.Errno{slowfs.Read: syscall.EIO, slowfs.Write: syscall.ENOSPC} {
		var calls atomic.Int32
		m, _ := mount(t, slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
			if op == failing && calls.Add(1) > 60 {
				return errno
			}
			return 0
		}})
		r := finish(t, command(t, file(t, "s.yaml", thenForever), m.Dir), m.Dir, 1)
		if r.Complete || len(r.Phases) != 2 || r.Phases[0].Roles[0].Ops != 16 || r.Phases[1].Roles[0].Ops < 40 {
			t.Errorf("%v: complete %v, with %d phases", errno, r.Complete, len(r.Phases))
		}
		testkit.WantText(t, r.Summary, "Partial result: phase second", errno.Error())
	}
}

// underWay starts the endless scenario, and returns once its second phase is doing I/O.
func underWay(t *testing.T) (run *started, m *slowfs.Mount) {
	var reads atomic.Int32
	m, _ = mount(t, slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Read {
			reads.Add(1)
		}
		return 0
	}})
	run = start(t, command(t, file(t, "s.yaml", thenForever), m.Dir))
	testkit.Eventually(t, "the second phase", func() bool { return reads.Load() > 40 })
	return run, m
}

func TestInterruptGivesPartialResults(t *testing.T) {
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		run, m := underWay(t)
		testkit.Must(t, run.Process.Signal(signal))
		r := run.wait(t, 1)
		if r.Complete || len(r.Phases) != 2 || r.Phases[1].Roles[0].Ops == 0 {
			t.Errorf("%v: complete %v, with %d phases", signal, r.Complete, len(r.Phases))
		}
		testkit.WantText(t, r.Error, "interrupted")
		wantEmpty(t, m.Dir)
	}
}

func TestALaterRunClearsOnlyWhatAKilledOneLeft(t *testing.T) {
	run, m := underWay(t)
	quick, live := oneRole(t, "role: io, size: 1MiB, passes: 1"), names(t, m.Dir)
	testkit.Finish(t, command(t, quick, m.Dir)).Want(t, 0)
	if now := names(t, m.Dir); !slices.Equal(now, live) {
		t.Fatalf("a live run had %v, and after another run there is %v", live, now)
	}
	testkit.Must(t, run.Process.Kill())
	_ = run.Wait()
	if len(names(t, m.Dir)) != 1 {
		t.Fatal("the killed run left nothing to clear")
	}
	r := bench(t, quick, m.Dir)
	testkit.WantText(t, r.Notes[len(r.Notes)-1], "Removed", live[0])
}

func TestVerifyFindsWrongBlocks(t *testing.T) {
	blot := func(data []byte) { clear(data[70_000:70_016]) }
	misplace := func(data []byte) { copy(data[8192:], data[:4096]) }
	var first []byte
	loseLaterWrites := func(data []byte) {
		if first == nil {
			first = slices.Clone(data)
		}
		copy(data, first)
	}
	for _, c := range []struct {
		role   string
		damage func([]byte)
		want   string
	}{
		{"role: dataset", blot, "offset 69632: found damaged bytes"},
		{"role: dataset, whole_files: true, file_size: 1MiB", misplace, "offset 8192: found the block from offset 0"},
		{"role: checkpoint, every: 1ms", blot, "damaged bytes"},
		{"role: io, writes: 100%, layout: written", loseLaterWrites, "found an earlier write"},
	} {
		m, source := mount(t, slowfs.Faults{})
		m.Set(slowfs.Faults{Fail: func(op slowfs.Op, path string) syscall.Errno {
			if data, err := os.ReadFile(filepath.Join(source, path)); op == slowfs.Sync && err == nil && len(data) == 1<<20 {
				c.damage(data)
				_ = os.WriteFile(filepath.Join(source, path), data, 0o600)
			}
			return 0
		}})
		r := finish(t, command(t, oneRole(t, c.role+", size: 1MiB, passes: 1"), m.Dir, "--verify"), m.Dir, 3)
		testkit.WantText(t, r.FailedChecks[0], c.want)
	}
}
