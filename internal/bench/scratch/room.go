package scratch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/units"
)

// Need is what a benchmark will take at its peak.
type Need struct {
	Bytes, Files, LargestFile int64
}

// allowance is what one limit still permits. A negative figure is no limit.
type allowance struct {
	what         string
	bytes, files int64
}

// NoRoomError is a need that a limit does not permit.
type NoRoomError struct{ message string }

func (e *NoRoomError) Error() string { return e.message }

// CheckRoom compares a need with free space, quotas and the limit on file size.
// A limit that cannot be read, such as an NFS server's quota, is not checked.
func (f *Folder) CheckRoom(ctx context.Context, need Need, fileSystem string) error {
	limits := append(f.freeSpace(), f.quotas()...)
	if fileSystem == "lustre" {
		limits = append(limits, f.lustreQuotas(ctx)...)
	}
	if err := fits(need, limits, filepath.Dir(f.Path)); err != nil {
		return err
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil && uint64(need.LargestFile) > limit.Cur {
		return &NoRoomError{fmt.Sprintf("the benchmark writes a file of %s, and ulimit -f allows %s; raise that or lower --size",
			units.BinaryBytes(need.LargestFile), units.BinaryBytes(limit.Cur))}
	}
	return nil
}

func fits(need Need, limits []allowance, dir string) error {
	for _, a := range limits {
		// A twentieth stays free, for the file system's own records and for other users.
		if a.bytes >= 0 && need.Bytes > a.bytes-a.bytes/20 {
			return &NoRoomError{fmt.Sprintf("the benchmark needs %s in %s, and %s is %s, of which it leaves 5%% alone; lower --size or make room",
				units.BinaryBytes(need.Bytes), dir, a.what, units.BinaryBytes(a.bytes))}
		}
		if a.files >= 0 && need.Files > a.files {
			return &NoRoomError{fmt.Sprintf("the benchmark needs %s in %s, and %s is %s; use fewer files or make room",
				units.Plural(need.Files, "file"), dir, a.what, units.Plural(a.files, "file"))}
		}
	}
	return nil
}

func (f *Folder) freeSpace() []allowance {
	var s unix.Statfs_t
	if unix.Statfs(f.Path, &s) != nil || s.Blocks == 0 {
		return nil
	}
	a := allowance{"the free space", int64(min(float64(s.Bavail)*float64(s.Bsize), 1<<62)), -1}
	if s.Files > 0 && s.Ffree > 0 { // some file systems count only the files in use
		a.files = int64(min(s.Ffree, 1<<62))
	}
	return []allowance{a}
}

// Capacity is the size of the file system, or 0 if it does not say.
func (f *Folder) Capacity() int64 {
	var s unix.Statfs_t
	_ = unix.Statfs(f.Path, &s)
	return int64(min(float64(s.Blocks)*float64(s.Bsize), 1<<62))
}

// quota is struct if_dqblk. Limits on space are in KiB, and its use in bytes.
type quota struct {
	hardSpace, softSpace, space uint64
	hardFiles, softFiles, files uint64
	_                           [3]uint64
}

func (q quota) allowance(whose string) allowance {
	left := func(soft, hard, used uint64) int64 {
		if soft == 0 || hard > 0 && hard < soft {
			soft = hard
		}
		if soft == 0 {
			return -1
		}
		return max(int64(soft)-int64(used), 0)
	}
	return allowance{"what is left of " + whose + " quota", left(q.softSpace<<10, q.hardSpace<<10, q.space), left(q.softFiles, q.hardFiles, q.files)}
}

type owner struct {
	whose, lfsFlag string
	id             int
}

// owners are those whom files here are charged to, in the order of the kernel's quota types.
func (f *Folder) owners() []owner {
	stat := unix.Stat_t{Uid: uint32(os.Geteuid()), Gid: uint32(os.Getegid())}
	_ = unix.Stat(f.Path, &stat)
	return []owner{{"your", "-u", int(stat.Uid)}, {"your group's", "-g", int(stat.Gid)}}
}

// quotas asks the kernel (5.14 or later). Project quotas already show in the free space.
func (f *Folder) quotas() (limits []allowance) {
	const getQuota = 0x800007
	for kind, o := range f.owners() {
		var q quota
		_, _, errno := unix.Syscall6(unix.SYS_QUOTACTL_FD, f.marker.Fd(), uintptr(getQuota<<8|kind), uintptr(o.id), uintptr(unsafe.Pointer(&q)), 0, 0)
		if errno == 0 {
			limits = append(limits, q.allowance(o.whose))
		}
	}
	return limits
}
