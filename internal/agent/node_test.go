package agent

import (
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile/family/proctest"
)

type process = proctest.Process

// No kernel gives out these PIDs.
const (
	first = 5_000_000 + iota
	second
	third
)

const (
	slurmJob = "/system.slice/slurmstepd.scope/job_42/step_0/user/task_0"
	onNFS    = "rpc_wait_bit_killable"
)

// node is a whole agent on a made-up host, in a bubble in which time costs nothing.
type node struct {
	*Agent
	proctest.Host
	t *testing.T
}

// onNode runs a test beside an agent that watches every train.py.
func onNode(t *testing.T, test func(*testing.T, node), options ...func(*Config)) {
	t.Setenv("GPUFEED_ARENA_DIR", "")
	synctest.Test(t, func(t *testing.T) {
		h, c := proctest.New(t), Defaults()
		c.Root, c.Match = h.Root, regexp.MustCompile(`train\.py`)
		for _, option := range options {
			option(&c)
		}
		n := node{New(c), h, t}
		go n.Run(t.Context())
		n.wait(0)
		test(t, n)
	})
}

func (n node) wait(d time.Duration) {
	time.Sleep(d + time.Millisecond) // just after the collectors' turn
	synctest.Wait()
}

func (a *Agent) scrape() string {
	response := httptest.NewRecorder()
	a.publicHandler().ServeHTTP(response, httptest.NewRequest("GET", "/metrics", nil))
	return response.Body.String()
}

// metric sums the series that hold all the given pieces of text, and counts them.
func (a *Agent) metric(pieces ...string) (sum float64, series int) {
	for line := range strings.Lines(a.scrape()) {
		if line[0] != '#' && !slices.ContainsFunc(pieces, func(piece string) bool { return !strings.Contains(line, piece) }) {
			v, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum, series = sum+v, series+1
		}
	}
	return sum, series
}

func (n node) want(least, most float64, pieces ...string) {
	n.t.Helper()
	if sum, series := n.metric(pieces...); series == 0 || sum < least || sum > most {
		n.t.Errorf("%s: %d series add up to %g, want %g to %g", pieces, series, sum, least, most)
	}
}

func (n node) wantNone(pieces ...string) {
	n.t.Helper()
	if _, series := n.metric(pieces...); series > 0 {
		n.t.Errorf("%s: %d series, want none", pieces, series)
	}
}
