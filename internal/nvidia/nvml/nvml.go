// Package nvml is a thin binding to NVIDIA's management library. A sick GPU can
// hang any call, so callers that must stay responsive use it from a goroutine of its own.
package nvml

import (
	"fmt"
	"strings"

	"github.com/gpufeed/gpufeed/internal/nvidia/dl"
)

// Library is an initialised NVML.
type Library struct {
	errorString func(code int32) string
	init        func() int32
	shutdown    func() int32
	driver      func(buf *byte, size uint32) int32
	count       func(n *uint32) int32
	handle      func(index uint32, device *uintptr) int32
	name, uuid  func(device uintptr, buf *byte, size uint32) int32
	pci         func(device uintptr, info *pciInfo) int32
	bar1        func(device uintptr, memory *[3]uint64) int32
	utilization func(device uintptr, rates *[2]uint32) int32
	throttle    func(device uintptr, reasons *uint64) int32
	processes   func(device uintptr, n *uint32, infos *processInfo) int32
	gpm         gpmCalls
}

// pciInfo is nvmlPciInfo_t.
type pciInfo struct {
	_     [16]byte
	_     [5]uint32
	busID [32]byte
}

// processInfo is nvmlProcessInfo_t.
type processInfo struct {
	pid uint32
	_   uint64
	_   [2]uint32
}

// Open loads NVML from the loader's path, or from the given files.
func Open(paths ...string) (*Library, error) {
	if len(paths) == 0 {
		paths = []string{"libnvidia-ml.so.1"}
	}
	so, err := dl.Open(paths...)
	if err != nil {
		return nil, fmt.Errorf("no NVIDIA driver library: %w", err)
	}
	l := &Library{}
	err = so.BindAll(map[string]any{
		"nvmlErrorString": &l.errorString, "nvmlInit_v2": &l.init, "nvmlShutdown": &l.shutdown,
		"nvmlSystemGetDriverVersion": &l.driver, "nvmlDeviceGetCount_v2": &l.count, "nvmlDeviceGetHandleByIndex_v2": &l.handle,
		"nvmlDeviceGetName": &l.name, "nvmlDeviceGetUUID": &l.uuid, "nvmlDeviceGetPciInfo_v3": &l.pci,
		"nvmlDeviceGetBAR1MemoryInfo": &l.bar1, "nvmlDeviceGetUtilizationRates": &l.utilization,
		"nvmlDeviceGetCurrentClocksThrottleReasons": &l.throttle,
	})
	if err != nil {
		return nil, err
	}
	// Older drivers lack these, which leaves them nil.
	_ = so.Bind(&l.processes, "nvmlDeviceGetComputeRunningProcesses_v3")
	l.gpm = bindGPM(so)
	if err := l.check(l.init()); err != nil {
		return nil, err
	}
	return l, nil
}

// Close releases the driver.
func (l *Library) Close() error { return l.check(l.shutdown()) }

func (l *Library) check(code int32) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("NVML: %s", l.errorString(code))
}

// DriverVersion is like "580.65.06".
func (l *Library) DriverVersion() (string, error) {
	var buf [80]byte
	err := l.check(l.driver(&buf[0], uint32(len(buf))))
	return dl.String(buf[:]), err
}

// Device is one GPU.
type Device struct {
	Index      int
	Name, UUID string
	// BusID is spelled as in sysfs: "0000:3b:00.0".
	BusID string

	lib    *Library
	handle uintptr
}

// Devices lists the GPUs that this process may open.
func (l *Library) Devices() ([]Device, error) {
	var n uint32
	if err := l.check(l.count(&n)); err != nil {
		return nil, err
	}
	var devices []Device
	for i := range n {
		d := Device{Index: int(i), lib: l}
		if l.handle(i, &d.handle) != 0 { // another job's, under a device cgroup
			continue
		}
		var name, uuid [96]byte
		var pci pciInfo
		l.name(d.handle, &name[0], uint32(len(name)))
		l.uuid(d.handle, &uuid[0], uint32(len(uuid)))
		l.pci(d.handle, &pci)
		d.Name, d.UUID, d.BusID = dl.String(name[:]), dl.String(uuid[:]), strings.ToLower(dl.String(pci.busID[:]))
		if len(d.BusID) == len("00000000:3b:00.0") {
			d.BusID = strings.TrimPrefix(d.BusID, "0000")
		}
		devices = append(devices, d)
	}
	return devices, nil
}

// BAR1 returns the size in bytes of the window through which other PCIe devices reach GPU memory.
func (d Device) BAR1() (uint64, error) {
	var memory [3]uint64
	err := d.lib.check(d.lib.bar1(d.handle, &memory))
	return memory[0], err
}

// Utilization returns GPU_UTIL and MEM_COPY_UTIL: the shares of time in which any
// kernel or copy ran, and in which device memory was accessed. Neither measures useful work.
func (d Device) Utilization() (gpu, memory float64, err error) {
	var rates [2]uint32
	err = d.lib.check(d.lib.utilization(d.handle, &rates))
	return float64(rates[0]) / 100, float64(rates[1]) / 100, err
}

// Throttle says why the clocks are held down.
type Throttle struct {
	Power, Thermal bool
}

// Throttle reads the reasons that cost a busy GPU speed.
func (d Device) Throttle() (Throttle, error) {
	const powerCap, slowdown, softThermal, hardThermal, powerBrake = 0x4, 0x8, 0x20, 0x40, 0x80
	var reasons uint64
	err := d.lib.check(d.lib.throttle(d.handle, &reasons))
	thermal := reasons&(softThermal|hardThermal) != 0
	return Throttle{Power: reasons&(powerCap|powerBrake) != 0 || reasons&slowdown != 0 && !thermal, Thermal: thermal}, err
}

// PIDs lists the processes with a compute context, as the host's PID namespace numbers them.
func (d Device) PIDs() ([]int, error) {
	if d.lib.processes == nil {
		return nil, fmt.Errorf("NVML: %w", errOldDriver)
	}
	infos := make([]processInfo, 512)
	n := uint32(len(infos))
	if err := d.lib.check(d.lib.processes(d.handle, &n, &infos[0])); err != nil {
		return nil, err
	}
	pids := make([]int, n)
	for i := range pids {
		pids[i] = int(infos[i].pid)
	}
	return pids, nil
}
