package recording

import (
	"maps"
	"os"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// attempt records one of 512 tasks for some windows, and leaves its file open.
func attempt(t *testing.T, dir string, task int, started float64, windows int) *Writer {
	h := Header{Host: "node", Started: started, Task: task, Tasks: 512}
	w, err := Create(dir, h)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = w.Close() })
	for i := range windows {
		at := started + float64(i*h.Grain())
		window := Window{Start: at, End: at + float64(h.Grain())}
		window.Rank(task).Batches = 1
		testkit.Must(t, w.Append(&window, &Facts{Cores: 7}))
	}
	return w
}

func TestARequeuedTaskRollsUpItsOwnEarlierPartsAlone(t *testing.T) {
	dir := t.TempDir()
	earlier, neighbour, live := attempt(t, dir, 3, epoch, 50), attempt(t, dir, 30, epoch, 50), attempt(t, dir, 3, epoch+1, 50)
	for w, age := range map[*Writer]time.Duration{earlier: time.Hour, neighbour: time.Hour, live: -time.Hour} {
		testkit.Must(t, os.Chtimes(w.Path(), time.Time{}, time.Now().Add(-age)))
	}
	attempt(t, dir, 3, epoch+86400, 60)
	for w, windows := range map[*Writer]int{earlier: 1, neighbour: 50, live: 50} {
		part, err := readFile(w.Path())
		if err != nil || len(part.Windows) != windows || part.Total().Ranks[part.Task].Batches != 50 || part.Facts.Cores != 7 || part.Header != w.header {
			t.Errorf("%s has %d windows, want %d: %+v, %v", w.Path(), len(part.Windows), windows, part.Facts, err)
		}
	}
}

func TestATaskHasEndedWhenItsLatestPartHas(t *testing.T) {
	dir := t.TempDir()
	for task := range 2 { // the window that ends it is also the one that is due a roll-up
		testkit.Must(t, attempt(t, dir, task, epoch, 59).Append(&Window{}, &Facts{Exit: new(0)}))
	}
	attempt(t, dir, 1, epoch+1000, 1)
	if got := Ended(dir, []int{0, 1, 2}); !maps.Equal(got, map[int]bool{0: true, 1: false}) {
		t.Error(got)
	}
}
