package output

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	// A margin is what a pager, a mail, a diff or a log collector puts before each line.
	margin = regexp.MustCompile(`^(?:[>#+] ?| *\d+\t|\d{4}-\d\d-\d\dT\S+ |[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ [\w.-]+\[\d+\]: )+`)
	// A label names one of several interleaved sources, as srun, pdsh, torchrun, mpirun, kubectl and grep do.
	sourceLabel = regexp.MustCompile(`^(?: *\d+: |[a-z][a-z.-]*\d[a-z\d.-]*: |\[[a-z]+\d+\]: ?|\[\d+,\d+\]<std(?:out|err)>: ?|\[pod/\S+\] |\S+\.(?:txt|log|out):)`)
	// A web form may have run these together on one line.
	lineStart = regexp.MustCompile(`\d\d-\d\d-\d{4} [\d:]+ \[pid=|IoType: `)
	rowStart  = regexp.MustCompile(`\bGPU \d.* Read: +bw=`)
	restOfRow = regexp.MustCompile(`^[\w()%.=]*:?(?: +(?:Write:|BufRegister:|pcie|[\w()%]+=[\d.]*))*(?: +[\w()%]*)?$`)
)

// pasted undoes what copying did to a text, and yields each line with the label of its source, if it has one.
func pasted(text string) iter.Seq2[string, string] {
	return func(yield func(source, line string) bool) {
		text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
		lines := unwrap(strings.Split(text, "\n"))
		sources, uses := make([]string, len(lines)), map[string]int{}
		for i, line := range lines {
			line = line[len(margin.FindString(line)):]
			sources[i] = sourceLabel.FindString(line)
			lines[i] = line[len(sources[i]):]
			uses[sources[i]]++
		}
		for i, line := range lines {
			source := sources[i]
			if uses[source] == 1 { // a line's number, as grep -n gives
				source = ""
			}
			for _, line := range apart(line[len(margin.FindString(line)):]) {
				if !yield(source, line) {
					return
				}
			}
		}
	}
}

func apart(line string) (lines []string) {
	from := 0
	if strings.Count(line, "[pid=")+strings.Count(line, "IoType: ") > 1 {
		for _, at := range lineStart.FindAllStringIndex(line, -1) {
			lines, from = append(lines, line[from:at[0]]), at[0]
		}
	}
	return append(lines, line[from:])
}

// unwrap joins the long lines, of logs, statistics and gdsio, that a terminal cut at its width or a mail program between words.
func unwrap(lines []string) (joined []string) {
	const narrowest, widest, mostPieces = 60, 140, 16
	width := 0
	for _, line := range lines {
		width = max(width, utf8.RuneCountInString(line))
	}
	if width < narrowest || width > widest {
		return lines
	}
	var breaks []int
	full, head := 0, 0
	for i, line := range lines {
		word, _ := cutWord(line)
		if i == 0 || i-head == mostPieces || utf8.RuneCountInString(lines[i-1]+" "+word) < width || !continues(lines[head], line) {
			head = i
		} else if breaks = append(breaks, i); utf8.RuneCountInString(lines[i-1]) == width {
			full++
		}
	}
	// A terminal breaks words too. One full line may be chance, since some line is always the longest.
	byTerminal := 2*full > len(breaks) && (full > 1 || width%20 == 0)
	for i, line := range lines {
		switch _, broken := slices.BinarySearch(breaks, i); {
		case !broken:
			joined = append(joined, line)
		case byTerminal && utf8.RuneCountInString(lines[i-1]) == width:
			joined[len(joined)-1] += line
		default:
			joined[len(joined)-1] = strings.TrimRight(joined[len(joined)-1], " ") + " " + strings.TrimLeft(line, " ")
		}
	}
	return joined
}

// continues reports whether a line can be more of the one that head began.
func continues(head, line string) bool {
	var alone Parser
	alone.Line(line)
	switch kinds := alone.reading.Kinds; {
	case strings.TrimSpace(line) == "":
		return false
	case rowStart.MatchString(head): // its second half looks like a line of its own
		return !rowStart.MatchString(line) && restOfRow.MatchString(line)
	default:
		return len(kinds) == 0 && lineStart.MatchString(head) && !strings.Contains(head, "ops: ") // gdsio's last figure that counts
	}
}
