package trace

import (
	"encoding/binary"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// x86Registers are the offsets in struct pt_regs.
var x86Registers = map[string]int16{
	"r15": 0, "r14": 8, "r13": 16, "r12": 24, "rbp": 32, "rbx": 40, "r11": 48, "r10": 56,
	"r9": 64, "r8": 72, "rax": 80, "rcx": 88, "rdx": 96, "rsi": 104, "rdi": 112, "rsp": 152,
}

// syscallRegisters returns where pt_regs holds a finished system call's number and its arguments.
func syscallRegisters() (number int32, arguments [5]int32) {
	if runtime.GOARCH == "arm64" {
		return 280, [5]int32{272, 8, 16, 24, 32} // x0 now holds the result; orig_x0 has the argument
	}
	return 120, [5]int32{112, 104, 96, 56, 72}
}

// layout holds the offsets of the fields that the programs follow in the running kernel.
type layout struct {
	offsets   map[string]int32 // by "struct.field"
	upidSize  int32
	namespace uint32 // the inode of our PID namespace
}

var fields = strings.Fields(`
	task_struct.group_leader task_struct.thread_pid task_struct.files
	pid.level pid.numbers upid.nr upid.ns pid_namespace.ns.inum
	files_struct.fdt fdtable.max_fds fdtable.fd
	file.f_inode file.f_path.mnt file.f_path.dentry mount.mnt mount.mnt_id
	inode.i_mode inode.i_ino inode.i_sb super_block.s_dev super_block.s_magic
	dentry.d_parent dentry.d_name.name`)

func readLayout() (layout, error) {
	spec, err := btf.LoadKernelSpec()
	if err != nil {
		return layout{}, fmt.Errorf("the kernel has no BTF: %w", err)
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/pid", &namespace); err != nil {
		return layout{}, err
	}
	l := layout{offsets: map[string]int32{}, namespace: uint32(namespace.Ino)}
	for _, field := range fields {
		parts := strings.Split(field, ".")
		candidates, _ := spec.AnyTypesByName(parts[0])
		err := errors.New("the kernel's BTF has no " + field)
		for _, candidate := range candidates {
			if s, ok := candidate.(*btf.Struct); ok {
				if offset, ok := offsetOf(s, parts[1:]); ok {
					l.offsets[field], err = offset, nil
				}
				if s.Name == "upid" {
					l.upidSize = int32(s.Size)
				}
			}
		}
		if err != nil {
			return layout{}, err
		}
	}
	return l, nil
}

// offsetOf follows a path of members, looking through the anonymous unions that kernels add and drop.
func offsetOf(t btf.Type, path []string) (int32, bool) {
	if len(path) == 0 {
		return 0, true
	}
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	}
	for _, m := range members {
		rest := path
		if m.Name == path[0] {
			rest = path[1:]
		} else if m.Name != "" {
			continue
		}
		if offset, ok := offsetOf(m.Type, rest); ok {
			return int32(m.Offset.Bytes()) + offset, true
		}
	}
	return 0, false
}
