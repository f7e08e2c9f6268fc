package nvml

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/gpufeed/gpufeed/internal/nvidia/dl"
)

var errOldDriver = errors.New("the driver is too old")

// MinInterval is the shortest span to measure: over less, GPM returns zeros and no error.
const MinInterval = 200 * time.Millisecond

type gpmCalls struct {
	alloc   func(sample *uintptr) int32
	free    func(sample uintptr) int32
	sample  func(device, sample uintptr) int32
	metrics func(request *gpmRequest) int32
}

func bindGPM(so *dl.Library) (c gpmCalls) {
	err := so.BindAll(map[string]any{"nvmlGpmSampleAlloc": &c.alloc, "nvmlGpmSampleFree": &c.free, "nvmlGpmSampleGet": &c.sample, "nvmlGpmMetricsGet": &c.metrics})
	if err != nil {
		return gpmCalls{}
	}
	return c
}

// gpmRequest is nvmlGpmMetricsGet_t. Its array grows with each release of the
// header (210 entries in CUDA 13.0), so ours has room to spare.
type gpmRequest struct {
	version, count uint32
	older, newer   uintptr
	metrics        [1024]struct {
		id     uint32
		status int32
		value  float64
		_      [3]uintptr
	}
}

// Activity is what a GPU did between two samples.
type Activity struct {
	// SM and Tensor are the shares of the multiprocessors and tensor cores that were active.
	SM, Tensor float64
	// ToGPU and FromGPU are bytes a second over PCIe.
	ToGPU, FromGPU float64
}

// Monitor reads GPU Performance Monitoring counters, which Hopper and later GPUs have.
type Monitor struct {
	device  Device
	request *gpmRequest
}

// Monitor takes the first sample.
func (d Device) Monitor() (*Monitor, error) {
	gpm := d.lib.gpm
	if gpm.alloc == nil {
		return nil, fmt.Errorf("NVML: %w", errOldDriver)
	}
	m := &Monitor{device: d, request: &gpmRequest{version: 1}}
	err := errors.Join(d.lib.check(gpm.alloc(&m.request.older)), d.lib.check(gpm.alloc(&m.request.newer)))
	if err == nil {
		err = d.lib.check(gpm.sample(d.handle, m.request.newer))
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Next returns the activity since the previous sample, which must be MinInterval ago or more.
func (m *Monitor) Next() (Activity, error) {
	const sm, tensor, pcieTx, pcieRx = 2, 5, 20, 21
	lib, r := m.device.lib, m.request
	if err := lib.check(lib.gpm.sample(m.device.handle, r.older)); err != nil {
		return Activity{}, err
	}
	r.older, r.newer = r.newer, r.older
	ids := []uint32{sm, tensor, pcieRx, pcieTx}
	r.count = uint32(len(ids))
	for i, id := range ids {
		r.metrics[i].id = id
	}
	if err := lib.check(lib.gpm.metrics(r)); err != nil {
		return Activity{}, err
	}
	for _, metric := range r.metrics[:r.count] {
		if metric.status != 0 || math.IsNaN(metric.value) || math.IsInf(metric.value, 0) {
			return Activity{}, fmt.Errorf("NVML: GPM metric %d has no value", metric.id)
		}
	}
	v := &r.metrics
	return Activity{SM: v[0].value / 100, Tensor: v[1].value / 100, ToGPU: v[2].value * (1 << 20), FromGPU: v[3].value * (1 << 20)}, nil
}

// Close frees the samples.
func (m *Monitor) Close() {
	for _, sample := range []uintptr{m.request.older, m.request.newer} {
		if sample != 0 {
			m.device.lib.gpm.free(sample)
		}
	}
}
