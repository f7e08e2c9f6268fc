package text

import (
	"fmt"
	"strings"
)

// Closest returns the known word that a typo most likely meant, or "".
func Closest(typed string, known []string) string {
	best, least := "", len(typed)/3+2
	for _, k := range known {
		if d := distance(strings.ToLower(typed), strings.ToLower(k)); d < least {
			best, least = k, d
		}
	}
	return best
}

// distance counts the insertions, deletions and substitutions between two words.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}

// List joins words as prose: List("or", "a", "b", "c") is "a, b or c".
func List(conjunction string, words ...string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	last := len(words) - 1
	return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
}

// FirstOf cuts a list to n entries, the last of which counts the rest.
func FirstOf(list []string, n int) []string {
	if len(list) <= n {
		return list
	}
	return append(list[:n-1:n-1], fmt.Sprint(len(list)-n+1, " more"))
}
