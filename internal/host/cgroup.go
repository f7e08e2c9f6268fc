package host

import (
	"math"
	"path"
	"slices"
	"strings"
)

// Cgroup is where a process's CPU and memory controllers are, in version 1 or 2.
type Cgroup struct {
	root Root
	// Each list runs from the process's own group to the outermost visible one, since any may set the limit.
	cpu, memory []string
}

// Cgroup finds the groups of a process, or of this one for PID 0.
func (r Root) Cgroup(pid int) Cgroup {
	mounts, _ := r.Mounts(0)
	groups := r.Text(Proc(pid, "cgroup"))
	return Cgroup{root: r, cpu: groupDirs(groups, mounts, "cpu"), memory: groupDirs(groups, mounts, "memory")}
}

func groupDirs(groups string, mounts Mounts, controller string) []string {
	group, kind := "", ""
	for line := range strings.SplitSeq(groups, "\n") {
		switch f := strings.SplitN(line, ":", 3); {
		case len(f) < 3:
		case slices.Contains(strings.Split(f[1], ","), controller):
			group, kind = f[2], "cgroup"
		case f[1] == "" && kind == "":
			group, kind = f[2], "cgroup2"
		}
	}
	for _, m := range mounts {
		if _, has := m.Option(controller); m.Type != kind || kind == "cgroup" && !has || !Within(group, m.Root) {
			continue
		}
		dirs := []string{path.Join(m.Point, strings.TrimPrefix(group, m.Root))}
		for dir := dirs[0]; len(dir) > len(m.Point); dirs = append(dirs, dir) {
			dir = path.Dir(dir)
		}
		return dirs
	}
	return nil
}

// CPULimit is the tightest CPU quota, and how often it has bitten.
type CPULimit struct {
	Cores, Periods, ThrottledPeriods float64
}

// CPU returns the quota, if there is one.
func (c Cgroup) CPU() (CPULimit, bool) {
	limit := CPULimit{Cores: math.Inf(1)}
	for _, dir := range c.cpu {
		f := strings.Fields(c.root.Text(dir, "cpu.max"))
		if len(f) == 0 {
			f = []string{c.root.Text(dir, "cpu.cfs_quota_us"), c.root.Text(dir, "cpu.cfs_period_us")}
		}
		if cores := number(f, 0) / number(f, 1); cores > 0 && cores < limit.Cores {
			stat := c.root.Pairs(dir, "cpu.stat")
			limit = CPULimit{Cores: cores, Periods: stat["nr_periods"], ThrottledPeriods: stat["nr_throttled"]}
		}
	}
	if math.IsInf(limit.Cores, 1) {
		return CPULimit{}, false
	}
	return limit, true
}

// MemoryLimit is the tightest memory limit, in bytes, and the use of that group.
type MemoryLimit struct {
	Limit, Used float64
	// Cache is the part of Used that is page cache, which the kernel can drop.
	Cache float64
	// Refaults counts pages that were read again soon after being evicted.
	Refaults float64
}

// Memory returns the limit, if there is one.
func (c Cgroup) Memory() (MemoryLimit, bool) {
	const unlimited = 1 << 60
	tightest, limit := "", float64(unlimited)
	for _, dir := range c.memory {
		for _, name := range []string{"memory.max", "memory.high", "memory.limit_in_bytes"} {
			if v, ok := c.root.Number(dir, name); ok && v < limit {
				tightest, limit = dir, v
			}
		}
	}
	if tightest == "" {
		return MemoryLimit{}, false
	}
	used, v2 := c.root.Number(tightest, "memory.current")
	prefix := ""
	if !v2 {
		used, _ = c.root.Number(tightest, "memory.usage_in_bytes")
		prefix = "total_"
	}
	stat := c.root.Pairs(tightest, "memory.stat")
	return MemoryLimit{
		Limit: limit, Used: used, Cache: stat[prefix+"active_file"] + stat[prefix+"inactive_file"],
		Refaults: stat[prefix+"workingset_refault_file"] + stat[prefix+"workingset_refault_anon"],
	}, true
}
