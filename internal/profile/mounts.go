package profile

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/sampler"
)

const mostMounts = 16

// mount is a file system that the job was seen to use.
type mount struct {
	host.Mount
	// folders counts the sampled files under each folder.
	folders map[string]int
	gds     recording.GDS
}

// mountSet is a job's mounts, by mount point.
type mountSet map[string]*mount

func (s mountSet) add(m host.Mount) *mount {
	if s[m.Point] == nil && m.Point != "" && len(s) < mostMounts {
		s[m.Point] = &mount{Mount: m, folders: map[string]int{}}
	}
	return s[m.Point]
}

// learn notes the file that a sample fell on, and what the sample could not see.
func (s mountSet) learn(sample sampler.Sample, facts *recording.Facts) {
	if sample.Coarse {
		facts.Gap("/proc hides the job's system calls, so causes come from where its threads sleep: mounts are not named, and opens may count as reads. CAP_SYS_PTRACE would show them.")
	}
	if m := s.add(sample.Mount); m != nil && sample.Path != "" {
		m.saw(sample.Path)
	}
}

func (s mountSet) list() (mounts []host.Mount) {
	for _, m := range s {
		mounts = append(mounts, m.Mount)
	}
	return mounts
}

// snapshot returns a copy of the facts that holds these mounts.
func (s mountSet) snapshot(facts recording.Facts) recording.Facts {
	facts.GPUs, facts.Loaders, facts.Gaps = maps.Clone(facts.GPUs), maps.Clone(facts.Loaders), slices.Clone(facts.Gaps)
	facts.Mounts = map[string]recording.Mount{}
	for point, m := range s {
		facts.Mounts[point] = recording.Mount{Type: m.Type, Folder: m.folder(), GDS: m.gds}
	}
	return facts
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
	t.mounts.add(m)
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
