package gds

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Version is a dotted release number, such as "1.15.1.6" or "6.8.0-79-generic". The empty
// version is unknown: it is neither before nor at least any other.
type Version string

var leadingNumbers = regexp.MustCompile(`^\d+(\.\d+)*`)

// Known reports whether v starts with a number.
func (v Version) Known() bool { return len(v.numbers()) > 0 }

// AtLeast reports whether v is known to be other or newer.
func (v Version) AtLeast(other Version) bool { return v.Known() && v.Compare(other) >= 0 }

// Before reports whether v is known to be older than other.
func (v Version) Before(other Version) bool { return v.Known() && v.Compare(other) < 0 }

// Compare orders versions by their numbers. Missing parts count as zero.
func (v Version) Compare(other Version) int {
	a, b := v.numbers(), other.numbers()
	size := max(len(a), len(b))
	return slices.Compare(append(a, make([]int, size-len(a))...), append(b, make([]int, size-len(b))...))
}

func (v Version) numbers() []int {
	var numbers []int
	for part := range strings.SplitSeq(leadingNumbers.FindString(string(v)), ".") {
		if n, err := strconv.Atoi(part); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
