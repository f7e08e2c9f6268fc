package doctor

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
)

// splitName takes the number off the end of a host's name.
func splitName(name string) (stem, digits string) {
	stem = strings.TrimRight(name, "0123456789")
	return stem, name[len(stem):]
}

// byName puts node2 before node10.
func byName(a, b string) int {
	stemA, digitsA := splitName(a)
	stemB, digitsB := splitName(b)
	return cmp.Or(cmp.Compare(stemA, stemB), len(digitsA)-len(digitsB), cmp.Compare(digitsA, digitsB))
}

// hostList writes sorted names as Slurm does, so that --exclude takes them: "login,node[01-03,17]".
func hostList(names []string) string {
	var lists []string
	for len(names) > 0 {
		stem, digits := splitName(names[0])
		numbers := []string{digits}
		for digits != "" && len(numbers) < len(names) {
			nextStem, next := splitName(names[len(numbers)])
			if nextStem != stem {
				break
			}
			numbers = append(numbers, next)
		}
		if len(numbers) > 1 {
			digits = "[" + ranges(numbers) + "]"
		}
		lists, names = append(lists, stem+digits), names[len(numbers):]
	}
	return strings.Join(lists, ",")
}

func ranges(numbers []string) string {
	var runs []string
	for len(numbers) > 0 {
		first, _ := strconv.Atoi(numbers[0])
		n := 1
		for n < len(numbers) && numbers[n] == fmt.Sprintf("%0*d", len(numbers[0]), first+n) {
			n++
		}
		run := numbers[0]
		if n > 1 {
			run += "-" + numbers[n-1]
		}
		runs, numbers = append(runs, run), numbers[n:]
	}
	return strings.Join(runs, ",")
}
