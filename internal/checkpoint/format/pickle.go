package format

import (
	"encoding/binary"
	"fmt"
	"math"
	"strings"
)

// The few Python values that a distributed checkpoint's index is made of.
type (
	pyTuple  []any
	pyList   []any
	pyDict   []any // keys and values, alternating
	pyGlobal struct{ module, name string }
	pyCall   struct {
		callee pyGlobal
		args   pyTuple
	}
)

func call(module, name string, args ...any) pyCall { return pyCall{pyGlobal{module, name}, args} }

// pickle encodes value in pickle protocol 2.
func pickle(value any) ([]byte, error) {
	p := pickler{out: []byte("\x80\x02"), memo: map[pyGlobal]uint32{}}
	p.value(value)
	return append(p.out, '.'), p.err
}

type pickler struct {
	out  []byte
	memo map[pyGlobal]uint32
	err  error
}

func (p *pickler) value(value any) {
	switch v := value.(type) {
	case string:
		p.op("X", uint32(len(v))) // BINUNICODE
		p.out = append(p.out, v...)
	case float64: // a list index, as JSON decodes it
		p.value(int64(v))
	case int64:
		if v >= 0 && v <= math.MaxInt32 {
			p.op("J", uint32(v)) // BININT
		} else {
			p.out = binary.LittleEndian.AppendUint64(append(p.out, "\x8a\x08"...), uint64(v)) // LONG1
		}
	case pyTuple:
		p.items("(", v, "t") // MARK ... TUPLE
	case pyList:
		p.items("](", v, "e") // EMPTY_LIST MARK ... APPENDS
	case pyDict:
		p.items("}(", v, "u") // EMPTY_DICT MARK ... SETITEMS
	case pyGlobal:
		p.global(v)
	case pyCall:
		p.items("", []any{v.callee, v.args}, "R") // REDUCE
	default:
		p.err = fmt.Errorf("cannot pickle a %T", value)
	}
}

func (p *pickler) op(code string, argument uint32) {
	p.out = binary.LittleEndian.AppendUint32(append(p.out, code...), argument)
}

func (p *pickler) items(opening string, items []any, closing string) {
	p.out = append(p.out, opening...)
	for _, item := range items {
		p.value(item)
	}
	p.out = append(p.out, closing...)
}

func (p *pickler) global(g pyGlobal) {
	if slot, ok := p.memo[g]; ok {
		p.op("j", slot) // LONG_BINGET
		return
	}
	if strings.ContainsAny(g.name, "\n.") {
		p.err = fmt.Errorf("%q is not a name in %s", g.name, g.module)
	}
	p.out = fmt.Appendf(p.out, "c%s\n%s\n", g.module, g.name) // GLOBAL
	slot := uint32(len(p.memo))
	p.memo[g] = slot
	p.op("r", slot) // LONG_BINPUT
}
