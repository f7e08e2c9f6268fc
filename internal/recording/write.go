package recording

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"time"
)

const (
	formatName = "gpufeed-recording"
	// Version is the newest format that this build writes and reads.
	Version   = 1
	extension = ".gpufeed.jsonl"
)

// line is any line after the header.
type line struct {
	Window *Window `json:"window,omitempty"`
	Facts  *Facts  `json:"facts,omitempty"`
}

// Encode writes a whole part, as Read reads it.
func Encode(w io.Writer, part Part) error {
	part.Format, part.Version = formatName, Version
	encoder := json.NewEncoder(w)
	err := errors.Join(encoder.Encode(part.Header), encoder.Encode(line{Facts: &part.Facts}))
	for i := 0; err == nil && i < len(part.Windows); i++ {
		err = encoder.Encode(line{Window: &part.Windows[i]})
	}
	return err
}

// Save adds a whole part to the recording in dir.
func Save(dir string, part Part) error {
	w, err := Create(dir, part.Header)
	if err != nil {
		return err
	}
	for i := 0; err == nil && i < len(part.Windows); i++ {
		err = w.Append(&part.Windows[i], &part.Facts)
	}
	return errors.Join(err, w.Close())
}

// Writer appends to one part. Each line is one write, so a reader, or kill -9, cuts at most the last.
type Writer struct {
	path    string
	file    *os.File
	header  Header
	created time.Time
	facts   []byte
	appends int
	torn    bool
}

// Create starts a new part in dir, beside any that other nodes or earlier runs wrote.
func Create(dir string, h Header) (*Writer, error) {
	h.Format, h.Version = formatName, Version
	header, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	w := &Writer{path: filepath.Join(dir, h.fileName()), header: h}
	if w.file, err = os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o640); err != nil {
		return nil, err
	}
	if _, err = w.file.Write(append(header, '\n')); err != nil {
		_ = w.file.Close()
		_ = os.Remove(w.path)
		return nil, err
	}
	if info, err := w.file.Stat(); err == nil {
		w.created = info.ModTime()
	}
	return w, nil
}

// Path is the part's file.
func (w *Writer) Path() string { return w.path }

// Append writes a window, and the facts if they have changed. After an error it can be tried again.
func (w *Writer) Append(window *Window, facts *Facts) error {
	var out bytes.Buffer
	if w.torn {
		out.WriteByte('\n')
	}
	newFacts, err := json.Marshal(line{Facts: facts})
	if err != nil {
		return err
	}
	if newFacts = append(newFacts, '\n'); !bytes.Equal(newFacts, w.facts) {
		out.Write(newFacts)
	}
	if err := json.NewEncoder(&out).Encode(line{Window: window}); err != nil {
		return err
	}
	_, err = w.file.Write(out.Bytes())
	if w.torn = err != nil; w.torn {
		return err
	}
	w.facts = newFacts
	w.appends++
	if every := rollUpEvery / w.header.Grain(); w.appends%every == 0 && facts.Exit == nil {
		w.rollUp(window.End, w.appends/every)
	}
	return nil
}

// Close ends the part.
func (w *Writer) Close() error { return w.file.Close() }

// rollUp merges old windows for the nth time.
func (w *Writer) rollUp(now float64, n int) {
	_ = rollUp(w.path, now) // the file is whole either way, and the next try does this one's work too
	// Even a failed rewrite may have replaced the file.
	if file, err := os.OpenFile(w.path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
		_ = w.file.Close()
		w.file = file
	}
	if doubled := bits.OnesCount(uint(n)) == 1; doubled && w.header.Tasks > 1 {
		w.rollUpEarlier(now)
	}
}
