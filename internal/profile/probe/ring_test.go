package probe

import (
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestAnOverrunRingGivesItsNewestWholeLines(t *testing.T) {
	folder, err := Install()
	testkit.Must(t, err)
	defer folder.Remove()
	cmd := testkit.Command(t, testkit.Python(), "-c", `
import os
from gpufeed._probe.ring import Ring
ring = Ring(os.environ["GPUFEED_PROBE"], 4096)
for i in range(1, 1001):
    ring.write(b"g %d 5\n" % i)
ring.enter(11, 1, 22, 3, -4)`)
	cmd.Env = append(cmd.Env, folder.Env()...)
	testkit.Finish(t, cmd).Want(t, 0)

	ring := folder.NewRings()[0]
	defer ring.Close()
	events, overrun := ring.Drain()
	if _, alive := ring.PID(); !overrun || alive || len(events) < 400 || !folder.Loaded() {
		t.Fatalf("%d events, overrun %v, alive %v", len(events), overrun, alive)
	}
	for i, e := range events {
		if want := (Gap{Nanos(1001 - len(events) + i), 5}); e != want {
			t.Fatalf("event %d is %v, want %v", i, e, want)
		}
	}
	if open, _ := ring.Open(); open != (Open{Since: 11, Kind: Fetch, Thread: 22, Loader: 3, Step: -4}) {
		t.Errorf("open span %+v", open)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("s 1 5 9 -1 1 0 0 0 0\n")
	f.Add(`{"loader": {"number": 1, "workers": 2}}`)
	f.Fuzz(func(t *testing.T, line string) {
		if span, ok := parse([]byte(line + "\n")).(Span); ok && span.End < span.Start {
			t.Fatalf("%+v ends before it starts", span)
		}
	})
}
