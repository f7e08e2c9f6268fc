// Package host reads /proc and /sys. Each reader returns what it could read:
// one missing file never hides the rest. Nothing here touches a mounted file
// system, so a hung mount cannot hang a caller.
package host

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// Root is the folder that holds proc and sys: Live, or a copy in tests.
type Root string

// Live is this machine.
const Live Root = "/"

// Path joins parts under the root.
func (r Root) Path(parts ...string) string {
	return filepath.Join(append([]string{string(r)}, parts...)...)
}

// Proc returns the path of a process's file, relative to the root. PID 0 is this process.
func Proc(pid int, name string) string {
	if pid == 0 {
		return "proc/self/" + name
	}
	return "proc/" + strconv.Itoa(pid) + "/" + name
}

// Text returns a file's content without the space around it, or "" if it cannot be read.
func (r Root) Text(parts ...string) string {
	data, _ := os.ReadFile(r.Path(parts...))
	return strings.TrimSpace(string(data))
}

// Number returns a file's single number.
func (r Root) Number(parts ...string) (float64, bool) {
	v, err := strconv.ParseFloat(r.Text(parts...), 64)
	return v, err == nil
}

// Pairs reads lines of "name value", such as vmstat, memory.stat or meminfo. Values in kB become bytes.
func (r Root) Pairs(parts ...string) map[string]float64 {
	pairs := map[string]float64{}
	for line := range strings.Lines(r.Text(parts...)) {
		if f := strings.Fields(line); len(f) >= 2 {
			if v, err := strconv.ParseFloat(f[1], 64); err == nil {
				if f[len(f)-1] == "kB" {
					v *= 1024
				}
				pairs[strings.TrimSuffix(f[0], ":")] = v
			}
		}
	}
	return pairs
}

// Names lists a folder, or nothing if it cannot be read.
func (r Root) Names(parts ...string) []string {
	entries, _ := os.ReadDir(r.Path(parts...))
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names
}

// number is the i-th field as a number, or 0.
func number(fields []string, i int) float64 {
	if i >= len(fields) {
		return 0
	}
	v, _ := strconv.ParseFloat(fields[i], 64)
	return v
}
