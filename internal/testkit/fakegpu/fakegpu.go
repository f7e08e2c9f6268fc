// Package fakegpu stands in for a GPU on machines without one. It exercises our side of
// each interface; only the tests tagged gpu show that a real driver agrees.
package fakegpu

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// UUID is the stand-in's only GPU.
const UUID = "GPU-00000000-0000-0000-0000-000000000001"

// NVML builds a stand-in libnvidia-ml.so.1 and returns its path; put its folder on LD_LIBRARY_PATH.
//
// It reads each value, at every call, from a file beside it, which Set writes: util, memory, sm and
// tensor in percent, pcie_rx and pcie_tx in MiB/s, throttle as NVML's bits, pid, and hang, which holds every call while it is 1.
func NVML(t testing.TB) string {
	dir := t.TempDir()
	source := testkit.Repo("internal", "testkit", "fakegpu", "testdata", "nvml.c")
	return testkit.SharedLibrary(t, source, dir, "libnvidia-ml.so.1", `-DSTATE="`+dir+`"`, `-DUUID="`+UUID+`"`)
}

// Set changes one value of the stand-in at library.
func Set(t testing.TB, library, name, value string) {
	path := filepath.Join(filepath.Dir(library), name)
	testkit.Must(t, os.WriteFile(path+".new", []byte(value), 0o644))
	testkit.Must(t, os.Rename(path+".new", path))
}
