// Package cudatest builds stand-ins for libcuda and libcufile, so that GPU code
// runs in tests without a GPU.
//
// They are strict where a real driver is unforgiving: a thread needs a current
// context, GPU pointers cannot be read by the host, and a background copy
// happens only when its stream is synchronised.
//
// The stand-in libcufile reads these variables on each call:
//
//	STANDIN_CUFILE_PATH   how its statistics count I/O: posix (the default), nvfs,
//	                      p2p, mixed (nvfs and posix in turn), or none (not at all)
//	STANDIN_CUFILE_FAIL   the call that fails: open, register, buffer or stats
package cudatest

import (
	"embed"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

//go:embed testdata
var sources embed.FS

// Libraries are the built stand-ins. Give Dir to a child as LD_LIBRARY_PATH, or
// the paths to cuda.Load and cufile.Load.
type Libraries struct {
	Dir, CUDA, CuFile string
}

// Build compiles both stand-ins. The flags go to the compiler: -DNO_STATS leaves
// out the statistics API, as in a libcufile older than 1.15.
func Build(t testing.TB, flags ...string) Libraries {
	t.Helper()
	dir := t.TempDir()
	testkit.Must(t, os.CopyFS(dir, sources))
	build := func(source, name string) string {
		return testkit.SharedLibrary(t, filepath.Join(dir, "testdata", source), dir, name, flags...)
	}
	return Libraries{Dir: dir, CUDA: build("cuda.c", "libcuda.so.1"), CuFile: build("cufile.c", "libcufile.so.0")}
}
