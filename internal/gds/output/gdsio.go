package output

import (
	"regexp"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
)

var gdsioResult = regexp.MustCompile(`(?i)IoType: +(\w+) +XferType: +(\w+)(?:.*DataSetSize: +(\d+))?`)

// takeGdsio reads a result line. XferType repeats what was asked for and speed does not tell the
// paths apart, so the line shows only that the I/O succeeded.
func (r *Reading) takeGdsio(line string) bool {
	m := gdsioResult.FindStringSubmatch(line)
	if m == nil {
		return false
	}
	kib, _ := numberAfter(m[3], "")
	ops, _ := numberAfter(line, "ops:")
	amount := gds.Amount{Ops: ops, Bytes: scale(kib, 10)}
	amount.Uncounted = !amount.Any()

	f := flow(KindGdsio, directionIn(m[1]), gds.Tally{Bypassed: amount})
	if !strings.HasPrefix(strings.ToUpper(m[2]), "CPU") {
		f = flow(KindGdsio, f.Direction, gds.Tally{Unknown: amount})
		f.Reasons = []gds.Finding{{
			Code: "gdsio-proves-nothing", Severity: gds.Unchecked, Evidence: "XferType: " + m[2],
			Summary: "gdsio prints the transfer type that was asked for, even on a host with no direct route, and speed does not tell the paths apart",
			Remedy:  "Run it again as `gpufeed prove -- gdsio ...`.",
		}}
	}
	f.Process = "gdsio"
	r.Gdsio = append(r.Gdsio, f)
	return true
}
