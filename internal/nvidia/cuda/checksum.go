package cuda

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"runtime"
)

//go:embed checksum.ptx
var checksumPTX string

// Checksum adds up the whole 8-byte words of b, each weighted by its position,
// so that a changed or a moved word changes the sum.
func Checksum(b []byte) (sum uint64) {
	for i := range len(b) / 8 {
		sum += binary.LittleEndian.Uint64(b[8*i:]) * uint64(2*i+1)
	}
	return sum
}

// Checksum computes the package's Checksum of GPU memory with a kernel, which
// shows that the bytes are there for a kernel to use. p must be 8-byte aligned.
func (c *Context) Checksum(p Pointer, size int) (sum uint64, err error) {
	d := c.driver
	var module, kernel uintptr
	if err := d.check("cuModuleLoadData", d.moduleLoad(&module, checksumPTX)); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.check("cuModuleUnload", d.moduleUnload(module))) }()
	if err := d.check("cuModuleGetFunction", d.functionGet(&kernel, module, "checksum")); err != nil {
		return 0, err
	}
	result := make([]byte, 8)
	total, err := c.Alloc(len(result))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, c.Free(total)) }()
	if err := c.Upload(total, result); err != nil {
		return 0, err
	}

	values := &[3]uint64{uint64(p), uint64(size / 8), uint64(total)}
	var pinner runtime.Pinner
	pinner.Pin(values)
	defer pinner.Unpin()
	arguments := []*uint64{&values[0], &values[1], &values[2]}
	const blocks, threads = 64, 256
	if err := d.check("cuLaunchKernel", d.launch(kernel, blocks, 1, 1, threads, 1, 1, 0, 0, &arguments[0], 0)); err != nil {
		return 0, err
	}
	err = c.Download(result, total)
	return binary.LittleEndian.Uint64(result), err
}
