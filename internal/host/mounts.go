package host

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Mount is a line of mountinfo.
type Mount struct {
	ID           int
	Major, Minor uint32
	// Root is the folder of the file system that appears at Point.
	Root, Point  string
	Type, Source string
	// Options are the mount's and then the file system's.
	Options []string
}

// Option returns the value of an option such as "proto=rdma", and whether it is set at all.
func (m Mount) Option(name string) (string, bool) {
	for _, o := range m.Options {
		if key, value, _ := strings.Cut(o, "="); key == name {
			return value, true
		}
	}
	return "", false
}

// InMemory reports whether the file system has no storage behind it.
func (m Mount) InMemory() bool {
	return slices.Contains([]string{"tmpfs", "ramfs", "devtmpfs", "hugetlbfs", "proc", "sysfs", "cgroup", "cgroup2", "devpts"}, m.Type)
}

// Mounts is a process's mount table.
type Mounts []Mount

// Mounts reads the table of a process, or of this one for PID 0.
func (r Root) Mounts(pid int) (Mounts, error) {
	data, err := os.ReadFile(r.Path(Proc(pid, "mountinfo")))
	return ParseMounts(string(data)), err
}

// ParseMounts reads mountinfo's text, passing over lines that it does not understand.
func ParseMounts(mountinfo string) Mounts {
	var mounts Mounts
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(strings.TrimRight(line, "\n"), " - ")
		head, tail := strings.Split(before, " "), strings.Split(after, " ")
		if len(head) < 6 || len(tail) < 3 {
			continue
		}
		m := Mount{
			ID: int(number(head, 0)), Root: unescape(head[3]), Point: unescape(head[4]), Type: tail[0], Source: unescape(tail[1]),
			Options: strings.Split(head[5]+","+tail[2], ","),
		}
		if _, err := fmt.Sscanf(head[2], "%d:%d", &m.Major, &m.Minor); err == nil {
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// Containing returns the mount that holds an absolute path whose links are already resolved.
func (ms Mounts) Containing(path string) (Mount, bool) {
	var best Mount
	for _, m := range ms { // of two mounts on one point, the later hides the earlier
		if Within(path, m.Point) && len(m.Point) >= len(best.Point) {
			best = m
		}
	}
	return best, best.Point != ""
}

// Within reports whether a clean path is dir or lies under it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, strings.TrimSuffix(dir, "/"))
	return ok && (rest == "" || rest[0] == '/')
}

// unescape undoes the kernel's octal escapes, such as \040 for a space.
func unescape(s string) string {
	var b strings.Builder
	for i := 0; i < len(s); i++ {
		if s[i] == '\\' && i+4 <= len(s) {
			if c, err := strconv.ParseUint(s[i+1:i+4], 8, 8); err == nil {
				b.WriteByte(byte(c))
				i += 3
				continue
			}
		}
		b.WriteByte(s[i])
	}
	return b.String()
}
