package profile

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/gpufeed/gpufeed/internal/nvidia/nvml"
	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// gpu is a device that the job may use.
type gpu struct {
	nvml.Device
	used    bool
	ours    map[int]bool // each process on it, with whether that is the job's
	monitor *nvml.Monitor
}

func (g *gpu) shared() bool { return slices.Contains(slices.Collect(maps.Values(g.ours)), false) }

func openGPUs() ([]gpu, error) {
	library, err := nvml.Open()
	if err != nil {
		return nil, err
	}
	devices, err := library.Devices()
	if err != nil {
		return nil, errors.Join(err, library.Close())
	}
	gpus := make([]gpu, len(devices))
	for i, d := range devices {
		gpus[i].Device = d
	}
	return gpus, nil
}

const noDriver = "No GPU counters: NVIDIA's driver did not answer on this host."

// GPUReading is what one GPU did lately, and for whom.
type GPUReading struct {
	Index             int
	Name, UUID, BusID string
	PIDs              []int
	// Metrics have the index as their subject.
	Metrics recording.Metrics
}

// Get returns one of the GPU's averages.
func (r GPUReading) Get(metric recording.Metric) (float64, bool) {
	return r.Metrics.Get(metric, strconv.Itoa(r.Index))
}

// GPUMeter returns a function that reads every GPU. Both can hang on a sick one.
func GPUMeter() (func() []GPUReading, error) {
	gpus, err := openGPUs()
	for i := range gpus {
		gpus[i].monitor, _ = gpus[i].Monitor() // before Hopper there is none
	}
	last := time.Now()
	return func() []GPUReading {
		time.Sleep(nvml.MinInterval - time.Since(last))
		seconds := time.Since(last).Round(time.Millisecond).Seconds()
		last = time.Now()
		readings := make([]GPUReading, len(gpus))
		for i, g := range gpus {
			readings[i] = GPUReading{Index: g.Index, Name: g.Name, UUID: g.UUID, BusID: g.BusID}
			readings[i].PIDs, _ = g.PIDs()
			g.read(&readings[i].Metrics, seconds)
		}
		return readings
	}, err
}

// watchGPUs adds the counters of the job's GPUs to each window, until stop closes.
func (t *tracker) watchGPUs(job int, stop <-chan struct{}) {
	gpus, err := openGPUs()
	if err != nil {
		t.gap(noDriver)
		return
	}
	for last := time.Now(); ; {
		select {
		case <-stop:
			return
		case <-time.After(windowEvery / 2):
		}
		seconds := time.Since(last).Round(time.Millisecond).Seconds()
		last = time.Now()
		var metrics recording.Metrics
		for i := range gpus {
			g := &gpus[i]
			known := g.used
			if g.used = t.uses(job, g); g.used && known {
				g.read(&metrics, seconds)
			} else if g.used && g.monitor == nil {
				if g.monitor, err = g.Monitor(); err != nil {
					t.gap(fmt.Sprintf("No SM activity or PCIe bytes, which need a Hopper or later GPU (%v).", err))
				}
			}
		}
		t.addReadings(gpus, metrics, probe.Now())
	}
}

func (t *tracker) addReadings(gpus []gpu, metrics recording.Metrics, now probe.Nanos) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.window.Metrics.Merge(metrics)
	var model string
	idle, shared := 0.0, false
	for _, g := range gpus {
		if g.used {
			model, idle, shared = g.Name, max(idle, idleShare(metrics, g.Index)), shared || g.shared()
		}
	}
	if model == "" || len(t.gpus) > 0 { // no GPU, or one that has CUDA events
		t.idle, t.facts.CountedGPU, t.facts.SharedGPU = nil, "", false
		return
	}
	if t.facts.CountedGPU = model; shared { // then nothing shows that a wait was hidden
		t.facts.SharedGPU, idle = true, 1
	}
	t.idle.add(now, idle)
}

// uses goes by what the probe said, or else by the GPU's list of processes. In a container
// that list has the host's numbers, so it can match by chance, and the probe overrules it.
func (t *tracker) uses(job int, g *gpu) bool {
	t.mu.Lock()
	named, anyNamed := t.gpus[g.UUID], len(t.gpus) > 0 && !t.gpus["GPU-"]
	t.mu.Unlock()
	if anyNamed {
		return named
	}
	pids, _ := g.PIDs()
	g.survey(pids, func(pid int) bool {
		for own := range t.root.Threads(job) {
			if own == pid {
				return true
			}
		}
		return false
	})
	return g.used
}

// survey judges each process once: one that is exiting leaves the job before it leaves the GPU.
func (g *gpu) survey(pids []int, inJob func(pid int) bool) {
	before := g.ours
	g.ours = map[int]bool{}
	for _, pid := range pids {
		ours, known := before[pid]
		g.ours[pid] = ours || !known && inJob(pid)
		g.used = g.used || g.ours[pid]
	}
}

func (g *gpu) read(metrics *recording.Metrics, seconds float64) {
	add := func(metric recording.Metric, value float64) {
		metrics.Add(metric, strconv.Itoa(g.Index), value, seconds)
	}
	if util, memory, err := g.Utilization(); err == nil {
		add(recording.GPUUtil, util)
		add(recording.GPUMemCopyUtil, memory)
	}
	if throttle, err := g.Throttle(); err == nil {
		ratio := map[bool]float64{true: 1}
		add(recording.GPUPowerCapped, ratio[throttle.Power])
		add(recording.GPUThermalCapped, ratio[throttle.Thermal])
	}
	if g.monitor == nil {
		return
	}
	if activity, err := g.monitor.Next(); err == nil {
		add(recording.GPUSMActive, activity.SM)
		add(recording.GPUTensorActive, activity.Tensor)
		add(recording.GPUPCIeIn, activity.ToGPU)
		add(recording.GPUPCIeOut, activity.FromGPU)
	}
}

// idleShare is the time in which a GPU did no useful work, or 1 if that is not known.
// GPU_UTIL counts a kernel that only spins, so it is believed only while the SMs agree with it.
func idleShare(m recording.Metrics, index int) float64 {
	const believable = 0.6
	gpu := GPUReading{Index: index, Metrics: m}
	busy, known := gpu.Get(recording.GPUUtil)
	if sm, ok := gpu.Get(recording.GPUSMActive); ok && (!known || sm < believable*busy) {
		busy = sm
	}
	return min(max(1-busy, 0), 1)
}

func (t *tracker) gap(message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.facts.Gap(message)
}
