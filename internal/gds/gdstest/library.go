package gdstest

import (
	"embed"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

//go:embed testdata/*.c
var sources embed.FS

// StandIn is a library with libcufile's USDT notes and log, and an application that loads the
// library named by STANDIN_LIBRARY.
//
// The library reads these variables:
//
//	STANDIN_READ, STANDIN_WRITE  the path that it reports: direct, bounce, rdma, compat, host, retry,
//	                             error, silent (no probe or message) or first-compat (then direct)
//	STANDIN_FAIL                 hang or crash at start-up, or udev to refuse every file
//	STANDIN_WAIT                 if set, it waits for gpufeed to take each log that it opens
//
// The application's arguments are steps:
//
//	cuFileRead|cuFileWrite|read|write|mmap FILE SIZE TIMES
//	start   start the library
//	batch   submit a batch
//	fork    go on in a child
//	pause   print a line and wait for one
type StandIn struct{ Library, App string }

// BuildStandIn compiles both into dir. With the flag -DNO_PROBES the library is like an arm64 build.
func BuildStandIn(t testing.TB, dir string, flags ...string) StandIn {
	t.Helper()
	source := t.TempDir()
	testkit.Must(t, os.CopyFS(source, sources))
	s := StandIn{
		Library: testkit.SharedLibrary(t, filepath.Join(source, "testdata/cufile.c"), dir, "libcufile.so.1.15.1", flags...),
		App:     filepath.Join(dir, "app"),
	}
	testkit.Finish(t, testkit.Command(t, "cc", "-o", s.App, filepath.Join(source, "testdata/app.c"), "-ldl")).Want(t, 0)
	return s
}
