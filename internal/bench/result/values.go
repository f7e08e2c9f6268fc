package result

import (
	"bytes"
	"errors"
	"math"
	"strconv"
)

// Values is a signal over time. NaN, which is null in JSON, is an interval with no reading.
type Values []float64

// MarshalJSON keeps six digits, more than any signal has.
func (v Values) MarshalJSON() ([]byte, error) {
	out := []byte{'['}
	for i, x := range v {
		if i > 0 {
			out = append(out, ',')
		}
		if math.IsNaN(x) || math.IsInf(x, 0) {
			out = append(out, "null"...)
		} else {
			out = strconv.AppendFloat(out, x, 'g', 6, 64)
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
