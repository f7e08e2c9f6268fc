package recording

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
)

// fileName puts a launcher's task first, so that a listing groups a task's attempts, oldest first.
func (h Header) fileName() string {
	host, started := url.PathEscape(h.Host), Time(h.Started).UTC().Format("20060102T150405.000")
	if h.Tasks > 1 {
		return fmt.Sprintf("task%d-%s-%s-%d%s", h.Task, started, host, os.Getpid(), extension)
	}
	return fmt.Sprintf("%s-%s-%d%s", host, started, os.Getpid(), extension)
}

// attempts lists each task's files in dir, oldest first.
func attempts(dir string) map[int][]string {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed has none
	files := map[int][]string{}
	for _, e := range entries {
		var task, day int
		if _, err := fmt.Sscanf(e.Name(), "task%d-%dT", &task, &day); err == nil && IsPart(e.Name()) {
			files[task] = append(files[task], filepath.Join(dir, e.Name()))
		}
	}
	return files
}

// Ended reports whether a task's latest part in dir has its end, for each of the tasks that has a part.
func Ended(dir string, tasks []int) map[int]bool {
	files, ended := attempts(dir), map[int]bool{}
	for _, task := range tasks {
		if own := files[task]; len(own) > 0 {
			ended[task] = hasExit(own[len(own)-1])
		}
	}
	return ended
}

// hasExit reads only the end of a file, where the exit code comes with the last window.
func hasExit(path string) bool {
	const tail = 256 << 10
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	_, _ = f.Seek(-tail, io.SeekEnd) // a shorter file is read whole
	data, _ := io.ReadAll(f)
	at := bytes.LastIndex(data, []byte(`{"facts":`))
	var l line
	return at >= 0 && bytes.HasSuffix(data, []byte("\n")) &&
		json.NewDecoder(bytes.NewReader(data[at:])).Decode(&l) == nil && l.Facts != nil && l.Facts.Exit != nil
}

// rollUpEarlier ages what this task wrote before it was requeued, which no other process will.
func (w *Writer) rollUpEarlier(now float64) {
	own, err := os.Stat(w.path)
	if err != nil {
		return
	}
	for _, path := range attempts(filepath.Dir(w.path))[w.header.Task] {
		// One that grew while this part did belongs to another job. Both times are the file server's.
		if info, err := os.Stat(path); err == nil && !os.SameFile(info, own) && !w.created.Before(info.ModTime()) {
			if rollUp(path, now) == nil {
				_ = os.Chtimes(path, info.ModTime(), info.ModTime())
			}
		}
	}
}
