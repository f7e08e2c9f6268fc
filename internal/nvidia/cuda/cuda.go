// Package cuda binds the few calls of the CUDA driver API that move bytes to
// and from a GPU. It needs the driver's libcuda and no toolkit.
package cuda

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/nvidia/dl"
)

// ErrUnavailable means that this host has no usable NVIDIA driver or GPU.
var ErrUnavailable = errors.New("no usable NVIDIA GPU")

// Error is a failed driver call.
type Error struct {
	Call string
	Code int32
	Name string // such as CUDA_ERROR_OUT_OF_MEMORY
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s (%d)", e.Call, e.Name, e.Code) }

// Driver is an initialised libcuda.
type Driver struct {
	init           func(flags uint32) int32
	errorName      func(code int32, name **byte) int32
	deviceCount    func(count *int32) int32
	deviceGet      func(device *int32, ordinal int32) int32
	deviceName     func(name *byte, size, device int32) int32
	contextRetain  func(context *uintptr, device int32) int32
	contextRelease func(device int32) int32
	contextSet     func(context uintptr) int32

	alloc    func(pointer *Pointer, size uintptr) int32
	free     func(pointer Pointer) int32
	pin      func(host **byte, size uintptr, flags uint32) int32
	unpin    func(host *byte) int32
	upload   func(to Pointer, from *byte, size, stream uintptr) int32
	download func(to *byte, from Pointer, size, stream uintptr) int32

	streamCreate  func(stream *uintptr, flags uint32) int32
	streamSync    func(stream uintptr) int32
	streamDestroy func(stream uintptr) int32

	moduleLoad   func(module *uintptr, image string) int32
	moduleUnload func(module uintptr) int32
	functionGet  func(function *uintptr, module uintptr, name string) int32
	launch       func(function uintptr, gridX, gridY, gridZ, blockX, blockY, blockZ, shared uint32,
		stream uintptr, arguments **uint64, extra uintptr) int32
}

// Load opens and initialises the driver: the library at path, or the system's
// when path is empty. An absent driver or GPU gives ErrUnavailable.
func Load(path string) (*Driver, error) {
	if path == "" {
		path = "libcuda.so.1"
	}
	library, err := dl.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	d := &Driver{}
	err = library.BindAll(map[string]any{
		"cuInit":                       &d.init,
		"cuGetErrorName":               &d.errorName,
		"cuDeviceGetCount":             &d.deviceCount,
		"cuDeviceGet":                  &d.deviceGet,
		"cuDeviceGetName":              &d.deviceName,
		"cuDevicePrimaryCtxRetain":     &d.contextRetain,
		"cuDevicePrimaryCtxRelease_v2": &d.contextRelease,
		"cuCtxSetCurrent":              &d.contextSet,
		"cuMemAlloc_v2":                &d.alloc,
		"cuMemFree_v2":                 &d.free,
		"cuMemHostAlloc":               &d.pin,
		"cuMemFreeHost":                &d.unpin,
		"cuMemcpyHtoDAsync_v2":         &d.upload,
		"cuMemcpyDtoHAsync_v2":         &d.download,
		"cuStreamCreate":               &d.streamCreate,
		"cuStreamSynchronize":          &d.streamSync,
		"cuStreamDestroy_v2":           &d.streamDestroy,
		"cuModuleLoadData":             &d.moduleLoad,
		"cuModuleUnload":               &d.moduleUnload,
		"cuModuleGetFunction":          &d.functionGet,
		"cuLaunchKernel":               &d.launch,
	})
	if err == nil {
		err = d.check("cuInit", d.init(0))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return d, nil
}

func (d *Driver) check(call string, code int32) error {
	if code == 0 {
		return nil
	}
	failure := &Error{Call: call, Code: code, Name: "unknown error"}
	var name *byte
	if d.errorName(code, &name) == 0 {
		failure.Name = unix.BytePtrToString(name)
	}
	return failure
}

// Count is the number of GPUs that this process can see.
func (d *Driver) Count() (int, error) {
	var count int32
	err := d.check("cuDeviceGetCount", d.deviceCount(&count))
	return int(count), err
}

// Context is the primary context of one GPU. Its methods, and those of what it
// creates, work only on a thread that has called Bind.
type Context struct {
	Name string // the GPU's model

	driver *Driver
	device int32
	handle uintptr
}

// Open retains the primary context of the GPU with this CUDA ordinal.
func (d *Driver) Open(ordinal int) (*Context, error) {
	count, err := d.Count()
	if err != nil {
		return nil, err
	}
	if ordinal < 0 || ordinal >= count {
		return nil, fmt.Errorf("there is no GPU %d: this process sees %d, numbered from 0", ordinal, count)
	}
	c := &Context{driver: d}
	if err := d.check("cuDeviceGet", d.deviceGet(&c.device, int32(ordinal))); err != nil {
		return nil, err
	}
	name := make([]byte, 256)
	if err := d.check("cuDeviceGetName", d.deviceName(&name[0], int32(len(name)), c.device)); err != nil {
		return nil, err
	}
	c.Name = dl.String(name)
	if err := d.check("cuDevicePrimaryCtxRetain", d.contextRetain(&c.handle, c.device)); err != nil {
		return nil, err
	}
	return c, nil
}

// Bind makes the context current on the calling thread. The goroutine must hold
// runtime.LockOSThread for as long as it uses the context.
func (c *Context) Bind() error {
	return c.driver.check("cuCtxSetCurrent", c.driver.contextSet(c.handle))
}

// Close releases the context. It needs no Bind.
func (c *Context) Close() error {
	return c.driver.check("cuDevicePrimaryCtxRelease", c.driver.contextRelease(c.device))
}
