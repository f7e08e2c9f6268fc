package cluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/bench/merge"
	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// BenchmarkBurstSpread has 64 processes write tiny checkpoints, and reports how far apart their first writes were.
func BenchmarkBurstSpread(b *testing.B) {
	scenario := file(b, "for: 20s\nroles: [{role: checkpoint, workers: 1, block: 4KiB, size: 4KiB, depth: 1, every: 1s}]")
	var worst, sum, n float64
	for b.Loop() {
		for _, burst := range launch(b, 64, 1, all(gpufeed("bench", scenario, "--dir", b.TempDir()))).result(0, 0).Phases[0].Roles[0].Bursts {
			worst, sum, n = max(worst, burst.Spread), sum+burst.Spread, n+1
		}
	}
	b.ReportMetric(1e3*sum/n, "mean-ms")
	b.ReportMetric(1e3*worst, "worst-ms")
}

const simulated = 1024

func simulatedRank(ctx context.Context, dir string, rank int) (*cluster.Group, error) {
	return cluster.Meet(ctx, cluster.Config{Place: cluster.Place{Rank: rank, Size: simulated, OneHost: true}, Dir: dir, Patience: testkit.Patience})
}

// BenchmarkMerge is rank 0 of 1,024, each its own node. A child process plays the rest over real
// connections, and each sends every phase of one real, full-length run of mixed.
func BenchmarkMerge(b *testing.B) {
	saved, dir := filepath.Join(b.TempDir(), "mixed.json"), b.TempDir()
	testkit.Gpufeed(b, "bench", "--dir", dir, "--size", "256MiB", "-o", saved).Want(b, 0)
	r, err := result.Load(saved)
	testkit.Must(b, err)
	for b.Loop() {
		b.StopTimer()
		others := testkit.Command(b, os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkOtherRanks$", "-test.benchtime=1x")
		others.Env, others.Stderr = append(others.Env, "GPUFEED_BIN="+testkit.Binary(), "SIMULATE_IN="+dir, "SIMULATE_LIKE="+saved), os.Stderr
		testkit.Must(b, others.Start())
		began := time.Now()
		g, err := simulatedRank(b.Context(), dir, 0)
		testkit.Must(b, err)
		b.ReportMetric(time.Since(began).Seconds(), "meeting-s")
		b.StartTimer()
		for _, p := range r.Phases {
			merged, err := merge.Pool(g, p.Name, []string{"dataset", "checkpoint", "metadata", "kv-cache"}, strconv.Itoa, p)
			if testkit.Must(b, err); merged.Roles[0].Ops != simulated*p.Roles[0].Ops || merged.Roles[0].Latency != p.Roles[0].Latency {
				b.Fatalf("merged %+v from %+v", merged.Roles[0].Latency, p.Roles[0].Latency)
			}
		}
		testkit.Must(b, others.Wait())
		g.Close()
	}
	b.ReportMetric(host.Live.Pairs("proc/self/status")["VmHWM"]/1e6, "peak-MB")
}

// BenchmarkOtherRanks is the child of BenchmarkMerge, and does nothing alone.
func BenchmarkOtherRanks(b *testing.B) {
	dir := os.Getenv("SIMULATE_IN")
	if dir == "" {
		return
	}
	r, err := result.Load(os.Getenv("SIMULATE_LIKE"))
	testkit.Must(b, err)
	var ranks errgroup.Group
	parts := make([]json.RawMessage, len(r.Phases))
	for i, p := range r.Phases {
		parts[i], err = json.Marshal(p)
		testkit.Must(b, err)
	}
	for rank := 1; rank < simulated; rank++ {
		ranks.Go(func() error {
			g, err := simulatedRank(b.Context(), dir, rank)
			for i := 0; err == nil && i < len(parts); i++ {
				if _, err = cluster.Max(b.Context(), g, "seconds", r.Phases[i].Seconds); err == nil {
					err = cluster.Gather(g, parts[i], nil)
				}
			}
			return err
		})
	}
	testkit.Must(b, ranks.Wait())
}

// BenchmarkSoakMemory follows both ranks of a 20-minute soak, whose short rounds are as many as a
// day has of the usual ones. It reports their memory and the disk in use in each quarter.
func BenchmarkSoakMemory(b *testing.B) {
	const quarter = 5 * time.Minute
	dir, saved := b.TempDir(), filepath.Join(b.TempDir(), "soak.json")
	scenario := file(b, `
for: 1205s
soak: {round: 800ms}
roles:
  - {role: dataset, hosts: 70%, size: 16MiB, rate: 200/s, verify: true}
  - {role: checkpoint, hosts: 30%, size: 2MiB, verify: true}
  - {role: metadata, files: 64, rate: 50/s}
  - {role: kv-cache, size: 4MiB, block: 256KiB, rate: 10/s, verify: true}`)
	for b.Loop() {
		j := launch(b, 2, 1, all(gpufeed("bench", scenario, "--dir", dir, "-o", saved)))
		for q := 1; q <= 4; q++ {
			var memory [2]float64
			var disk float64
			for end := time.Now().Add(quarter); time.Now().Before(end); time.Sleep(5 * time.Second) {
				for i, r := range j.ranks {
					memory[i] = max(memory[i], host.Live.Pairs(host.Proc(r.Process.Pid, "status"))["VmRSS"])
				}
				disk = max(disk, diskUse(dir))
			}
			b.ReportMetric(memory[0]/1e6, fmt.Sprint("rank0-MB-q", q))
			b.ReportMetric(memory[1]/1e6, fmt.Sprint("rank1-MB-q", q))
			b.ReportMetric(disk/1e6, fmt.Sprint("disk-MB-q", q))
		}
		b.ReportMetric(float64(j.result(0, 0).Soak.Rounds), "rounds")
	}
}

func diskUse(dir string) (bytes float64) {
	_ = filepath.Walk(dir, func(_ string, info os.FileInfo, err error) error {
		if err == nil { // files come and go
			bytes += 512 * float64(info.Sys().(*syscall.Stat_t).Blocks)
		}
		return nil
	})
	return bytes
}
