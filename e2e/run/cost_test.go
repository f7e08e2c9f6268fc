//go:build acceptance

package run_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// BenchmarkOwnCost watches 8 workers that are always fetching, which is the most that gpufeed ever samples.
// Each iteration is ten seconds.
func BenchmarkOwnCost(b *testing.B) {
	m := slowFiles(b, delay(slowfs.Open, 40*time.Millisecond))
	cmd := under(b, b.TempDir(), planted("--sample", "file", "--source", m.Dir+"/small", "--workers", "8", "--batches", "10000000")...)
	testkit.Must(b, cmd.Start())
	pid := cmd.Process.Pid
	cpu := func() float64 {
		f := strings.Fields(host.Live.Text(host.Proc(pid, "stat")))
		return (must(strconv.ParseFloat(f[13], 64)) + must(strconv.ParseFloat(f[14], 64))) / host.TicksPerSecond
	}
	megabytes := func(name string) float64 { return host.Live.Pairs(host.Proc(pid, "status"))[name] / 1e6 }
	time.Sleep(20 * time.Second)
	cpuBefore, memoryBefore := cpu(), megabytes("VmRSS")
	for b.Loop() {
		time.Sleep(10 * time.Second)
	}
	b.ReportMetric(100*(cpu()-cpuBefore)/b.Elapsed().Seconds(), "%core")
	b.ReportMetric(memoryBefore, "MB-first")
	b.ReportMetric(megabytes("VmRSS"), "MB-last")
	b.ReportMetric(megabytes("VmHWM"), "MB-peak")
}

// BenchmarkThreeWeeks reports on generated recordings: of one node, and of 512 ranks with one slow node.
func BenchmarkThreeWeeks(b *testing.B) {
	for _, shape := range []struct{ tasks, ranksEach, attempts int }{{1, 8, 1}, {64, 8, 1}, {64, 8, 21}, {512, 1, 1}, {512, 1, 21}} {
		b.Run(fmt.Sprintf("tasks=%d/ranks=%d/attempts=%d", shape.tasks, shape.tasks*shape.ranksEach, shape.attempts), func(b *testing.B) {
			dir := b.TempDir()
			size := copyTask(b, threeWeeks(b, shape.tasks, shape.ranksEach, shape.attempts), dir)
			for _, format := range []string{"text", "html"} {
				b.Run(format, func(b *testing.B) {
					var cmd *exec.Cmd
					for b.Loop() {
						cmd = testkit.Command(b, testkit.Binary(), "report", dir, "--format", format)
						if out := testkit.Finish(b, cmd).Want(b, 0).Stdout; shape.tasks > 1 && !strings.Contains(out, slowHost+" (ranks") {
							b.Fatalf("%.1000s", out)
						}
					}
					b.ReportMetric(size/1e6, "MB-on-disk")
					b.ReportMetric(float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)/1e3, "MB-peak")
				})
			}
		})
	}
}

// threeWeeks records task 0 through the real writer. To save time its windows start wide, and narrow
// towards each attempt's end, which rolls up to the same size. It stops just short of a roll-up: the worst case.
func threeWeeks(b *testing.B, tasks, ranks, attempts int) recording.Recording {
	dir, random, length := b.TempDir(), rand.New(rand.NewPCG(1, 1)), 21*86400/float64(attempts)
	facts := recording.Facts{ProbeLoaded: true, Loaders: map[string]recording.Loader{"data": {Torch: true, Workers: 8}}}
	for attempt := range attempts {
		h := recording.Header{Host: "node", Started: 1.7e9 + float64(attempt)*(length+600), Tasks: tasks}
		w, grain, at := must(recording.Create(dir, h)), float64(h.Grain()), 0.0
		for n, every := 1, 600/h.Grain(); at < length || n%every != 0; n++ {
			width := max(grain, min(at, length-at)*grain/400)
			testkit.Must(b, w.Append(busyWindow(random, h.Started+at, width, ranks), &facts))
			at += width
		}
		testkit.Must(b, w.Close())
	}
	return must(recording.Open(dir))
}

const slowHost = "node17"

// copyTask writes task 0's parts as every task's, and returns their size. Each attempt deals the hosts anew.
func copyTask(b *testing.B, task0 recording.Recording, dir string) (size float64) {
	for attempt, part := range task0.Parts {
		for task := range part.Tasks {
			own, ranks := part, len(part.Windows[0].Ranks)
			own.Task, own.Host, own.Windows = task, fmt.Sprint("node", (task*ranks/8+attempt)%64), slices.Clone(part.Windows)
			for i := range own.Windows {
				w := &own.Windows[i]
				w.Ranks = nil
				for rank, r := range part.Windows[i].Ranks {
					into := w.Rank(task*ranks + rank)
					into.Batches = r.Batches
					into.Lost.AddScaled(r.Lost, map[bool]float64{true: 1, false: 0.1}[own.Host == slowHost])
				}
			}
			var file bytes.Buffer
			testkit.Must(b, recording.Encode(&file, own))
			testkit.Must(b, os.WriteFile(fmt.Sprintf("%s/%d-%d.gpufeed.jsonl", dir, task, attempt), file.Bytes(), 0o644))
			size += float64(file.Len())
		}
	}
	return size
}

// busyWindow has every cause on every rank, and full lists of stalls and steps.
func busyWindow(random *rand.Rand, at, width float64, ranks int) *recording.Window {
	w := &recording.Window{Start: at, End: at + width, First: at, Last: at + width}
	for rank := range ranks {
		w.Rank(rank).Batches = int64(50 * width)
		for _, cause := range recording.Causes() {
			w.Rank(rank).Lost.Add(recording.Blame{Cause: cause, Where: "/data"}, random.Float64()*width/100)
		}
		w.Rank(rank).Lost.Add(recording.Blame{Cause: recording.StorageRead, Where: "/data"}, width/4)
		for _, metric := range []recording.Metric{
			recording.GPUUtil, recording.GPUMemCopyUtil, recording.GPUSMActive, recording.GPUTensorActive, recording.GPUPCIeIn,
			recording.GPUPCIeOut, recording.GPUPowerCapped, recording.GPUThermalCapped, recording.PortReceived, recording.PortErrors,
		} {
			w.Metrics.Add(metric, strconv.Itoa(rank), random.Float64(), width)
		}
	}
	for metric := range 20 { // the host's, the job's and a mount's
		w.Metrics.Add(recording.MountReadTime, strconv.Itoa(metric), random.Float64(), width)
	}
	w.Lost = w.Rank(0).Lost
	*w.Loader("data") = recording.Loading{Batches: int64(400 * width), Fetches: int64(400 * width), Lost: w.Lost, Work: w.Lost}
	for i := range 50 {
		stall := random.ExpFloat64() / 100
		w.Stall.Record(time.Duration(stall * 1e9))
		w.StepTime.Record(time.Duration((0.02 + stall) * 1e9))
		w.Steps = append(w.Steps, recording.Step{Number: int64(at)*50 + int64(i), Lost: stall})
		w.Stalls = append(w.Stalls, recording.Stall{At: at, Seconds: stall, Lost: stall, Cause: recording.StorageRead, Where: "/data"})
	}
	if int(at)%1800 < int(width) {
		w.Saves, w.SaveCount = []recording.Stall{{At: at, Seconds: 20, Lost: 20, Cause: recording.Checkpoint, Method: "torch.save", Path: "/data/model.pt"}}, 1
	}
	w.Trim()
	return w
}
