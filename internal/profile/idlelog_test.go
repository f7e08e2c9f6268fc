package profile

import (
	"math"
	"testing"

	"github.com/gpufeed/gpufeed/internal/nvidia/nvml"
	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// The GPU idles through 3 s of start-up. Then the job waits 100 ms in every half second, for 10 s.
func TestWithoutEventsAWaitLosesWhatTheCountersShowIdle(t *testing.T) {
	for name, c := range map[string]struct {
		util            []float64 // in turns
		sm              float64
		shared, byTorch bool
		readFor         int // milliseconds
		lost            float64
	}{
		"hidden":                   {util: []float64{1}, sm: 0.9, lost: 0},
		"partly hidden":            {util: []float64{0.9}, sm: 0.8, lost: 1},
		"idle for other reasons":   {util: []float64{0.3}, sm: 0.25, lost: 2},
		"seen in one reading of 4": {util: []float64{0.2, 1, 1, 1}, sm: 0.7, lost: 1.7}, // warm-up passes none on
		"a kernel that spins":      {util: []float64{1}, sm: 0.1, lost: 2},
		"another job's work":       {util: []float64{1}, sm: 0.9, shared: true, lost: 2},
		"PyTorch's GPU":            {util: []float64{1}, sm: 0.9, byTorch: true, lost: 2},
		"a driver that hangs":      {util: []float64{1}, sm: 0.9, readFor: 8000, lost: 1},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPlay(t)
			ring, _ := p.join(probe.News{Rank: new(0)}, probe.News{Loader: &probe.Loader{Number: 1, Name: "data"}}, p.fetch(2999, 3000, 0))
			if c.byTorch {
				p.gpus["GPU-1"] = true
			}
			gpus := []gpu{{Device: nvml.Device{Name: "H100"}, used: true, ours: map[int]bool{10: true, 11: !c.shared}}}
			for at := 500; at <= 16000; at += 500 {
				var metrics recording.Metrics
				util, sm := 0.0, 0.0
				if n := (at - 3500) / 500; at > 3000 && at <= 13000 {
					util, sm = c.util[n%len(c.util)], c.sm
					ring.events = append(ring.events, p.fetch(at-300, at-200, 0))
				}
				metrics.Add(recording.GPUUtil, "0", util, 0.5)
				metrics.Add(recording.GPUSMActive, "0", sm, 0.5)
				if at > 3000 { // the span is read and blamed before its reading comes
					p.advance(p.ms(at - 150))
					p.advance(p.ms(at - 50))
				}
				if c.readFor == 0 || at <= c.readFor {
					p.addReadings(gpus, metrics, p.ms(at))
				}
			}
			w, facts := p.cut(p.ms(16000))
			if math.Abs(w.Lost.Total()-c.lost) > 1e-6 || math.Abs(w.HostWait-2) > 1e-6 || facts.SharedGPU != c.shared {
				t.Errorf("lost %.3f s of %.3f s waited, shared %v", w.Lost.Total(), w.HostWait, facts.SharedGPU)
			}
		})
	}
}

func TestAProcessThatIsExitingDoesNotMakeAGPUShared(t *testing.T) {
	var g gpu
	g.survey([]int{10, 11}, func(int) bool { return true })
	if g.survey([]int{11}, func(int) bool { return false }); !g.used || g.shared() {
		t.Errorf("as the job ends: %+v", g)
	}
	if g.survey([]int{11, 99}, func(int) bool { return false }); !g.shared() {
		t.Errorf("with a stranger: %+v", g)
	}
}
