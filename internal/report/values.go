package report

import (
	"bytes"
	"errors"
	"math"
	"strconv"
)

// Values are a chart's numbers. NaN, which is null in JSON, is a gap: something that was not measured.
type Values []float64

// MarshalJSON writes no more digits than a chart can use.
func (v Values) MarshalJSON() ([]byte, error) {
	out := []byte{'['}
	for i, x := range v {
		if i > 0 {
			out = append(out, ',')
		}
		if math.IsNaN(x) || math.IsInf(x, 0) {
			out = append(out, "null"...)
		} else {
			out = strconv.AppendFloat(out, x, 'g', -1, 32)
		}
	}
	return append(out, ']'), nil
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (v *Values) UnmarshalJSON(data []byte) error {
	*v = nil
	list, ok := bytes.CutPrefix(data, []byte("["))
	if !ok && string(data) != "null" {
		return errors.New("values are not a list")
	}
	for field := range bytes.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == ']' || r <= ' ' }) {
		x, err := strconv.ParseFloat(string(field), 64)
		if string(field) == "null" {
			x = math.NaN()
		} else if err != nil {
			return err
		}
		if ok {
			*v = append(*v, x)
		}
	}
	return nil
}
