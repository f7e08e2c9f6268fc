package trace

import (
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

// Source is the kind of event that a row counts.
type Source uint32

// The sources. The first two are system calls on a file.
const (
	Plain  Source = iota // read, write and their relatives
	Mapped               // mmap; its bytes are the length mapped
	Queued               // io_uring or AIO, whose files cannot be seen
	Direct               // cufio_gds_*
	RDMA                 // cufio_rdma_*
	POSIX                // cufio_px_read and cufio_px_write
	Retry                // cufio_px_io_retry
	Call                 // cuFileRead or cuFileWrite was entered
	Stream               // cuFileReadAsync or cuFileWriteAsync was entered
	Batch                // cuFileBatchIOSubmit was entered
)

// A key's kind is a source with these flags.
const (
	sourceMask = 0xff
	writing    = 0x100
	hostBuffer = 0x200
)

// probe describes a USDT probe. Its arguments are the descriptor, file offset, size, buffer
// offset, result and GPU, then for direct I/O whether a GPU bounce buffer was used. A retry has
// the operation before them.
type probe struct{ kind Source }

var probes = map[string]probe{
	"cufio_gds_read": {Direct}, "cufio_gds_write": {Direct | writing}, "cufio_gds_unaligned_write": {Direct | writing},
	"cufio_rdma_read": {RDMA}, "cufio_rdma_write": {RDMA | writing},
	"cufio_px_read": {POSIX}, "cufio_px_write": {POSIX | writing}, "cufio_px_io_retry": {Retry},
}

func (p probe) arguments() int {
	if p.kind&sourceMask == POSIX {
		return 6
	}
	return 7
}

// calls are watched so that I/O which fires no probe is noticed, not taken to be absent.
var calls = map[string]Source{
	"cuFileRead": Call, "cuFileWrite": Call | writing,
	"cuFileReadAsync": Stream, "cuFileWriteAsync": Stream | writing, "cuFileBatchIOSubmit": Batch,
}

// countWith calls count. The descriptor is in R7, the kind in R8 and the result in R9.
func (a *assembler) countWith(asked, bounced asm.Instruction) {
	a.emit(asked, bounced, asm.Mov.Reg(asm.R1, asm.R7), asm.Mov.Reg(asm.R2, asm.R8), asm.Mov.Reg(asm.R3, asm.R9), asm.Call.Label("count"))
}

func (a *assembler) countSimply() { a.countWith(asm.Mov.Imm(asm.R4, 0), asm.Mov.Imm(asm.R5, 0)) }

func (a *assembler) onSite(s site) {
	const asked, bounced = -16, -24
	a.emit(asm.Mov.Reg(asm.R6, asm.R1))
	if kind, isCall := calls[s.name]; isCall {
		a.emit(asm.Mov.Imm(asm.R7, -1), asm.Mov.Imm(asm.R8, int32(kind)), asm.Mov.Imm(asm.R9, 0))
		size := asm.Mov.Imm(asm.R4, 0)
		if kind&sourceMask == Call {
			size = asm.LoadMem(asm.R4, asm.R6, x86Registers["rdx"], asm.DWord)
		}
		a.countWith(size, asm.Mov.Imm(asm.R5, 0))
	} else {
		kind, arguments := probes[s.name].kind, s.arguments
		a.emit(asm.Mov.Imm(asm.R8, int32(kind)))
		if kind == Retry {
			a.operand(asm.R7, arguments[0])
			a.flagUnless(asm.JEq, writing) // CUFILE_READ is 0
			arguments = arguments[1:]
		}
		a.operand(asm.R7, arguments[5])
		a.flagUnless(asm.JSGE, hostBuffer)
		a.operand(asm.R7, arguments[2])
		a.emit(asm.StoreMem(asm.RFP, asked, asm.R7, asm.DWord), asm.Mov.Imm(asm.R7, 0))
		if len(arguments) > 6 {
			a.operand(asm.R7, arguments[6])
		}
		a.emit(asm.StoreMem(asm.RFP, bounced, asm.R7, asm.DWord))
		a.operand(asm.R9, arguments[4])
		a.operand(asm.R7, arguments[0])
		a.countWith(asm.LoadMem(asm.R4, asm.RFP, asked, asm.DWord), asm.LoadMem(asm.R5, asm.RFP, bounced, asm.DWord))
	}
	a.finish(a.newLabel())
	a.count()
}

// flagUnless adds a flag to the kind in R8 unless R7 compares so with zero.
func (a *assembler) flagUnless(comparison asm.JumpOp, flag int32) {
	skip := a.newLabel()
	a.emit(comparison.Imm(asm.R7, 0, skip), asm.Or.Imm(asm.R8, flag))
	a.mark(skip)
}

// transfers lists the system calls that move file data, with the arguments that hold the
// descriptors read from and written to, or -1.
var transfers = []struct {
	numbers     []int32
	read, write int
}{
	{[]int32{unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_READV, unix.SYS_PREADV, unix.SYS_PREADV2}, 0, -1},
	{[]int32{unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITEV2}, -1, 0},
	{[]int32{unix.SYS_COPY_FILE_RANGE, unix.SYS_SPLICE}, 0, 2},
	{[]int32{unix.SYS_SENDFILE}, 1, 0},
}

// onSyscallExit runs after every system call on the host, so it leaves as early as it can.
func (a *assembler) onSyscallExit() {
	number, arguments := syscallRegisters()
	argument := func(dst asm.Register, i int) { a.fetch(asm.FnProbeReadKernel, dst, asm.R6, arguments[i], asm.Word) }
	done, mmap, queued := a.newLabel(), a.newLabel(), a.newLabel()
	a.emit(asm.LoadMem(asm.R6, asm.R1, 0, asm.DWord), asm.LoadMem(asm.R9, asm.R1, 8, asm.DWord), asm.JSLE.Imm(asm.R9, 0, done))
	a.fetch(asm.FnProbeReadKernel, asm.R7, asm.R6, number, asm.Word)
	var labels []string
	for i, t := range transfers {
		labels = append(labels, a.newLabel())
		for _, n := range t.numbers {
			a.emit(asm.JEq.Imm(asm.R7, n, labels[i]))
		}
	}
	a.emit(
		asm.JEq.Imm(asm.R7, unix.SYS_MMAP, mmap),
		asm.JEq.Imm(asm.R7, unix.SYS_IO_URING_ENTER, queued), asm.JEq.Imm(asm.R7, unix.SYS_IO_SUBMIT, queued),
		asm.Ja.Label(done),
	)

	for i, t := range transfers {
		a.mark(labels[i])
		if t.read >= 0 {
			argument(asm.R7, t.read)
			a.emit(asm.Mov.Imm(asm.R8, int32(Plain)))
			a.countSimply()
		}
		if t.write >= 0 {
			argument(asm.R7, t.write)
			a.emit(asm.JLE.Imm(asm.R7, 2, done), asm.Mov.Imm(asm.R8, int32(Plain|writing))) // stdout and stderr are logs
			a.countSimply()
		}
		a.emit(asm.Ja.Label(done))
	}

	a.mark(mmap)
	argument(asm.R7, 3)
	a.emit(asm.JSet.Imm(asm.R7, unix.MAP_ANONYMOUS, done))
	argument(asm.R8, 2)
	a.emit(
		asm.JSet.Imm(asm.R8, unix.PROT_EXEC, done),
		// R7 becomes non-zero for a mapping that is both shared and writable.
		asm.And.Imm(asm.R7, unix.MAP_SHARED), asm.And.Imm(asm.R8, unix.PROT_WRITE), asm.Mul.Reg(asm.R7, asm.R8),
		asm.Mov.Imm(asm.R8, int32(Mapped)),
	)
	a.flagUnless(asm.JEq, writing)
	a.fetch(asm.FnProbeReadKernel, asm.R9, asm.R6, arguments[1], asm.DWord)
	argument(asm.R7, 4)
	a.countSimply()
	a.emit(asm.Ja.Label(done))

	a.mark(queued)
	a.emit(asm.Mov.Imm(asm.R7, -1), asm.Mov.Imm(asm.R8, int32(Queued)), asm.Mov.Imm(asm.R9, 0))
	a.countSimply()
	a.finish(done)
	a.count()
}

// onFork tracks the children of tracked processes. It also forgets a tracked ID that has been
// given to a stranger.
func (a *assembler) onFork() {
	const parent, child = -12, -16
	done, stranger := a.newLabel(), a.newLabel()
	a.emit(asm.Mov.Reg(asm.R9, asm.R1), asm.LoadMem(asm.R6, asm.R9, 8, asm.DWord))
	a.storePID(child, done)
	a.emit(asm.LoadMem(asm.R6, asm.R9, 0, asm.DWord))
	a.storePID(parent, stranger)
	a.withKey(asm.FnMapLookupElem, a.maps.tracked.FD(), parent)
	a.emit(asm.JEq.Imm(asm.R0, 0, stranger))
	a.pointAt(asm.R3, parent)
	a.emit(asm.Mov.Imm(asm.R4, unix.BPF_ANY))
	a.withKey(asm.FnMapUpdateElem, a.maps.tracked.FD(), child)
	a.emit(asm.Ja.Label(done))
	a.mark(stranger)
	a.withKey(asm.FnMapDeleteElem, a.maps.tracked.FD(), child)
	a.finish(done)
}
