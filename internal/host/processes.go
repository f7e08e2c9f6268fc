package host

import (
	"iter"
	"strconv"
	"strings"
)

// Numbered lists the entries of a folder whose names are numbers: processes, threads or descriptors.
func (r Root) Numbered(parts ...string) []int { return integers(r.Names(parts...)) }

// Threads yields the process and thread ID of each thread of a process and its descendants, parents first.
func (r Root) Threads(pid int) iter.Seq2[int, int] {
	return func(yield func(pid, tid int) bool) {
		for pids := []int{pid}; len(pids) > 0; pids = pids[1:] {
			tasks := Proc(pids[0], "task")
			for _, tid := range r.Numbered(tasks) {
				if !yield(pids[0], tid) {
					return
				}
				pids = append(pids, integers(strings.Fields(r.Text(tasks, strconv.Itoa(tid), "children")))...)
			}
		}
	}
}

func integers(words []string) (numbers []int) {
	for _, w := range words {
		if n, err := strconv.Atoi(w); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
