//go:build acceptance

package gds_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Here the library does not wait for its log to be taken, as the real one does not.
func TestRanksThatLogFlatOutLoseNothing(t *testing.T) {
	const ranks, calls = 4, 100_000
	p := withStandIn(t).asUser()
	script := fmt.Sprintf("unset STANDIN_WAIT; for i in $(seq %d); do ./app cuFileRead data.bin 4096 %d & done; wait", ranks, calls)
	r := p.prove(t, 0, "--require", "direct", "--", "sh", "-c", script)
	wantAmount(t, "direct reads", r.Read.Direct, ranks*calls, ranks*calls*4096)
}

func TestMoreFilesThanTheKernelsTableHolds(t *testing.T) {
	const files = 50_000
	p := newPlace(t)
	p.needRoot(t)
	testkit.Must(t, os.Mkdir(p.path("set"), 0o755))
	for i := range files {
		testkit.Must(t, os.WriteFile(p.path(fmt.Sprint("set/", i)), make([]byte, 100), 0o644))
	}
	// gpufeed is held still, so that the table must fill.
	r := p.prove(t, 0, "--", "sh", "-c", "kill -STOP $PPID; find set -type f -exec cat {} + >/dev/null; kill -CONT $PPID")
	wantPaths(t, r, gds.Bypassed, gds.NotObserved)
	if counted, lost := r.Read.Bypassed.Ops, r.Evidence.Watch.Lost.Reads; lost == 0 || counted+lost < files || !r.Read.Bypassed.Uncounted {
		t.Errorf("%d counted and %d reported lost, of %d", counted, lost, files)
	}
}
