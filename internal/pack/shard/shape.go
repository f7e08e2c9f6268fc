package shard

import (
	"bytes"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/gpufeed/gpufeed/internal/pack/rows"
)

type kind int

const (
	kindNull kind = iota
	kindBool
	kindInt
	kindFloat
	kindString
	kindList
	kindObject
	// kindMixed is kept as JSON text: the values have no one Arrow type that loses nothing.
	kindMixed
)

// An object with more keys, or a value nested deeper, is data rather than structure.
const (
	maxKeys  = 1000
	maxDepth = 16
)

// shape is the narrowest type that holds every value seen at one place in the rows.
type shape struct {
	Kind   kind
	Item   *shape
	Keys   []string
	Fields []*shape
	Index  map[string]int
	// wideInt records an integer that a float64 would round.
	wideInt bool
}

func kindOf(value jsontext.Value) kind {
	switch value[0] {
	case 'n':
		return kindNull
	case 't', 'f':
		return kindBool
	case '"':
		return kindString
	case '[':
		return kindList
	case '{':
		return kindObject
	}
	if bytes.ContainsAny(value, ".eE") {
		return kindFloat
	}
	return kindInt
}

// parsers has one parser for each level of nesting.
type parsers [maxDepth + 1]rows.Parser

// each visits the items of a list or the fields of an object that is known to be valid.
func (p *parsers) each(value jsontext.Value, depth int, visit func(key string, item jsontext.Value)) {
	if value[0] == '{' {
		_ = p[depth].Fields(value, visit)
		return
	}
	d := p[depth].Start(value)
	for _, err := d.ReadToken(); err == nil && d.PeekKind() != ']'; {
		var item jsontext.Value
		if item, err = d.ReadValue(); err == nil {
			visit("", item)
		}
	}
}

// widen makes the shape hold value too.
func (s *shape) widen(p *parsers, value jsontext.Value, depth int) {
	k := kindOf(value)
	if k == kindInt {
		n, err := strconv.ParseInt(string(value), 10, 64)
		if s.wideInt = s.wideInt || n > 1<<53 || n < -1<<53; err != nil {
			k = kindMixed
		}
	}
	numbers := min(k, s.Kind) == kindInt && max(k, s.Kind) == kindFloat
	switch {
	case k == kindNull:
		return
	case numbers && !s.wideInt:
		s.Kind = kindFloat
	case s.Kind != kindNull && s.Kind != k, k >= kindList && depth == maxDepth:
		s.Kind = kindMixed
	default:
		s.Kind = k
	}
	if s.Kind == kindList && s.Item == nil {
		s.Item = &shape{}
	}
	if s.Kind != kindList && s.Kind != kindObject {
		return
	}
	p.each(value, depth, func(key string, item jsontext.Value) {
		if k == kindList {
			s.Item.widen(p, item, depth+1)
		} else if len(s.Keys) <= maxKeys {
			s.field(key).widen(p, item, depth+1)
		}
	})
	if len(s.Keys) > maxKeys {
		s.Kind = kindMixed
	}
}

func (s *shape) field(key string) *shape {
	if _, ok := s.Index[key]; !ok {
		if s.Index == nil {
			s.Index = map[string]int{}
		}
		s.Index[key], s.Keys, s.Fields = len(s.Keys), append(s.Keys, key), append(s.Fields, &shape{})
	}
	return s.Fields[s.Index[key]]
}

func (s *shape) arrowType() arrow.DataType {
	switch s.Kind {
	case kindNull:
		return arrow.Null
	case kindBool:
		return arrow.FixedWidthTypes.Boolean
	case kindInt:
		return arrow.PrimitiveTypes.Int64
	case kindFloat:
		return arrow.PrimitiveTypes.Float64
	case kindList:
		return arrow.ListOf(s.Item.arrowType())
	case kindObject:
		return arrow.StructOf(s.arrowFields()...)
	default:
		return arrow.BinaryTypes.String
	}
}

func (s *shape) arrowFields() []arrow.Field {
	fields := make([]arrow.Field, len(s.Keys))
	for i, key := range s.Keys {
		fields[i] = arrow.Field{Name: key, Type: s.Fields[i].arrowType(), Nullable: true}
	}
	return fields
}

// appendTo adds a value that the shape has been widened to hold. A nil value is a missing field.
func (s *shape) appendTo(builder array.Builder, p *parsers, value jsontext.Value, depth int) {
	if value == nil || value[0] == 'n' {
		builder.AppendNull()
		return
	}
	switch b := builder.(type) {
	case *array.BooleanBuilder:
		b.Append(value[0] == 't')
	case *array.Int64Builder:
		n, _ := strconv.ParseInt(string(value), 10, 64)
		b.Append(n)
	case *array.Float64Builder:
		f, _ := strconv.ParseFloat(string(value), 64)
		b.Append(f)
	case *array.StringBuilder:
		if s.Kind == kindString {
			value, _ = rows.AppendText(make([]byte, 0, len(value)), value)
		}
		b.BinaryBuilder.Append(value)
	case *array.ListBuilder:
		b.Append(true)
		p.each(value, depth, func(_ string, item jsontext.Value) { s.Item.appendTo(b.ValueBuilder(), p, item, depth+1) })
	case *array.StructBuilder:
		b.Append(true)
		s.appendFields(b.FieldBuilder, p, value, depth)
	}
}

func (s *shape) appendFields(builder func(int) array.Builder, p *parsers, object jsontext.Value, depth int) {
	values := make([]jsontext.Value, len(s.Fields))
	p.each(object, depth, func(key string, value jsontext.Value) { values[s.Index[key]] = value })
	for i, field := range s.Fields {
		field.appendTo(builder(i), p, values[i], depth+1)
	}
}
