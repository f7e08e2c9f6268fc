// Package checkpointtest makes checkpoint images and stages them as a trainer would.
package checkpointtest

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Image is a checkpoint file in memory.
type Image []byte

// ReadAt implements io.ReaderAt.
func (m Image) ReadAt(p []byte, offset int64) (int, error) {
	return bytes.NewReader(m).ReadAt(p, offset)
}

// WriteAt implements io.WriterAt.
func (m Image) WriteAt(p []byte, offset int64) (int, error) { return copy(m[offset:], p), nil }

// Reader presents the whole image.
func (m Image) Reader() *io.SectionReader { return io.NewSectionReader(m, 0, int64(len(m))) }

// Blank lays out an archive with these storages, leaving its checksums and stamp blank.
func Blank(storages ...[]byte) Image {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	add := func(name string, data []byte) {
		size := uint64(len(data))
		entry, _ := w.CreateRaw(&zip.FileHeader{Name: name, CompressedSize64: size, UncompressedSize64: size})
		_, _ = entry.Write(data)
	}
	for i, data := range storages {
		add(fmt.Sprint("archive/data/", i), data)
	}
	add("archive/data.pkl", []byte("\x80\x02N."))
	_ = w.SetComment(strings.Repeat(" ", format.StampSize))
	_ = w.Close()
	return out.Bytes()
}

// Sealed is the file that a save of one storage with this content becomes. It sets the save's size.
func Sealed(t testing.TB, s *commit.Save, content string) Image {
	t.Helper()
	image := Blank([]byte(content))
	s.Size = int64(len(image))
	testkit.Must(t, format.Seal(t.Context(), image, s.Size, s.Stamp()))
	return image
}

// Content returns a file's first storage, as read and checked by archive/zip.
func Content(file *io.SectionReader) (string, error) {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil {
		return "", err
	}
	entry, err := archive.Open("archive/data/0")
	if err != nil {
		return "", err
	}
	defer entry.Close()
	data, err := io.ReadAll(entry)
	return string(data), err
}

// FileContent is Content for a path, and fails the test if the file is not whole.
func FileContent(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	testkit.Must(t, err)
	content, err := Content(Image(data).Reader())
	testkit.Must(t, err)
	return content
}

// Trainer is a writer attached to a spool.
type Trainer struct {
	Spool spool.Spool
	t     testing.TB
	name  string
	mark  *os.File
	saves int
}

// Attach joins the spool in dir until Die is called or the test ends.
func Attach(t testing.TB, dir, name string) *Trainer {
	t.Helper()
	sp := spool.Spool{Dir: dir}
	testkit.Must(t, os.MkdirAll(dir, 0o700))
	mark, err := os.Create(sp.Path(name + ".new"))
	testkit.Must(t, err)
	testkit.Must(t, unix.Flock(int(mark.Fd()), unix.LOCK_EX))
	testkit.Must(t, os.Rename(mark.Name(), sp.Path(name+".writer")))
	trainer := &Trainer{Spool: sp, t: t, name: name, mark: mark}
	t.Cleanup(trainer.Die)
	return trainer
}

// Die leaves the spool as a killed process does.
func (w *Trainer) Die() { _ = w.mark.Close() }

// Stage puts a save in the spool, filling in what the Python package would, and returns its ID.
func (w *Trainer) Stage(s commit.Save, content string) string {
	w.t.Helper()
	w.saves++
	image := Blank([]byte(content))
	s.Version, s.Writer, s.ID = commit.Version, w.name, fmt.Sprintf("%s-%010d", w.name, w.saves)
	s.Time, s.Size, s.Mode, s.Slot = time.Now().UnixNano(), int64(len(image)), 0o600, fmt.Sprint(w.name, "-slot-", w.saves)
	record, err := json.Marshal(s)
	testkit.Must(w.t, err)
	testkit.Must(w.t, os.WriteFile(w.Spool.Path(s.Slot), image, 0o600))
	testkit.Must(w.t, os.WriteFile(w.Spool.Path(s.ID+".new"), record, 0o600))
	testkit.Must(w.t, os.Rename(w.Spool.Path(s.ID+".new"), w.Spool.Path(s.ID+".save")))
	w.Spool.Ring(spool.Look)
	return s.ID
}

// Await returns a save's status once it satisfies the condition.
func (w *Trainer) Await(id, what string, done func(spool.Status) bool) spool.Status {
	w.t.Helper()
	var entry spool.Entry
	testkit.Eventually(w.t, what, func() bool {
		entry, _ = w.Spool.Load(id)
		return done(entry.Status)
	})
	return entry.Status
}

// AwaitState is Await for one state.
func (w *Trainer) AwaitState(id string, state commit.State) spool.Status {
	w.t.Helper()
	return w.Await(id, "the save to be "+string(state), func(s spool.Status) bool { return s.State == state })
}
