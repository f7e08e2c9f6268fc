package trace

import (
	"fmt"

	"github.com/cilium/ebpf/asm"
)

// assembler writes eBPF by hand, so that gpufeed needs no compiler and ships no object files.
// Calls clobber R1 to R5 and keep R6 to R9.
type assembler struct {
	layout
	maps   *maps
	code   asm.Instructions
	next   string // the label of the next instruction
	labels int
}

// scratch is the stack slot that reads from kernel and user memory pass through.
const scratch = -8

func (a *assembler) emit(code ...asm.Instruction) {
	if a.next != "" {
		code[0], a.next = code[0].WithSymbol(a.next), ""
	}
	a.code = append(a.code, code...)
}

func (a *assembler) newLabel() string {
	a.labels++
	return fmt.Sprint("label", a.labels)
}

// mark puts a label on the next instruction.
func (a *assembler) mark(label string) {
	if a.next != "" { // an instruction takes only one
		a.emit(asm.Mov.Imm(asm.R0, 0))
	}
	a.next = label
}

func (a *assembler) finish(label string) {
	a.mark(label)
	a.emit(asm.Mov.Imm(asm.R0, 0), asm.Return())
}

func (a *assembler) pointAt(dst asm.Register, slot int16) {
	a.emit(asm.Mov.Reg(dst, asm.RFP), asm.Add.Imm(dst, int32(slot)))
}

// fetch loads size bytes at src+offset into dst with a helper. Memory that cannot be read gives zero.
func (a *assembler) fetch(helper asm.BuiltinFunc, dst, src asm.Register, offset int32, size asm.Size) {
	a.emit(asm.Mov.Reg(asm.R3, src), asm.Add.Imm(asm.R3, offset))
	a.pointAt(asm.R1, scratch)
	a.emit(asm.Mov.Imm(asm.R2, int32(size.Sizeof())), helper.Call(), asm.LoadMem(dst, asm.RFP, scratch, size))
}

// field loads a field of the kernel structure that src points at.
func (a *assembler) field(dst, src asm.Register, name string, size asm.Size) {
	a.fetch(asm.FnProbeReadKernel, dst, src, a.offsets[name], size)
}

// withKey calls a map helper with the key at a stack slot. Any further arguments must be in place.
func (a *assembler) withKey(helper asm.BuiltinFunc, mapFD int, key int16) {
	a.emit(asm.LoadMapPtr(asm.R1, mapFD))
	a.pointAt(asm.R2, key)
	a.emit(helper.Call())
}

// maxNamespaceDepth bounds how deep in nested containers gpufeed itself may run.
const maxNamespaceDepth = 4

// storePID stores, at a stack slot, the process ID that we know the task in R6 by. For a task
// outside our namespace it jumps to foreign. It clobbers R7 and R8.
func (a *assembler) storePID(slot int16, foreign string) {
	found := a.newLabel()
	a.field(asm.R7, asm.R6, "task_struct.group_leader", asm.DWord)
	a.field(asm.R7, asm.R7, "task_struct.thread_pid", asm.DWord)
	a.field(asm.R8, asm.R7, "pid.level", asm.Word)
	a.emit(asm.Add.Imm(asm.R7, a.offsets["pid.numbers"]))
	for level := range int32(maxNamespaceDepth) {
		a.emit(asm.JLT.Imm(asm.R8, level, foreign))
		a.field(asm.R1, asm.R7, "upid.ns", asm.DWord)
		a.field(asm.R1, asm.R1, "pid_namespace.ns.inum", asm.Word)
		a.emit(
			asm.LoadImm(asm.R2, int64(a.namespace), asm.DWord), asm.JEq.Reg(asm.R1, asm.R2, found),
			asm.Add.Imm(asm.R7, a.upidSize),
		)
	}
	a.emit(asm.Ja.Label(foreign))
	a.mark(found)
	a.field(asm.R1, asm.R7, "upid.nr", asm.Word)
	a.emit(asm.StoreMem(asm.RFP, slot, asm.R1, asm.Word))
}

// operand loads a USDT argument into dst. R6 holds the thread's registers.
func (a *assembler) operand(dst asm.Register, o operand) {
	if o.base == "" {
		a.emit(asm.Mov.Imm(dst, int32(o.value)))
		return
	}
	a.emit(asm.LoadMem(dst, asm.R6, x86Registers[o.base], asm.DWord))
	if o.index != "" {
		a.emit(asm.LoadMem(asm.R0, asm.R6, x86Registers[o.index], asm.DWord), asm.Mul.Imm(asm.R0, o.scale), asm.Add.Reg(dst, asm.R0))
	}
	if o.inMemory {
		size := map[int]asm.Size{1: asm.Byte, 2: asm.Half, 4: asm.Word, 8: asm.DWord}[o.size]
		a.fetch(asm.FnProbeReadUser, dst, dst, int32(o.value), size)
	}
	if unused := int32(64 - 8*o.size); unused > 0 && o.signed {
		a.emit(asm.LSh.Imm(dst, unused), asm.ArSh.Imm(dst, unused))
	} else if unused > 0 {
		a.emit(asm.LSh.Imm(dst, unused), asm.RSh.Imm(dst, unused))
	}
}
