package cufile

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"unsafe"

	"github.com/gpufeed/gpufeed/internal/nvidia/cuda"
	"github.com/gpufeed/gpufeed/internal/nvidia/cuda/cudatest"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// The numbers are what a C compiler gives for NVIDIA's cufile.h.
func TestLayoutMatchesTheHeader(t *testing.T) {
	var stats level3
	got := [...]uintptr{
		unsafe.Sizeof(description{}), unsafe.Offsetof(description{}.fd),
		unsafe.Offsetof(stats.gpus), unsafe.Sizeof(stats.gpus[0]),
		unsafe.Offsetof(stats.gpus[0].read) + unsafe.Offsetof(stats.gpus[0].read.posix), unsafe.Offsetof(stats.gpus[0].readErrors),
		unsafe.Offsetof(stats.gpus[0].write) + unsafe.Offsetof(stats.gpus[0].write.nvfs), unsafe.Offsetof(stats.gpus[0].writeErrors),
	}
	if want := [...]uintptr{24, 8, 1032, 248, 72, 112, 168, 200}; got != want {
		t.Errorf("layout = %v, want %v", got, want)
	}
}

func TestTransfersAreCountedByPath(t *testing.T) {
	runtime.LockOSThread()
	libraries := cudatest.Build(t)
	driver, err := cuda.Load(libraries.CUDA)
	testkit.Must(t, err)
	gpu, err := driver.Open(0)
	testkit.Must(t, err)
	testkit.Must(t, gpu.Bind())
	library, err := Load(libraries.CuFile)
	testkit.Must(t, err)
	testkit.Must(t, library.Open())
	if v := library.Version(); v != "1.15" {
		t.Errorf("version = %q", v)
	}

	data := bytes.Repeat([]byte("feed"), 1024)
	memory, err := gpu.Alloc(len(data))
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(gpu.Upload(memory, data), library.RegisterBuffer(memory, len(data))))
	f, err := os.Create(filepath.Join(t.TempDir(), "data"))
	testkit.Must(t, err)
	file, err := library.Register(int(f.Fd()))
	testkit.Must(t, err)

	if n, err := file.WriteAt(memory, len(data), 4096); n != len(data) || err != nil {
		t.Fatalf("wrote %d, %v", n, err)
	}
	before, err := library.Stats()
	testkit.Must(t, err)
	if want := (Stats{Write: Counters{Requests: 1, POSIX: 1, Bytes: 4096}}); before != want {
		t.Errorf("after a write: %+v", before)
	}
	t.Setenv("STANDIN_CUFILE_PATH", "nvfs")
	testkit.Must(t, gpu.Upload(memory, make([]byte, len(data))))
	if n, err := file.ReadAt(memory, len(data), 4096); n != len(data) || err != nil {
		t.Fatalf("read %d, %v", n, err)
	}
	if sum, err := gpu.Checksum(memory, len(data)); err != nil || sum != cuda.Checksum(data) {
		t.Errorf("the GPU holds other bytes than were written (%v)", err)
	}
	after, err := library.Stats()
	testkit.Must(t, err)
	if want := (Stats{Read: Counters{Requests: 1, NVFS: 1, Bytes: 4096}}); after.Since(before) != want {
		t.Errorf("a read added %+v", after.Since(before))
	}

	var failure *Error
	if _, err := file.ReadAt(1, 1, 0); !errors.As(err, &failure) || failure.Code != 5012 {
		t.Errorf("reading into a host pointer: %v", err)
	}
	if _, err := file.ReadAt(memory, 1, -1); !errors.Is(err, syscall.EINVAL) {
		t.Errorf("reading before the start of the file: %v, want EINVAL", err)
	}
	t.Setenv("STANDIN_CUFILE_FAIL", "register")
	if _, err := library.Register(int(f.Fd())); !errors.As(err, &failure) || failure.Code != 5027 {
		t.Errorf("a refused file: %v", err)
	}
	file.Deregister()
	testkit.Must(t, errors.Join(f.Close(), library.DeregisterBuffer(memory), library.Close()))
}

func TestOldOrAbsentLibrary(t *testing.T) {
	libraries := cudatest.Build(t, "-DNO_STATS")
	library, err := Load(libraries.CuFile)
	testkit.Must(t, err)
	testkit.Must(t, library.Open())
	if _, err := library.Stats(); !errors.Is(err, ErrNoStats) {
		t.Errorf("statistics of an old library: %v", err)
	}
	for _, path := range []string{libraries.CUDA, filepath.Join(libraries.Dir, "absent.so")} {
		if _, err := Load(path); !errors.Is(err, ErrUnavailable) {
			t.Errorf("loading %s: %v", path, err)
		}
	}
}
