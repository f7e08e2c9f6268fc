package rows

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/apache/arrow-go/v18/arrow/float16"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// formatter appends a Parquet value as JSON.
type formatter func(out []byte, v parquet.Value) []byte

func logicalType(t parquet.Type) format.LogicalTypeValue {
	if logical := t.LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

func formatterFor(kind parquet.Kind, annotation format.LogicalTypeValue, bytesAsText bool) formatter {
	asText := func(out []byte, v parquet.Value) []byte { return appendString(out, v.ByteArray()) }
	switch logical := annotation.(type) {
	case *format.StringType, *format.EnumType, *format.JsonType:
		return asText
	case *format.DateType:
		return func(out []byte, v parquet.Value) []byte {
			return time.Unix(int64(v.Int32())*86400, 0).UTC().AppendFormat(out, `"2006-01-02"`)
		}
	case *format.TimestampType:
		unit := logical.Unit.Value.Duration()
		perSecond := int64(time.Second / unit)
		return func(out []byte, v parquet.Value) []byte {
			return appendTime(out, time.Unix(v.Int64()/perSecond, v.Int64()%perSecond*int64(unit)), logical.IsAdjustedToUTC)
		}
	case *format.DecimalType:
		return func(out []byte, v parquet.Value) []byte { return appendDecimal(out, v, logical.Scale) }
	case *format.Float16Type:
		return func(out []byte, v parquet.Value) []byte {
			return appendFloat(out, float64(float16.FromLEBytes(v.ByteArray()).Float32()))
		}
	case *format.IntType:
		if !logical.IsSigned && kind == parquet.Int32 {
			return func(out []byte, v parquet.Value) []byte { return strconv.AppendUint(out, uint64(v.Uint32()), 10) }
		} else if !logical.IsSigned {
			return func(out []byte, v parquet.Value) []byte { return strconv.AppendUint(out, v.Uint64(), 10) }
		}
	}
	if bytesAsText && kind == parquet.ByteArray {
		return asText
	}
	return appendPlain
}

func appendPlain(out []byte, v parquet.Value) []byte {
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(out, v.Boolean())
	case parquet.Int32:
		return strconv.AppendInt(out, int64(v.Int32()), 10)
	case parquet.Int64:
		return strconv.AppendInt(out, v.Int64(), 10)
	case parquet.Float:
		return appendFloat(out, float64(v.Float()))
	case parquet.Double:
		return appendFloat(out, v.Double())
	case parquet.Int96: // Spark's timestamp: nanoseconds of the day, then the Julian day
		const unixEpochDay = 2440588
		raw := v.ByteArray()
		day := int64(binary.LittleEndian.Uint32(raw[8:])) - unixEpochDay
		return appendTime(out, time.Unix(day*86400, int64(binary.LittleEndian.Uint64(raw))), false)
	default:
		return append(base64.StdEncoding.AppendEncode(append(out, '"'), v.ByteArray()), '"')
	}
}

// appendFloat keeps a whole number looking like a float. JSON has no NaN or infinity; they become null.
func appendFloat(out []byte, f float64) []byte {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return append(out, "null"...)
	}
	start := len(out)
	if out = strconv.AppendFloat(out, f, 'g', -1, 64); !bytes.ContainsAny(out[start:], ".e") {
		out = append(out, ".0"...)
	}
	return out
}

func appendTime(out []byte, t time.Time, utc bool) []byte {
	if utc {
		return t.UTC().AppendFormat(out, `"2006-01-02T15:04:05.999999999Z07:00"`)
	}
	return t.UTC().AppendFormat(out, `"2006-01-02T15:04:05.999999999"`)
}

// appendDecimal writes a string, which unlike a JSON number no reader will round.
func appendDecimal(out []byte, v parquet.Value, scale int32) []byte {
	digits := new(big.Int)
	switch v.Kind() {
	case parquet.Int32:
		digits.SetInt64(int64(v.Int32()))
	case parquet.Int64:
		digits.SetInt64(v.Int64())
	default: // big-endian two's complement
		raw := v.ByteArray()
		if digits.SetBytes(raw); len(raw) > 0 && raw[0] >= 0x80 {
			digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(raw))))
		}
	}
	scale = min(max(scale, 0), 100)
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return strconv.AppendQuote(out, new(big.Rat).SetFrac(digits, unit).FloatString(int(scale)))
}

// appendString quotes text. Invalid UTF-8 passes through, to be refused by
// whoever reads the field, where a JSON library would quietly replace it.
func appendString(out, text []byte) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	start := 0
	for i, c := range text {
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		out, start = append(out, text[start:i]...), i+1
		switch c {
		case '"', '\\':
			out = append(out, '\\', c)
		case '\n':
			out = append(out, '\\', 'n')
		default:
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		}
	}
	return append(append(out, text[start:]...), '"')
}
