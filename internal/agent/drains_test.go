package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func spoolOf(uid int, job string) string { return fmt.Sprintf("dev/shm/gpufeed-%d/%s", uid, job) }

func TestUndrainedCheckpointsAreCountedUntilCommitted(t *testing.T) {
	onNode(t, func(t *testing.T, n node) {
		for i := range 2 * mostSpools { // idle ones must not hide it
			n.Write(spoolOf(os.Getuid(), fmt.Sprint("idle", i))+"/bell", "")
		}
		trainer := checkpointtest.Attach(t, n.Path(spoolOf(os.Getuid(), "stuck")), "w")
		id := trainer.Stage(commit.Save{Path: "/data/step1.pt"}, "weights")
		size := float64(len(checkpointtest.Blank([]byte("weights"))))
		testkit.Must(t, trainer.Spool.SetStatus(id, spool.Status{State: commit.Staged, Written: 100, Failed: true}))
		n.wait(time.Minute)
		n.want(size-100, size-100, "checkpoint_undrained_bytes", `spool="stuck"`)
		n.want(50, 60, "checkpoint_undrained_age_seconds")
		n.want(1, 1, "checkpoint_failed_saves")
		if seen := n.Snapshot().seenBy(os.Getuid() + 1).Drains; len(seen) > 0 {
			t.Errorf("another user sees %v", seen)
		}

		testkit.Must(t, trainer.Spool.SetStatus(id, spool.Status{State: commit.Committed}))
		n.wait(10 * time.Second)
		n.want(0, 0, "checkpoint_undrained_")
	})
}

func TestAnArenaIsReadWithoutTrustingIt(t *testing.T) {
	const later = `{"version": 99, "size": 500, "time_ns": 1}`
	own := spoolOf(os.Getuid(), "job")
	top := testkit.Tree(t, map[string]string{
		own + "/later.save": later, own + "/torn.save": `{"size": 7`, "elsewhere/x.save": later,
		spoolOf(os.Getuid()+1, "job") + "/in-anothers-name.save": later,
	})
	testkit.Must(t, syscall.Mkfifo(filepath.Join(top, own, "pipe.save"), 0o600))
	testkit.Must(t, os.Symlink("../../../../elsewhere/x.save", filepath.Join(top, own, "link.save")))
	if got := readArena(top, defaultArena, time.Now()); len(got) != 1 || got[0].Bytes != 500 {
		t.Errorf("got %+v, want only the later version's save", got)
	}
}
