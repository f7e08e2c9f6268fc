package watch

import (
	"bufio"
	"encoding/binary"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/gds/output"
)

const (
	maxExcerpt = 256 << 10
	turnBytes  = 1 << 20 // read from one log before new ones are looked for again
)

// follower reads the logs that libcufile writes into a folder, one for each process.
//
// At 32 MB libcufile closes its log and opens the same name again with O_TRUNC. So the follower
// takes each log as it appears: it opens the file and removes its name. The library goes on writing
// to it, and its truncation then makes a new file and harms nothing. The job only ever writes to
// regular files, so it cannot block on gpufeed.
type follower struct {
	dir     string
	parser  output.Parser
	excerpt strings.Builder
	bytes   uint64
	logs    map[string][]*segment // by name, oldest first

	events int             // an inotify descriptor, or -1
	closed map[string]bool // names whose writer closed them before they were taken
	lost   bool
}

type segment struct {
	file    *os.File
	reader  *bufio.Reader
	partial string // a line whose end is not written yet
}

func newFollower(dir string) *follower {
	f := &follower{dir: dir, logs: map[string][]*segment{}, closed: map[string]bool{}}
	f.events, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	_, _ = unix.InotifyAddWatch(f.events, dir, unix.IN_CREATE|unix.IN_MODIFY|unix.IN_CLOSE_WRITE|unix.IN_EXCL_UNLINK)
	return f
}

// take claims the new logs. It first tells started of each process that has not logged before.
func (f *follower) take(started func(pid int)) {
	entries, _ := os.ReadDir(f.dir)
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(f.dir, entry.Name())
		if !isLog(path) {
			continue
		}
		file, err := os.Open(path)
		if err != nil {
			continue
		}
		_, again := f.logs[name]
		f.logs[name] = append(f.logs[name], &segment{file: file, reader: bufio.NewReaderSize(file, 64<<10)})
		if pid := pidOfLog(name); !again && pid > 0 {
			started(pid)
		}
		_ = os.Remove(path) // the folder is ours
	}
	f.noteLosses()
}

// pidOfLog reads a name like cufile_9453_2026-12-25.11:51:35.log.
func pidOfLog(name string) int {
	digits, _, _ := strings.Cut(strings.TrimPrefix(name, "cufile_"), "_")
	pid, _ := strconv.Atoi(digits)
	return pid
}

// noteLosses looks for a log that was closed and written again under its name, which can happen
// only if gpufeed was held up for as long as a whole log took to fill.
func (f *follower) noteLosses() {
	var buffer [4096]byte
	for {
		n, err := unix.Read(f.events, buffer[:])
		if err != nil || n <= 0 {
			return
		}
		for rest := buffer[:n]; len(rest) >= unix.SizeofInotifyEvent; {
			mask, end := binary.NativeEndian.Uint32(rest[4:]), unix.SizeofInotifyEvent+int(binary.NativeEndian.Uint32(rest[12:]))
			name := unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])
			f.lost = f.lost || mask&unix.IN_MODIFY != 0 && f.closed[name]
			f.closed[name] = mask&unix.IN_CLOSE_WRITE != 0
			rest = rest[end:]
		}
	}
}

// read gives each log one turn, and reports whether any has more waiting.
func (f *follower) read() (more bool) {
	for name, segments := range f.logs {
		switch {
		case len(segments) == 0:
		case f.readSegment(segments[0]):
			more = true
		case len(segments) > 1: // the library has moved on, so this one is whole
			f.closeSegment(segments[0])
			f.logs[name], more = segments[1:], true
		}
	}
	return more
}

func (f *follower) readSegment(s *segment) (more bool) {
	for read := 0; read < turnBytes; {
		line, err := s.reader.ReadString('\n')
		if err != nil {
			s.partial += line
			return false
		}
		f.line(s.partial + line)
		s.partial, read = "", read+len(line)
	}
	return true
}

func (f *follower) line(line string) {
	f.bytes += uint64(len(line))
	if f.parser.Line(line) && f.excerpt.Len() < maxExcerpt && !strings.Contains(line, "dc key") && !strings.Contains(line, "_KEY") {
		f.excerpt.WriteString(line)
	}
}

func (f *follower) closeSegment(s *segment) { _ = s.file.Close() } // a last line with no end was cut by a kill

// catchUp reads what has been written so far. It is bounded, since a writer may never pause.
func (f *follower) catchUp(turns int) {
	for ; turns > 0 && f.read(); turns-- {
	}
}

// release lets go of the logs of processes that have ended, which frees their space.
func (f *follower) release(ended func(pid int) bool) {
	for name, segments := range f.logs {
		if len(segments) == 1 && ended(pidOfLog(name)) && !f.readSegment(segments[0]) {
			f.closeSegment(segments[0])
			f.logs[name] = nil
		}
	}
}

func (f *follower) finish() {
	var waiting int64
	for _, segments := range f.logs {
		for _, s := range segments {
			if info, err := s.file.Stat(); err == nil {
				waiting += info.Size() + 2*turnBytes
			}
		}
	}
	f.catchUp(int(waiting / turnBytes))
	for _, segments := range f.logs {
		for _, s := range segments {
			f.closeSegment(s)
		}
	}
	_ = unix.Close(f.events)
}
