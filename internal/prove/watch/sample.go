package watch

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/host"
)

// family is a process tree, found by reading /proc. It never touches the files that they have open.
type family struct {
	members map[int]*member
	known   map[int]bool // every process seen so far, in the family or not
}

type member struct {
	pid, parent int
	name        string
	gone        bool
	moved       map[gds.Direction]uint64 // by system calls, at the last sample
	open        map[string]openFile      // by descriptor and path
	// Of its use of cuFile:
	library string
	started bool
	ownLog  string
	logFile *os.File
}

type openFile struct {
	path   string
	mount  int
	offset uint64
	access uint64
}

func newFamily() *family { return &family{members: map[int]*member{}} }

func (f *family) add(pid, parent int) *member {
	m := &member{pid: pid, parent: parent, name: host.Live.Text(host.Proc(pid, "comm")), moved: map[gds.Direction]uint64{}}
	f.members[pid] = m
	return m
}

// state returns a process's parent, and whether it is still running.
func state(pid int) (parent int, running bool) {
	stat := host.Live.Text(host.Proc(pid, "stat"))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) < 2 {
		return 0, false
	}
	parent, _ = strconv.Atoi(fields[1])
	return parent, fields[0] != "Z" && fields[0] != "X"
}

// Running reports whether a process exists and has not ended.
func Running(pid int) bool {
	_, running := state(pid)
	return running
}

// refresh finds the new members and returns them.
func (f *family) refresh() []*member {
	parents, present := map[int]int{}, map[int]bool{}
	for _, name := range host.Live.Names("proc") {
		if pid, err := strconv.Atoi(name); err == nil {
			if present[pid] = true; !f.known[pid] && (f.members[pid] == nil || f.members[pid].gone) {
				parents[pid], _ = state(pid)
			}
		}
	}
	var joined []*member
	for more := true; more; {
		more = false
		for pid, parent := range parents {
			if m := f.members[parent]; m != nil && !m.gone && pid != os.Getpid() {
				joined, more = append(joined, f.add(pid, parent)), true
				delete(parents, pid)
			}
		}
	}
	for pid, m := range f.members {
		m.gone = m.gone || !present[pid]
	}
	f.known = present
	return joined
}

func (f *family) living() []*member {
	var living []*member
	for _, m := range f.members {
		if !m.gone {
			living = append(living, m)
		}
	}
	return living
}

func readMoved(file string) map[gds.Direction]uint64 {
	io := host.Live.Pairs(file)
	return map[gds.Direction]uint64{gds.Read: uint64(io["rchar"]), gds.Write: uint64(io["wchar"])}
}

// scanFiles lists the data files that the process has open, and notes a cuFile log of its own.
func (m *member) scanFiles(l *ledger, ourLogs string) map[string]openFile {
	open := map[string]openFile{}
	for _, fd := range host.Live.Names(host.Proc(m.pid, "fd")) {
		link := "/" + host.Proc(m.pid, "fd/"+fd)
		path, _ := os.Readlink(link)
		switch path = strings.TrimSuffix(path, " (deleted)"); {
		case !strings.HasPrefix(path, "/") || ourLogs != "" && host.Within(path, ourLogs):
		case m.ownLog == "" && isLog(path), path == m.ownLog:
			if m.ownLog, m.started = path, true; m.logFile == nil {
				m.logFile, _ = os.OpenFile(link, os.O_RDONLY|unix.O_NONBLOCK, 0) // now, since the process may end first
			}
		case fd != "1" && fd != "2" && l.isData(path):
			file := openFile{path: path}
			info := host.Live.Text(host.Proc(m.pid, "fdinfo/"+fd))
			_, err := fmt.Sscanf(info, "pos: %d\nflags: %o\nmnt_id: %d", &file.offset, &file.access, &file.mount)
			if err == nil && file.access&(unix.O_DIRECTORY|unix.O_PATH) == 0 {
				open[fd+path] = file
			}
		}
	}
	return open
}

func (o openFile) allows(direction gds.Direction) bool {
	return o.access&unix.O_ACCMODE != map[gds.Direction]uint64{gds.Read: unix.O_WRONLY, gds.Write: unix.O_RDONLY}[direction]
}

// sample credits what the process read and wrote since the last sample to the data files that it
// had open then or has now.
func (m *member) sample(l *ledger, open map[string]openFile) {
	moved := readMoved(host.Proc(m.pid, "io"))
	for _, direction := range gds.Directions() {
		if moved[direction] <= m.moved[direction] {
			continue
		}
		growth := moved[direction] - m.moved[direction]
		var files []openFile
		for key, file := range open {
			if before := m.open[key].offset; file.allows(direction) {
				file.offset -= min(before, file.offset)
				files = append(files, file)
			}
		}
		for key, file := range m.open {
			if _, still := open[key]; !still && file.allows(direction) {
				file.offset = 0
				files = append(files, file)
			}
		}
		// A file that is open both ways is taken to be written only when its offset moves.
		files = slices.DeleteFunc(files, func(f openFile) bool { return direction == gds.Write && f.allows(gds.Read) && f.offset == 0 })
		for _, file := range files {
			c := Count{
				CountKey: CountKey{PID: m.pid, Place: PlaceOf(l.mount(file.mount, m.pid)), Direction: direction, Source: WhileOpen},
				Process:  m.name, Bytes: max(growth/uint64(len(files)), 1), Files: []string{file.path},
			}
			l.add(c, 0)
			if c.Source, c.Bytes = Offset, min(file.offset, growth); c.Bytes > 0 { // a seek moves no data
				l.add(c, 0)
			}
		}
	}
	m.moved, m.open = moved, open
}

// scanMaps finds the process's libcufile and, if l is not nil, the data files that it has mapped.
func (m *member) scanMaps(l *ledger) {
	program, _ := os.Readlink("/" + host.Proc(m.pid, "exe"))
	sizes, code := map[string]*Count{}, map[string]bool{program: true}
	inodes := map[string]uint64{}
	var udev, mount bool
	for line := range strings.Lines(host.Live.Text(host.Proc(m.pid, "maps"))) {
		at := strings.IndexByte(line, '/')
		if at < 0 {
			continue
		}
		path := strings.TrimSuffix(strings.TrimSpace(line[at:]), " (deleted)")
		udev, mount = udev || strings.Contains(path, "/libudev."), mount || strings.Contains(path, "/libmount.")
		if strings.Contains(path, "/libcufile.so") || strings.Contains(path, "/libcufile-") {
			m.library = path
		}
		if l == nil || !l.isData(path) {
			continue
		}
		var start, end, offset, inode uint64
		var major, minor uint32
		var access string
		if _, err := fmt.Sscanf(line, "%x-%x %s %x %x:%x %d", &start, &end, &access, &offset, &major, &minor, &inode); err != nil {
			continue
		}
		if code[path] = code[path] || strings.Contains(access, "x"); sizes[path] == nil {
			place := l.placeOfDevice(fmt.Sprintf("%d:%d", major, minor))
			sizes[path] = &Count{CountKey: CountKey{PID: m.pid, Place: place, Direction: gds.Read, Source: Mapped}, Process: m.name, Files: []string{path}}
		}
		sizes[path].Bytes, inodes[path] = sizes[path].Bytes+end-start, inode
	}
	for path, c := range sizes {
		if !code[path] {
			l.add(*c, inodes[path])
		}
	}
	// PyTorch always maps libcufile. Only starting it loads these two as well.
	m.started = m.started || m.library != "" && udev && mount
}

// childTotals is all that our ended children read by system call and sent to storage: the kernel
// adds theirs to a parent's sum, but to none of its threads'.
func childTotals() map[gds.Direction]uint64 {
	totals := map[gds.Direction]uint64{}
	whole := host.Live.Pairs(host.Proc(0, "io"))
	for _, thread := range host.Live.Names(host.Proc(0, "task")) {
		for name, value := range host.Live.Pairs(host.Proc(0, "task"), thread, "io") {
			whole[name] -= value
		}
	}
	totals[gds.Read], totals[gds.Write] = uint64(max(whole["rchar"], 0)), uint64(max(whole["write_bytes"], 0))
	return totals
}
