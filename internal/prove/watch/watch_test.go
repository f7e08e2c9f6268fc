package watch

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const fallback = " 01-01-2027 00:00:00:7 [pid=7 tid=7] DEBUG  0:1 cufile_posix_read done fd: 4  result: 4096\n"

// writeLog does what libcufile does at 32 MB: it opens the name with O_TRUNC. It calls between
// with the log open and half a line written.
func writeLog(t *testing.T, dir string, between func()) {
	file, err := os.Create(filepath.Join(dir, "cufile_7_2027-01-01.00:00:00.log"))
	testkit.Must(t, err)
	for i, part := range []string{fallback[:len(fallback)-3], fallback[len(fallback)-3:]} {
		_, err = file.WriteString(part)
		if testkit.Must(t, err); i == 0 {
			between()
		}
	}
	testkit.Must(t, file.Close())
}

func TestALogThatIsTakenInTimeSurvivesTruncation(t *testing.T) {
	f := newFollower(t.TempDir())
	starts := 0
	for range 3 {
		writeLog(t, f.dir, func() {
			f.take(func(int) { starts++ })
			f.read()
		})
	}
	f.take(nil)
	f.finish()
	if got := f.parser.Finish().Processes[0].Files[0].Compat; got.Ops != 3 || got.Bytes != 3*4096 || f.lost || starts != 1 {
		t.Errorf("read %+v; lost %t; %d starts", got, f.lost, starts)
	}
}

func TestATruncationBeforeTheLogWasTakenIsNoticed(t *testing.T) {
	f := newFollower(t.TempDir())
	if f.events < 0 {
		t.Skip("this user has no inotify instance left")
	}
	writeLog(t, f.dir, func() {})
	writeLog(t, f.dir, func() {})
	f.take(func(int) {})
	if f.finish(); !f.lost {
		t.Error("the loss went unnoticed")
	}
}

func TestDataIsToldFromCode(t *testing.T) {
	l := &ledger{}
	for file, want := range map[string]bool{
		"/data/shard-0001.tar": true, "/ckpt/model.pth": true, "/usr/share/datasets/train.gz": true, "/library/a.npy": true,
		"/opt/env/lib/python3.12/site-packages/torch/a.json": false, "/home/me/train.py": false, "/opt/libnccl.so.2.27": false,
		"/dev/shm/torch_1_2": false, "/usr/local/cuda-13.0/version.json": false, "/memfd:torch": false, "/work/train.log": false,
	} {
		if l.isData(file) != want {
			t.Errorf("%s: data = %t", file, !want)
		}
	}
	if l.data = []string{"/dev/shm/set"}; !l.isData("/dev/shm/set/a.py") || l.isData("/data/a.tar") {
		t.Error("--data did not settle the matter")
	}
}
