package nvml

import (
	"slices"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/fakegpu"
)

func TestReadsAStandInDriver(t *testing.T) {
	path := fakegpu.NVML(t)
	for name, value := range map[string]string{"util": "99", "memory": "2", "sm": "50", "tensor": "25", "pcie_rx": "3", "pcie_tx": "1", "throttle": "72", "pid": "42"} {
		fakegpu.Set(t, path, name, value)
	}
	library, err := Open(path)
	testkit.Must(t, err)
	devices, err := library.Devices()
	testkit.Must(t, err)
	d := devices[0]
	util, memory, _ := d.Utilization()
	throttle, _ := d.Throttle()
	pids, _ := d.PIDs()
	if d.UUID != fakegpu.UUID || d.BusID != "0000:3b:00.0" || util != 0.99 || memory != 0.02 || throttle != (Throttle{Thermal: true}) || !slices.Equal(pids, []int{42}) {
		t.Errorf("%+v: utilisation %v and %v, %+v, processes %v", d, util, memory, throttle, pids)
	}
	monitor, err := d.Monitor()
	testkit.Must(t, err)
	defer monitor.Close()
	for range 3 { // the two samples swap places each time
		if got, err := monitor.Next(); err != nil || got != (Activity{SM: 0.5, Tensor: 0.25, ToGPU: 3 << 20, FromGPU: 1 << 20}) {
			t.Fatalf("%+v, %v", got, err)
		}
	}
}
