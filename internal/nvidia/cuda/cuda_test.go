package cuda_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda/cudatest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestAbsentDriver(t *testing.T) {
	if _, err := cuda.Load(filepath.Join(t.TempDir(), "libcuda.so.1")); !errors.Is(err, cuda.ErrUnavailable) {
		t.Fatalf("got %v, want ErrUnavailable", err)
	}
}

func TestCopiesAndChecksum(t *testing.T) {
	runtime.LockOSThread()
	driver, err := cuda.Load(cudatest.Build(t).CUDA)
	testkit.Must(t, err)
	if _, err := driver.Open(2); err == nil || !strings.Contains(err.Error(), "sees 2") {
		t.Errorf("opening a third GPU of two: %v", err)
	}
	gpu, err := driver.Open(1)
	testkit.Must(t, err)
	if gpu.Name != "Stand-in GPU 1" {
		t.Errorf("name = %q", gpu.Name)
	}
	if _, err := gpu.Alloc(8); err == nil || !strings.Contains(err.Error(), "CUDA_ERROR_INVALID_CONTEXT") {
		t.Errorf("allocating before Bind: %v", err)
	}
	testkit.Must(t, gpu.Bind())

	const size = 1 << 16
	memory, err := gpu.Alloc(size)
	testkit.Must(t, err)
	pinned, err := gpu.AllocPinned(size)
	testkit.Must(t, err)
	_, _ = rand.NewChaCha8([32]byte{}).Read(pinned)
	stream, err := gpu.NewStream()
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(stream.Upload(memory, pinned), stream.Sync()))

	back := make([]byte, size)
	testkit.Must(t, gpu.Download(back, memory))
	if !bytes.Equal(back, pinned) {
		t.Error("the bytes changed on their way through the GPU")
	}
	sum, err := gpu.Checksum(memory, size)
	if err != nil || sum != cuda.Checksum(pinned) {
		t.Errorf("checksum on the GPU = %x, %v; on the host %x", sum, err, cuda.Checksum(pinned))
	}
	if sum == cuda.Checksum(append(back[size/2:], back[:size/2]...)) {
		t.Error("the checksum misses swapped halves")
	}
	testkit.Must(t, errors.Join(stream.Close(), gpu.FreePinned(pinned), gpu.Free(memory), gpu.Close()))
}
