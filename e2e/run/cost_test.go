//go:build acceptance

package run_test

import (
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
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

// BenchmarkThreeWeeks reports on 8 ranks' recording. It is generated a minute at a time,
// and its last ten minutes a second at a time, which rolls up to the same size.
func BenchmarkThreeWeeks(b *testing.B) {
	const start, length = 1.7e9, 21 * 86400
	dir, random := b.TempDir(), rand.New(rand.NewPCG(1, 1))
	w := must(recording.Create(dir, recording.Header{Host: "node", Started: start}))
	facts := recording.Facts{ProbeLoaded: true, Loaders: map[string]recording.Loader{"data": {Torch: true, Workers: 8}}}
	for at, width := 0.0, 60.0; at < length; at += width {
		if at >= length-600 {
			width = 1
		}
		testkit.Must(b, w.Append(busyWindow(random, start+at, width), &facts))
	}
	for _, format := range []string{"text", "html"} {
		b.Run(format, func(b *testing.B) {
			for b.Loop() {
				testkit.Gpufeed(b, "report", dir, "--format", format).Want(b, 0)
			}
			b.ReportMetric(float64(must(os.Stat(w.Path())).Size())/1e6, "MB")
		})
	}
}

// busyWindow has every cause on every rank, and full lists of stalls and steps.
func busyWindow(random *rand.Rand, at, width float64) *recording.Window {
	w := &recording.Window{Start: at, End: at + width, First: at, Last: at + width}
	for rank := range 8 {
		w.Rank(rank).Batches = int64(50 * width)
		for _, cause := range recording.Causes() {
			w.Rank(rank).Lost.Add(recording.Blame{Cause: cause, Where: "/data"}, random.Float64()*width/30)
		}
		for _, metric := range []recording.Metric{
			recording.GPUUtil, recording.GPUMemCopyUtil, recording.GPUSMActive, recording.GPUTensorActive, recording.GPUPCIeIn,
			recording.GPUPCIeOut, recording.GPUPowerCapped, recording.GPUThermalCapped, recording.PortReceived, recording.PortErrors,
		} {
			w.Metrics.Add(metric, strconv.Itoa(rank), random.Float64(), width)
		}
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
