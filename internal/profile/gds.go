package profile

import (
	"slices"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/support"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// watchGDS records doctor's verdict on each mount that a job with a GPU uses, until stop closes.
func (t *tracker) watchGDS(stop <-chan struct{}) {
	host := sync.OnceValue(func() survey.Host {
		h, _ := survey.Read(survey.Live()) // it fails only on paths, and none is given
		return h
	})
	for {
		select {
		case <-stop:
			return
		case <-time.After(windowEvery / 2):
		}
		for _, m := range t.unjudgedMounts() {
			outlook := readOutlook(support.Judge(host(), survey.ReadMount(t.root, m.Mount)).Read)
			t.mu.Lock()
			m.gds = outlook
			t.mu.Unlock()
		}
	}
}

func (t *tracker) unjudgedMounts() (mounts []*mount) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.mounts {
		if len(t.facts.GPUs) > 0 && m.gds.Expect == "" {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

func readOutlook(o support.Outlook) recording.GDS {
	outlook := recording.GDS{Expect: string(o.Expect), Route: string(o.Route)}
	if obstacles := o.Obstacles(); o.Capable != gds.Yes && len(obstacles) > 0 {
		first := obstacles[max(slices.IndexFunc(obstacles, func(f gds.Finding) bool { return f.Severity == gds.Blocker }), 0)]
		outlook.Code, outlook.Obstacle = first.Code, first.Summary
	}
	return outlook
}
