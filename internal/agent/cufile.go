package agent

import (
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
)

// cufileLogs is how far a job's cuFile logs have been read. At its default level libcufile
// logs fallbacks and nothing else, so a silent log does not show that I/O went direct.
type cufileLogs struct {
	fellBack bool
	read     map[family.ID]int64 // only the collector touches this
}

func (a *Agent) collectFallbacks() error {
	for j, f := range a.running() {
		read, fellBack := map[family.ID]int64{}, false
		for _, rank := range f.Ranks {
			for link, path := range openFiles(a.Root, rank.PID) {
				if name := filepath.Base(path); strings.HasPrefix(name, "cufile") && strings.HasSuffix(name, ".log") {
					var text string
					text, read[rank.ID] = readFrom(link, j.logs.read[rank.ID])
					fellBack = fellBack || announcesFallback(text, innerPID(a.Root, rank.PID))
					break
				}
			}
		}
		a.mu.Lock()
		j.logs = cufileLogs{fellBack: j.logs.fellBack || fellBack, read: read}
		a.mu.Unlock()
	}
	return nil
}

// readFrom returns some of a log's whole lines after an offset, and where they end.
func readFrom(link string, offset int64) (string, int64) {
	const most = 256 << 10
	if info, err := os.Stat(link); err != nil || !info.Mode().IsRegular() {
		return "", 0
	} else if info.Size() < offset { // libcufile truncates its log
		offset = 0
	} else if offset > 0 || info.Size() > 4*most { // keep up with a verbose one
		offset = max(offset, info.Size()-most)
	}
	f, err := os.OpenFile(link, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", offset
	}
	defer f.Close()
	data, _ := io.ReadAll(io.NewSectionReader(f, offset, 4*most))
	text := string(data)
	text = text[:strings.LastIndexByte(text, '\n')+1]
	return text, offset + int64(len(text))
}

// announcesFallback looks at one process's lines, since earlier jobs share the file.
func announcesFallback(log string, pid int) bool {
	for _, p := range output.Parse(log).Processes {
		for _, flow := range append(p.Announced(), p.Transfers()...) {
			if p.PID == pid && flow.Compat.Any() {
				return true
			}
		}
	}
	return false
}

// innerPID is a process's number in its own PID namespace.
func innerPID(root host.Root, pid int) int {
	for line := range strings.Lines(root.Text(host.Proc(pid, "status"))) {
		if f := strings.Fields(line); len(f) > 1 && f[0] == "NSpid:" {
			pid, _ = strconv.Atoi(f[len(f)-1])
		}
	}
	return pid
}
