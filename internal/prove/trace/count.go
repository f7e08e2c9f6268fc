package trace

import (
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// key identifies a row of counts. The kernel adds to the rows of the current epoch while older
// ones are drained, so no increment is lost.
type key struct {
	PID, Epoch, Kind, Mount uint32
	Device, _               uint32
	Inode                   uint64
}

const (
	maxNameSize  = 256
	maxNamesSize = 384
	maxDepth     = 24
)

// row is what was counted under a key.
type row struct {
	Ops, Bytes, Asked, Errors, Bounced uint64
	// Rooted is set when Names reaches the root of the file system.
	Rooted  uint64
	Command [16]byte
	// Names holds the file's name and then each folder's, with a NUL after each.
	Names [maxNamesSize + maxNameSize]byte
}

// control is the one entry of the control map.
type control struct {
	// The events that found no room.
	LostReads, LostWrites, LostCuFile uint64
}

// Stack slots of the count function.
const (
	slotKey     = -40
	slotResult  = -48
	slotAsked   = -56
	slotBounced = -64
	slotDentry  = -72
	slotZero    = -80
)

func inKey(offset uintptr) int16 { return slotKey + int16(offset) }

// count appends the function that all the programs call:
//
//	count(fd, kind, result, asked, bounced)
//
// If the current process is tracked, it adds one event to the row of the file that fd names at
// this moment. Resolving it here is what makes short-lived files and reused descriptors safe.
func (a *assembler) count() {
	var k key
	var r row
	done, keyed, add, lost := a.newLabel(), a.newLabel(), a.newLabel(), a.newLabel()

	a.mark("count")
	a.emit(asm.Mov.Reg(asm.R9, asm.R1), asm.Mov.Imm(asm.R0, 0))
	for _, slot := range []int16{slotKey, slotKey + 8, slotKey + 16, slotKey + 24, slotDentry, slotZero} {
		a.emit(asm.StoreMem(asm.RFP, slot, asm.R0, asm.DWord))
	}
	a.emit(
		asm.StoreMem(asm.RFP, inKey(unsafe.Offsetof(k.Kind)), asm.R2, asm.Word),
		asm.StoreMem(asm.RFP, slotResult, asm.R3, asm.DWord),
		asm.StoreMem(asm.RFP, slotAsked, asm.R4, asm.DWord),
		asm.StoreMem(asm.RFP, slotBounced, asm.R5, asm.DWord),
		asm.FnGetCurrentTask.Call(), asm.Mov.Reg(asm.R6, asm.R0),
	)
	a.storePID(slotKey, done)
	a.withKey(asm.FnMapLookupElem, a.maps.tracked.FD(), slotKey)
	a.emit(asm.JEq.Imm(asm.R0, 0, done))
	a.withKey(asm.FnMapLookupElem, a.maps.epoch.FD(), slotZero)
	a.emit(
		asm.JEq.Imm(asm.R0, 0, done),
		asm.LoadMem(asm.R1, asm.R0, 0, asm.Word), asm.StoreMem(asm.RFP, inKey(unsafe.Offsetof(k.Epoch)), asm.R1, asm.Word),
	)
	a.identifyFile(keyed, done)

	// Find the row, or start one from the blank row.
	a.mark(keyed)
	a.withKey(asm.FnMapLookupElem, a.maps.counts.FD(), slotKey)
	a.emit(asm.Mov.Reg(asm.R6, asm.R0), asm.JNE.Imm(asm.R6, 0, add))
	a.withKey(asm.FnMapLookupElem, a.maps.blank.FD(), slotZero)
	a.emit(asm.JEq.Imm(asm.R0, 0, done), asm.Mov.Reg(asm.R3, asm.R0), asm.Mov.Imm(asm.R4, unix.BPF_NOEXIST))
	a.withKey(asm.FnMapUpdateElem, a.maps.counts.FD(), slotKey)
	a.withKey(asm.FnMapLookupElem, a.maps.counts.FD(), slotKey)
	a.emit(asm.Mov.Reg(asm.R6, asm.R0), asm.JEq.Imm(asm.R6, 0, lost))
	a.describe(add)

	a.mark(add)
	failed := a.newLabel()
	bump := func(offset uintptr, by asm.Register) {
		a.emit(asm.AddAtomic.Mem(asm.R6, by, asm.DWord, int16(offset)))
	}
	a.emit(asm.Mov.Imm(asm.R1, 1), asm.LoadMem(asm.R2, asm.RFP, slotAsked, asm.DWord))
	bump(unsafe.Offsetof(r.Asked), asm.R2)
	a.emit(asm.LoadMem(asm.R2, asm.RFP, slotResult, asm.DWord), asm.JSLT.Imm(asm.R2, 0, failed))
	bump(unsafe.Offsetof(r.Ops), asm.R1)
	bump(unsafe.Offsetof(r.Bytes), asm.R2)
	a.emit(asm.LoadMem(asm.R2, asm.RFP, slotBounced, asm.DWord), asm.JEq.Imm(asm.R2, 0, done))
	bump(unsafe.Offsetof(r.Bounced), asm.R1)
	a.emit(asm.Ja.Label(done))
	a.mark(failed)
	bump(unsafe.Offsetof(r.Errors), asm.R1)
	a.emit(asm.Ja.Label(done))

	a.mark(lost)
	var c control
	ofSyscall, ofWrite := a.newLabel(), a.newLabel()
	countLost := func(offset uintptr) {
		a.emit(asm.Mov.Imm(asm.R1, 1))
		bump(offset, asm.R1)
	}
	a.withKey(asm.FnMapLookupElem, a.maps.control.FD(), slotZero)
	a.emit(asm.JEq.Imm(asm.R0, 0, done), asm.Mov.Reg(asm.R6, asm.R0))
	a.ifSyscall(ofSyscall)
	countLost(unsafe.Offsetof(c.LostCuFile))
	a.emit(asm.Ja.Label(done))
	a.mark(ofSyscall)
	a.emit(asm.LoadMem(asm.R1, asm.RFP, inKey(unsafe.Offsetof(k.Kind)), asm.Word), asm.JSet.Imm(asm.R1, writing, ofWrite))
	countLost(unsafe.Offsetof(c.LostReads))
	a.emit(asm.Ja.Label(done))
	a.mark(ofWrite)
	countLost(unsafe.Offsetof(c.LostWrites))
	a.finish(done)
}

// ifSyscall jumps when the event is a system call's, not cuFile's.
func (a *assembler) ifSyscall(label string) {
	a.emit(
		asm.LoadMem(asm.R1, asm.RFP, inKey(unsafe.Offsetof(key{}.Kind)), asm.Word), asm.And.Imm(asm.R1, sourceMask),
		asm.JLE.Imm(asm.R1, int32(Mapped), label),
	)
}

// identifyFile fills in the key from descriptor R9 of task R6. It jumps to none when there is no
// such descriptor, and to ignore for a system call on a pipe, a socket, /proc or /sys.
func (a *assembler) identifyFile(none, ignore string) {
	var k key
	a.field(asm.R7, asm.R6, "task_struct.files", asm.DWord)
	a.field(asm.R7, asm.R7, "files_struct.fdt", asm.DWord)
	a.field(asm.R1, asm.R7, "fdtable.max_fds", asm.Word)
	a.emit(asm.JGE.Reg(asm.R9, asm.R1, none))
	a.field(asm.R7, asm.R7, "fdtable.fd", asm.DWord)
	a.emit(asm.LSh.Imm(asm.R9, 3), asm.Add.Reg(asm.R7, asm.R9))
	a.fetch(asm.FnProbeReadKernel, asm.R7, asm.R7, 0, asm.DWord) // R7 is the file
	a.field(asm.R8, asm.R7, "file.f_inode", asm.DWord)
	a.field(asm.R9, asm.R8, "inode.i_sb", asm.DWord)

	filter, keep := a.newLabel(), a.newLabel()
	a.ifSyscall(filter)
	a.emit(asm.Ja.Label(keep))
	a.mark(filter)
	a.field(asm.R1, asm.R8, "inode.i_mode", asm.Half)
	a.emit(asm.And.Imm(asm.R1, unix.S_IFMT), asm.JNE.Imm(asm.R1, unix.S_IFREG, ignore))
	a.field(asm.R1, asm.R9, "super_block.s_magic", asm.DWord)
	a.emit(asm.JEq.Imm(asm.R1, unix.PROC_SUPER_MAGIC, ignore), asm.JEq.Imm(asm.R1, unix.SYSFS_MAGIC, ignore))

	a.mark(keep)
	a.field(asm.R1, asm.R8, "inode.i_ino", asm.DWord)
	a.emit(asm.StoreMem(asm.RFP, inKey(unsafe.Offsetof(k.Inode)), asm.R1, asm.DWord))
	a.field(asm.R1, asm.R9, "super_block.s_dev", asm.Word)
	a.emit(asm.StoreMem(asm.RFP, inKey(unsafe.Offsetof(k.Device)), asm.R1, asm.Word))
	a.field(asm.R1, asm.R7, "file.f_path.mnt", asm.DWord) // a vfsmount, inside its mount
	a.fetch(asm.FnProbeReadKernel, asm.R1, asm.R1, a.offsets["mount.mnt_id"]-a.offsets["mount.mnt"], asm.Word)
	a.emit(asm.StoreMem(asm.RFP, inKey(unsafe.Offsetof(k.Mount)), asm.R1, asm.Word))
	a.field(asm.R1, asm.R7, "file.f_path.dentry", asm.DWord)
	a.emit(asm.StoreMem(asm.RFP, slotDentry, asm.R1, asm.DWord))
}

// describe writes the command's name and the file's path into the new row R6, then goes to next.
func (a *assembler) describe(next string) {
	var r row
	rooted := a.newLabel()
	a.emit(
		asm.Mov.Reg(asm.R1, asm.R6), asm.Add.Imm(asm.R1, int32(unsafe.Offsetof(r.Command))),
		asm.Mov.Imm(asm.R2, int32(len(r.Command))), asm.FnGetCurrentComm.Call(),
		asm.LoadMem(asm.R7, asm.RFP, slotDentry, asm.DWord), asm.JEq.Imm(asm.R7, 0, next),
		asm.Mov.Imm(asm.R8, 0), // bytes of names so far
	)
	for range maxDepth {
		a.field(asm.R9, asm.R7, "dentry.d_parent", asm.DWord)
		a.emit(asm.JEq.Reg(asm.R9, asm.R7, rooted), asm.JGT.Imm(asm.R8, maxNamesSize, next))
		a.field(asm.R3, asm.R7, "dentry.d_name.name", asm.DWord)
		a.emit(
			asm.Mov.Reg(asm.R1, asm.R6), asm.Add.Imm(asm.R1, int32(unsafe.Offsetof(r.Names))), asm.Add.Reg(asm.R1, asm.R8),
			asm.Mov.Imm(asm.R2, maxNameSize), asm.FnProbeReadKernelStr.Call(),
			asm.JSLE.Imm(asm.R0, 0, next), asm.JGT.Imm(asm.R0, maxNameSize, next),
			asm.Add.Reg(asm.R8, asm.R0), asm.Mov.Reg(asm.R7, asm.R9),
		)
	}
	a.emit(asm.Ja.Label(next))
	a.mark(rooted)
	a.emit(asm.Mov.Imm(asm.R1, 1), asm.StoreMem(asm.R6, int16(unsafe.Offsetof(r.Rooted)), asm.R1, asm.DWord))
}
