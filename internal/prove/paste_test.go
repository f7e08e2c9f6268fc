package prove_test

import (
	"fmt"
	"html"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/gds/output"
)

func prefixed(prefix string) func(string) string {
	return func(text string) string { return prefix + strings.ReplaceAll(text, "\n", "\n"+prefix) }
}

func numbered(format string) func(string) string {
	return func(text string) string {
		var b strings.Builder
		for i, line := range strings.SplitAfter(text, "\n") {
			fmt.Fprintf(&b, format+"%s", i+1, line)
		}
		return b.String()
	}
}

func wrapped(width int, atWords bool) func(string) string {
	return func(text string) string {
		var b strings.Builder
		for line := range strings.SplitSeq(text, "\n") {
			for len(line) > width {
				cut, skip := width, 0
				if space := strings.LastIndexByte(line[:width+1], ' '); atWords && space > 0 {
					cut, skip = space, 1
				}
				b.WriteString(line[:cut] + "\n")
				line = line[cut+skip:]
			}
			b.WriteString(line + "\n")
		}
		return b.String()
	}
}

// manglings are what copying does to a text.
var manglings = map[string]func(string) string{
	"srun -l": prefixed(" 3: "), "pdsh": prefixed("node17: "), "torchrun": prefixed("[rank0]:"), "mpirun": prefixed("[1,0]<stdout>:"),
	"kubectl": prefixed("[pod/train-0/main] 2026-03-01T10:00:00.123456789Z "), "journalctl": prefixed("Mar 01 10:00:00 node17 bash[123]: "),
	"grep": prefixed("out.txt:"), "grep -n": numbered("%d: "), "cat -n": numbered("%6d\t"), "a comment": prefixed("# "), "a diff": prefixed("+"),
	"wrapped at 80": wrapped(80, false), "wrapped at 120": wrapped(120, false), "wrapped by mail": wrapped(76, true),
	"bare CRs": strings.NewReplacer("\n", "\r").Replace, "HTML": html.EscapeString,
	"squeezed": func(text string) string { return regexp.MustCompile(`[ \t]+`).ReplaceAllString(text, " ") },
}

func TestCopyingChangesNoVerdict(t *testing.T) {
	const row = "GPU 0(UUID: 0123456789abcdef0123456789abcdef) Read: bw=1.5 n=8294123 posix=8294123 unalign=0 dr=0 r_sparse=0 r_inline=0 err=0 MiB=8 " +
		"Write: bw=1 util(%)=1 n=7 posix=0 unalign=0 dr=0 err=0 MiB=7 BufRegister: n=4 err=0 free=0 MiB=4\n"
	for text, want := range map[string]string{
		row: "mixed compat direct yes",
		logOf(1, 1, started, reading, chosen, submitted, fellBack):              "compat compat not-observed unknown",
		logOf(1, 1, started, reading, chosen, submitted, closed):                "direct direct not-observed yes",
		logOf(1, 1, notice, "ERROR cuFileHandleRegister error: internal error"): "failed failed failed unknown",
		" NVMe : Supported\n NFS : Unsupported\n":                               onlyCapable,
	} {
		for way, mangle := range manglings {
			if got := paths(judgeText(mangle(text))); got != want {
				t.Errorf("%s: got %s, want %s, from:\n%s", way, got, want, mangle(text))
			}
			if got := paths(judgeText(output.Condense(mangle(text)))); got != want {
				t.Errorf("%s, condensed: got %s, want %s", way, got, want)
			}
		}
	}
}

func TestInterleavedHostsAreReadApart(t *testing.T) {
	interleave := func(a, b string) (text string) {
		others := strings.Split(b, "\n")
		for i, line := range strings.Split(a, "\n") {
			text += "gpu1: " + line + "\ngpu2: " + others[i] + "\n"
		}
		return text
	}
	verdict{notCapable, ""}.check(t, "one forced into compat", judgeText(interleave(
		" NVMe : Supported\n properties.force_compat_mode : false", " NVMe : Supported\n properties.force_compat_mode : true")))
	verdict{"mixed mixed not-observed yes", ""}.check(t, "containers with one PID", judgeText(interleave(
		logOf(1, 1, started, reading, chosen, submitted), logOf(1, 1, started, reading, "DEBUG posix path taken with ODIRECT fd: 4", fellBack))))
}

func TestALogRunTogetherIsStillRead(t *testing.T) {
	log := strings.ReplaceAll(logOf(1, 1, started, reading, chosen, submitted, fellBack), "\n", "")
	verdict{"compat compat not-observed unknown", ""}.check(t, "one line", judgeText(log))
}

func TestNoWrappingMakesAnythingDirect(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(harmless), 0, 30).Draw(t, "lines"), "")
		if text = wrapped(rapid.IntRange(20, 140).Draw(t, "width"), rapid.Bool().Draw(t, "at words"))(text); anyDirect(judgeText(text)) {
			t.Fatal(text)
		}
	})
}
