package profile

import (
	"path/filepath"
	"strings"

	"github.com/gpufeed/gpufeed/internal/host"
)

const mostMounts = 16

// mount is a file system that the job was seen to use.
type mount struct {
	host.Mount
	// folders counts the sampled files under each folder.
	folders map[string]int
}

func (t *tracker) mount(m host.Mount) *mount {
	if t.mounts[m.Point] == nil && m.Point != "" && len(t.mounts) < mostMounts {
		t.mounts[m.Point] = &mount{Mount: m, folders: map[string]int{}}
	}
	return t.mounts[m.Point]
}

// destination names the mount, or the bucket, that a checkpoint goes to.
func (t *tracker) destination(path string) string {
	if scheme, rest, isURL := strings.Cut(path, "://"); isURL {
		bucket, _, _ := strings.Cut(rest, "/")
		return scheme + "://" + bucket
	}
	mounts, _ := t.root.Mounts(0)
	m, ok := mounts.Containing(path)
	if !ok || path == "" {
		return ""
	}
	t.mount(m)
	return m.Point
}

func (m *mount) saw(path string) {
	for dir := filepath.Dir(path); host.Within(dir, m.Point); dir = filepath.Dir(dir) {
		m.folders[dir]++
		if dir == "/" {
			break
		}
	}
	if len(m.folders) > 2048 { // halving forgets the rare ones and keeps the proportions of the rest
		for dir, n := range m.folders {
			if m.folders[dir] = n / 2; n < 2 {
				delete(m.folders, dir)
			}
		}
	}
}

// folder is the deepest one that holds three quarters of the sampled files.
func (m *mount) folder() (deepest string) {
	all := m.folders[m.Point]
	for dir, n := range m.folders {
		if all >= 8 && 4*n >= 3*all && len(dir) > len(deepest) {
			deepest = dir
		}
	}
	return deepest
}
