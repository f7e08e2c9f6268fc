package commit_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/checkpoint/checkpointtest"
	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
	"github.com/gpufeed/gpufeed/internal/store/storetest"
)

// A scenario is a job's saves. The crash test cuts the power at each of its file-system
// operations in turn, and holds what a disk might then contain against what was promised.
type scenario func(step int) []commit.Save

const steps = 3

func newSave(step, rank int, name string) commit.Save {
	writer := fmt.Sprint("rank", rank)
	return commit.Save{
		Version: commit.Version, Writer: writer, ID: fmt.Sprintf("%s-%d", writer, step),
		Time: int64(step), Path: "/run/" + name, Rank: rank,
	}
}

func shards(step int, name string, ranks int) []commit.Save {
	var saves []commit.Save
	for rank := range ranks {
		s := newSave(step, rank, name)
		items, _ := json.Marshal([]format.Item{{Key: "w", DType: "int8", Shape: []int64{int64(ranks)}, Origin: []int64{int64(rank)}, Extent: []int64{1}}})
		s.Keep, s.Shard = 1, &commit.Shard{Attempt: fmt.Sprint("gf-", step), Ranks: ranks, Items: items}
		saves = append(saves, s)
	}
	return saves
}

var scenarios = map[string]scenario{
	"one path": func(step int) []commit.Save { return []commit.Save{newSave(step, 0, "last.pt")} },
	"keep one": func(step int) []commit.Save {
		s := newSave(step, 0, fmt.Sprintf("step-%d.pt", step))
		s.Keep = 1
		return []commit.Save{s}
	},
	"burst buffer": func(step int) []commit.Save {
		s := newSave(step, 0, "last.pt")
		s.Buffer = "/nvme"
		return []commit.Save{s}
	},
	"shards, keep one": func(step int) []commit.Save { return shards(step, fmt.Sprint("step-", step), 2) },
	"shards, one path": func(step int) []commit.Save { return shards(step, "last", 2) },
	"shards, buffered": func(step int) []commit.Save {
		saves := shards(step, "last", 2)
		saves[0].Buffer, saves[1].Buffer = "/nvme", "/nvme"
		return saves
	},
	"folder": func(step int) []commit.Save {
		hidden := store.TempName(fmt.Sprint(step))
		folder := newSave(step, 1, fmt.Sprint("checkpoint-", step))
		folder.Folder = &commit.Folder{From: "/run/" + hidden, Files: []string{"model.pt"}}
		return []commit.Save{newSave(step, 0, hidden+"/model.pt"), folder}
	},
}

// promises are the newest steps that were reported committed, and durable in the buffer.
type promises struct{ committed, durable int }

func bufferOn(st store.Dir) commit.Buffer { return commit.Buffer{Store: st, Dir: "/nvme/job"} }

func (sc scenario) play(t *testing.T, st store.Dir) (p promises, err error) {
	ctx := t.Context()
	for step := 1; step <= steps; step++ {
		saves := sc(step)
		images := make([]*io.SectionReader, len(saves))
		for i := range saves {
			images[i] = checkpointtest.Sealed(t, &saves[i], fmt.Sprint(step)).Reader()
			if saves[i].Buffer != "" {
				err = errors.Join(err, bufferOn(st).Land(ctx, saves[i], images[i]))
			}
			if folder := saves[i].Folder; folder != nil {
				err = errors.Join(err, writeUnsynced(st.FS, folder.From, "state.json", fmt.Sprint(step)))
			}
		}
		if err != nil {
			return p, err
		}
		if saves[0].Buffer != "" {
			p.durable = step
		}
		for i, s := range saves {
			outcome, err := commit.Deliver(ctx, st, s, images[i], store.Options{})
			if err != nil {
				return p, err
			}
			if i == len(saves)-1 && outcome.State == commit.Committed {
				p.committed = step
			}
		}
		for _, s := range saves {
			if s.Buffer != "" {
				err = errors.Join(err, bufferOn(st).Release(ctx, s.ID))
			}
		}
	}
	return p, err
}

// writeUnsynced writes a small file as a framework does.
func writeUnsynced(disk store.FS, dir, name, content string) error {
	if err := disk.Mkdir(dir, 0); err != nil {
		return err
	}
	f, err := disk.Create(path.Join(dir, name), 0, 0)
	if err == nil {
		_, err = f.WriteAt([]byte(content), 0)
	}
	return err
}

// newestWhole checks that everything which claims to be a checkpoint is whole, and returns the newest step.
func newestWhole(ctx context.Context, st store.Dir) (newest int, err error) {
	entries, err := st.List(ctx, "/run")
	if err != nil {
		return 0, err
	}
	for _, entry := range entries {
		location, files := "/run/"+entry.Name, []string{""}
		if store.IsTemp(entry.Name) {
			continue
		}
		marker, markerErr := st.Open(ctx, location+"/"+commit.ShardMarker)
		switch {
		case markerErr == nil:
			stamp, err := format.ReadStamp(store.Reader(marker))
			if err != nil {
				return 0, fmt.Errorf("the marker of %s: %w", location, err)
			}
			files = []string{commit.ShardFile(stamp.ID, 0), commit.ShardFile(stamp.ID, 1)}
		case strings.HasPrefix(entry.Name, "checkpoint-"):
			if state, _ := store.ReadFile(ctx, st, location+"/state.json", 9); len(state) == 0 {
				return 0, fmt.Errorf("%s lacks its small file", location)
			}
			files = []string{"model.pt"}
		case entry.Dir:
			continue // shards with no marker are no checkpoint
		}
		for _, name := range files {
			o, err := st.Open(ctx, path.Join(location, name))
			if err != nil {
				return 0, err
			}
			if _, err := checkpointtest.Content(store.Reader(o)); err != nil {
				return 0, fmt.Errorf("%s is not whole: %w", path.Join(location, name), err)
			}
		}
	}
	found, err := commit.List(ctx, st, "/run", func(string) bool { return true })
	if len(found) > 0 {
		newest = int(found[0].Stamp.Time)
	}
	return newest, err
}

// drainBuffer delivers newest first, the order that is hardest on the rule against going back.
func drainBuffer(ctx context.Context, st store.Dir) error {
	saves, err := bufferOn(st).Saves(ctx)
	slices.SortStableFunc(saves, func(a, b commit.Save) int { return int(b.Time - a.Time) })
	for _, s := range saves {
		image, err := bufferOn(st).Image(ctx, s)
		if err != nil {
			return err
		}
		if _, err := commit.Deliver(ctx, st, s, store.Reader(image), store.Options{}); err != nil {
			return err
		}
	}
	return err
}

func (p promises) kept(ctx context.Context, st store.Dir) error {
	before, err := newestWhole(ctx, st)
	if err != nil {
		return err
	}
	if before < p.committed {
		return fmt.Errorf("step %d was committed, but the newest is %d", p.committed, before)
	}
	if err := drainBuffer(ctx, st); err != nil {
		return fmt.Errorf("recovery: %w", err)
	}
	after, err := newestWhole(ctx, st)
	if err == nil && after < max(before, p.durable) {
		err = fmt.Errorf("step %d was durable and %d on disk, but recovery left %d", p.durable, before, after)
	}
	return err
}

// firstBrokenPromise crashes the scenario everywhere.
func (sc scenario) firstBrokenPromise(t *testing.T, sabotage func(*storetest.CrashFS)) error {
	rng := rand.New(rand.NewPCG(1, 2))
	survival := [][2]float64{{0, 0}, {1, 0}, {0, 1}, {1, 1}}
	for range 12 {
		survival = append(survival, [2]float64{0.5, 0.5})
	}
	for operations := 0; ; operations++ {
		disk := storetest.NewCrashFS("/run", "/nvme")
		sabotage(disk)
		stopped := disk.StopAfter(operations)
		p, err := sc.play(t, store.Dir{FS: disk})
		if !stopped() && (err != nil || p.committed != steps) {
			t.Fatalf("with no crash: %+v, %v", p, err)
		}
		for _, share := range survival {
			if err := p.kept(t.Context(), store.Dir{FS: disk.Reboot(rng, share[0], share[1])}); err != nil {
				return fmt.Errorf("power cut after %d operations: %w", operations, err)
			}
		}
		if !stopped() {
			t.Logf("%d crash points", operations+1)
			return nil
		}
	}
}

func TestAPowerCutAnywhereBreaksNoPromise(t *testing.T) {
	for name, sc := range scenarios {
		t.Run(name, func(t *testing.T) {
			if err := sc.firstBrokenPromise(t, func(*storetest.CrashFS) {}); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestTheCrashTestFailsWhenAnFsyncIsRemoved(t *testing.T) {
	for name, sc := range scenarios {
		for removed, sabotage := range map[string]func(*storetest.CrashFS){
			"file":      func(disk *storetest.CrashFS) { disk.IgnoreFileSync = true },
			"directory": func(disk *storetest.CrashFS) { disk.IgnoreDirSync = true },
		} {
			if err := sc.firstBrokenPromise(t, sabotage); err == nil {
				t.Errorf("%s: passed with no %s fsync", name, removed)
			} else {
				t.Logf("%s, no %s fsync: %v", name, removed, err)
			}
		}
	}
}

// A killed drainer loses no written data, and the next one repeats the delivery.
func TestADeliveryCanBeRepeatedFromAnyPoint(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for name, sc := range scenarios {
		for operations, stopped := 0, func() bool { return true }; stopped(); operations++ {
			disk := storetest.NewCrashFS("/run")
			st, saves := store.Dir{FS: disk}, sc(1)
			if folder := saves[len(saves)-1].Folder; folder != nil {
				_ = writeUnsynced(disk, folder.From, "state.json", "1")
			}
			stopped = disk.StopAfter(operations)
			for _, s := range saves {
				image := checkpointtest.Sealed(t, &s, "1")
				_, err := commit.Deliver(t.Context(), st, s, image.Reader(), store.Options{})
				if errors.Is(err, storetest.ErrPowerCut) {
					disk.Before = nil
					_, err = commit.Deliver(t.Context(), st, s, image.Reader(), store.Options{})
				}
				if err != nil {
					t.Fatalf("%s, killed after %d operations: %v", name, operations, err)
				}
			}
			if err := (promises{committed: 1}).kept(t.Context(), store.Dir{FS: disk.Reboot(rng, 0, 0)}); err != nil {
				t.Fatalf("%s, killed after %d operations: %v", name, operations, err)
			}
		}
	}
}
