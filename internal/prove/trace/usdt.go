package trace

import (
	"debug/elf"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// ErrNoProbes means that a file has none of libcufile's I/O probes. Its arm64 builds have none.
var ErrNoProbes = errors.New("it has no cuFile USDT probes")

// site is one place in a library to attach to. A probe may have several, and their arguments lie
// elsewhere in each build.
type site struct {
	name      string
	offset    uint64 // in the file
	arguments []operand
}

// operand says where a probe's argument is: in a register, in memory or in the note itself.
type operand struct {
	size        int // in bytes
	signed      bool
	base, index string // registers, by their 64-bit names
	scale       int32
	value       int64 // the constant, or the displacement from base
	inMemory    bool
}

// HasProbes reports whether a library can be traced.
func HasProbes(path string) bool {
	_, err := readSites(path)
	return err == nil
}

// readSites finds the I/O probes and the exported calls of a library. The provider's name is not
// checked, because it differs between releases.
func readSites(path string) ([]site, error) {
	file, err := elf.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	section := file.Section(".note.stapsdt")
	if section == nil || file.Machine != elf.EM_X86_64 {
		return nil, ErrNoProbes
	}
	data, err := section.Data()
	if err != nil {
		return nil, err
	}

	var sites []site
	for _, n := range parseNotes(data) {
		p, wanted := probes[n.name]
		if !wanted {
			continue
		}
		if base := file.Section(".stapsdt.base"); base != nil { // prelinking may have moved the code
			n.address += base.Addr - n.base
		}
		s := site{name: n.name, offset: fileOffset(file, n.address)}
		if s.arguments, err = parseOperands(n.arguments); err != nil || len(s.arguments) < p.arguments() || s.offset == 0 {
			return nil, fmt.Errorf("probe %s has arguments that are not understood: %q", n.name, n.arguments)
		}
		sites = append(sites, s)
	}
	if len(sites) == 0 {
		return nil, ErrNoProbes
	}
	symbols, _ := file.DynamicSymbols()
	for _, symbol := range symbols {
		if _, wanted := calls[symbol.Name]; wanted && symbol.Section != elf.SHN_UNDEF {
			sites = append(sites, site{name: symbol.Name, offset: fileOffset(file, symbol.Value)})
		}
	}
	return sites, nil
}

func fileOffset(file *elf.File, address uint64) uint64 {
	for _, p := range file.Progs {
		if p.Type == elf.PT_LOAD && p.Flags&elf.PF_X != 0 && p.Vaddr <= address && address < p.Vaddr+p.Filesz {
			return address - p.Vaddr + p.Off
		}
	}
	return 0
}

type note struct {
	name, arguments string
	address, base   uint64
}

// parseNotes reads .note.stapsdt. Each note holds three addresses, then the provider, the name
// and the arguments.
func parseNotes(data []byte) []note {
	var notes []note
	padded := func(size uint32) int { return (int(size) + 3) &^ 3 }
	for len(data) >= 12 {
		start := 12 + padded(native.Uint32(data))
		end := start + padded(native.Uint32(data[4:]))
		if end > len(data) {
			break
		}
		if body := data[start:end]; len(body) > 24 {
			if words := strings.Split(string(body[24:]), "\x00"); len(words) >= 3 {
				notes = append(notes, note{name: words[1], arguments: words[2], address: native.Uint64(body), base: native.Uint64(body[8:])})
			}
		}
		data = data[end:]
	}
	return notes
}

// An operand is in the assembler's syntax after its size: -4@80(%rbx), 8@%rdx, 1@$0, 8@(%rax,%rcx,8).
var operandSyntax = regexp.MustCompile(`^(-?)([1248])@(?:\$(-?\w+)|%(\w+)|(-?\w*)\(%(\w+)(?:,%(\w+)(?:,([1248]))?)?\))$`)

func parseOperands(arguments string) ([]operand, error) {
	var operands []operand
	for word := range strings.FieldsSeq(arguments) {
		m := operandSyntax.FindStringSubmatch(word)
		if m == nil {
			return nil, fmt.Errorf("operand %q", word)
		}
		o := operand{signed: m[1] == "-", size: int(m[2][0] - '0'), inMemory: m[6] != "", scale: 1}
		var err error
		if number := m[3] + m[5]; number != "" {
			o.value, err = strconv.ParseInt(number, 0, 32)
		}
		if m[8] != "" {
			o.scale = int32(m[8][0] - '0')
		}
		o.base, o.index = wideRegister(m[4]+m[6]), wideRegister(m[7])
		if err != nil || o.base == "" && m[3] == "" || o.index == "" && m[7] != "" {
			return nil, fmt.Errorf("operand %q", word)
		}
		operands = append(operands, o)
	}
	return operands, nil
}

// wideRegister returns the 64-bit register whose low part has this name, or "".
func wideRegister(name string) string {
	for wide := range x86Registers {
		short := wide[1:] // "ax", or "8"
		aliases := []string{wide, wide + "d", wide + "w", wide + "b", "e" + short, short, short + "l", strings.TrimSuffix(short, "x") + "l"}
		for _, alias := range aliases {
			if name == alias {
				return wide
			}
		}
	}
	return ""
}
