package diagnose

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// attempt is one start on four hosts, each with a gpufeed for every rank. A slow rank waits
// 40 s of 100 for opens, and the rest 1 s. Hosts are dealt ranks starting from the given one.
func attempt(number, ranksEach, firstHost int, slow func(host string, rank int) bool) (parts []recording.Part) {
	for rank := range 4 * ranksEach {
		host := fmt.Sprint("node", (firstHost+rank/ranksEach)%4)
		part, at := stalled(recording.StorageMetadata, "/data"), float64(1000*number)
		w := &part.Windows[0]
		if !slow(host, rank) {
			little := recording.Shares{{Cause: recording.StorageMetadata, Where: "/data"}: 1}
			w.Lost, w.Ranks[0].Lost, w.Loaders["data"].Lost, w.Loaders["data"].Work = little, little, little, little
		}
		part.Host, part.Task, part.Tasks, part.Started = host, rank, 4*ranksEach, part.Started+at
		w.Start, w.End, w.First, w.Last = w.Start+at, w.End+at, w.First+at, w.Last+at
		w.Ranks = map[int]*recording.Rank{rank: w.Ranks[0]}
		parts = append(parts, part)
	}
	return parts
}

func TestTheStragglerIsNamedByWhatTheFaultFollows(t *testing.T) {
	onNode1 := func(host string, _ int) bool { return host == "node1" }
	onRank2 := func(_ string, rank int) bool { return rank == 2 }
	for want, parts := range map[string][]recording.Part{
		"rank 2 (node1).":                    attempt(0, 2, 0, onRank2),
		"node1 (ranks 2-3).":                 attempt(0, 2, 0, onNode1),
		"node1 (ranks 1, 3).":                append(attempt(0, 1, 0, onNode1), attempt(1, 1, 2, onNode1)...),
		"rank 2, wherever it ran.":           append(attempt(0, 1, 0, onRank2), attempt(1, 1, 1, onRank2)...),
		"rank 2 (node0), and also on node3.": attempt(0, 4, 0, func(_ string, rank int) bool { return rank == 2 || rank == 13 }),
	} {
		// The time for an open is the straggler's own, not an average with the healthy ranks'.
		says(t, of(parts...).Answer, "idle 40%", "(40 ms an open, 9 KB a file), mostly on "+want)
	}
	says(t, of(attempt(0, 2, 0, onNode1)...).Answer, "Next: run without node1")
}

func TestARankIsListedWhereItLostMost(t *testing.T) {
	onNode1 := func(host string, _ int) bool { return host == "node1" }
	if r := of(append(attempt(0, 1, 0, onNode1), attempt(1, 1, 2, onNode1)...)...); r.Ranks[1].Host != "node1" || r.Attempts != 2 {
		t.Errorf("%d attempts, ranks %+v", r.Attempts, r.Ranks)
	}
}

func TestNoStragglerWhereAllStallOrOneSaves(t *testing.T) {
	saving := attempt(0, 1, 0, func(string, int) bool { return false })
	w := &saving[0].Windows[0]
	w.Lost = recording.Shares{{Cause: recording.Checkpoint}: 40}
	w.Ranks[0].Lost = w.Lost
	for _, parts := range [][]recording.Part{saving, attempt(0, 2, 0, func(string, int) bool { return true })} {
		if r := of(parts...); r.Straggler != nil || strings.Contains(r.Answer, "mostly on") {
			t.Errorf("%s: %+v", r.Answer, r.Straggler)
		}
	}
}

func TestOnlyTheLastAttemptHasToEnd(t *testing.T) {
	never := func(string, int) bool { return false }
	killed, last := attempt(0, 1, 0, never), attempt(1, 1, 0, never)[:2]
	last[0].Facts.Exit = new(0)
	if of(append(killed, last...)...).Finished {
		t.Error("finished while a task runs")
	}
	if last[1].Facts.Exit = new(0); !of(append(killed, last...)...).Finished {
		t.Error("not finished, for want of hosts that it left")
	}
}

func TestTasksThatAreNotBoundApartShareTheCores(t *testing.T) {
	for want, affinities := range map[string][2]string{"each rank has 8": {"a", "a"}, "each rank has 16": {"a", "b"}} {
		parts := []recording.Part{stalled(recording.Preprocessing, ""), stalled(recording.Preprocessing, "")}
		parts[0].Facts.Affinity, parts[1].Facts.Affinity = affinities[0], affinities[1]
		parts[1].Windows[0].Ranks = map[int]*recording.Rank{1: parts[1].Windows[0].Ranks[0]}
		says(t, of(parts...).Causes[0].Evidence, want)
	}
}

// Two real tasks swapped hosts at a requeue. Like its neighbours, the recording must never be regenerated.
func TestAVersion1RecordingOfRequeuedTasks(t *testing.T) {
	rec, err := recording.Open("testdata/v1/other.requeued")
	testkit.Must(t, err)
	r := Diagnose(rec)
	if says(t, r.Answer, "mostly on node1 (ranks 0-1)"); r.Attempts != 2 || rec.Parts[0].Tasks != 2 {
		t.Errorf("%d attempts of %d tasks", r.Attempts, rec.Parts[0].Tasks)
	}
}
