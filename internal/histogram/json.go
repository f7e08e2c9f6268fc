package histogram

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"
)

// stored is the JSON form. Buckets alternate the distance from the previous
// used bucket with a count.
type stored struct {
	Sum     float64       `json:"sum"`
	Max     time.Duration `json:"max_ns"`
	Buckets []uint64      `json:"buckets"`
}

// MarshalJSON writes the used buckets alone.
func (h Histogram) MarshalJSON() ([]byte, error) {
	s := stored{Sum: h.sum, Max: h.max, Buckets: []uint64{}}
	previous := 0
	for i, n := range h.counts {
		if n > 0 {
			s.Buckets = append(s.Buckets, uint64(h.first+i-previous), n)
			previous = h.first + i
		}
	}
	return json.Marshal(s)
}

var errDamaged = errors.New("damaged histogram")

// UnmarshalJSON reads what MarshalJSON wrote. It parses the list itself, because
// decoding buckets by reflection would be most of the cost of a merge or a report.
func (h *Histogram) UnmarshalJSON(data []byte) error {
	before, rest, listed := bytes.Cut(data, []byte("["))
	list, after, _ := bytes.Cut(rest, []byte("]"))
	if listed {
		data = slices.Concat(before, []byte("[]"), after)
	}
	var s stored
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	numbers, ok := parseList(list)
	if !ok || len(numbers)%2 != 0 {
		return errDamaged
	}
	*h = Histogram{sum: s.Sum, max: s.Max}
	last := 0
	for pair := range slices.Chunk(numbers, 2) {
		if pair[0] > uint64(lastBucket-last) {
			return errDamaged
		}
		last += int(pair[0])
	}
	if len(numbers) > 0 {
		h.cover(int(numbers[0]), last)
	}
	b := 0
	for pair := range slices.Chunk(numbers, 2) {
		b += int(pair[0])
		h.counts[b-h.first] += pair[1]
		h.count += pair[1]
	}
	return nil
}

// parseList reads the whole numbers between a list's brackets.
func parseList(list []byte) (numbers []uint64, ok bool) {
	const mostDigits = 19 // that cannot overflow
	numbers = make([]uint64, 0, bytes.Count(list, []byte(","))+1)
	digits := 0
	for _, c := range list {
		switch {
		case c == ',' || c <= ' ':
			digits = 0
		case c < '0' || c > '9' || digits == mostDigits:
			return nil, false
		case digits == 0:
			numbers, digits = append(numbers, uint64(c-'0')), 1
		default:
			numbers[len(numbers)-1], digits = numbers[len(numbers)-1]*10+uint64(c-'0'), digits+1
		}
	}
	return numbers, true
}
