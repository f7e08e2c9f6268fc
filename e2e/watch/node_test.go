package watch_test

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// node is an agent that sees only what its test starts: processes with its mark on their command line.
type node struct {
	*exec.Cmd
	dir, mark, address string
	env                []string
}

func newNode(t testing.TB) *node {
	dir := openDir(t)
	return &node{
		dir: dir, mark: fmt.Sprintf("mark%x", rand.Uint64()),
		env: []string{"GPUFEED_AGENT=" + filepath.Join(dir, "agent.sock"), "GPUFEED_ARENA_DIR=" + dir},
	}
}

// brisk makes an agent quick enough for tests to wait on.
var brisk = []string{"--interval", "200ms", "--window", "3s"}

// start runs the agent, through a wrapper command if one is given.
func (n *node) start(t testing.TB, flags []string, wrapper ...string) *node {
	t.Helper()
	command := slices.Concat(wrapper, []string{testkit.Binary(), "agent", "--listen", "127.0.0.1:0", "--state-dir", filepath.Join(n.dir, "state"), "--match", n.mark}, flags)
	cmd := testkit.Command(t, command[0], command[1:]...)
	cmd.Env = append(cmd.Env, n.env...)
	n.Cmd, n.address = cmd, testkit.Listening(t, cmd)
	return n
}

// job starts a Python job that the agent will find.
func (n *node) job(t testing.TB, command []string) *exec.Cmd {
	return start(t, slices.Insert(slices.Clone(command), 1, "-X", n.mark), n.env...)
}

func (n *node) gpufeed(t testing.TB, wrapper []string, args ...string) testkit.Result {
	t.Helper()
	command := slices.Concat(wrapper, []string{testkit.Binary()}, args)
	cmd := testkit.Command(t, command[0], command[1:]...)
	cmd.Env = append(cmd.Env, n.env...)
	return testkit.Finish(t, cmd)
}

func (n *node) scrape(t testing.TB) string { return testkit.Fetch(t, "http://"+n.address+"/metrics") }

// value sums the series of a scrape that hold all the given pieces of text.
func value(scrape string, pieces ...string) (sum float64) {
	for line := range strings.Lines(scrape) {
		if line[0] != '#' && !slices.ContainsFunc(pieces, func(piece string) bool { return !strings.Contains(line, piece) }) {
			v, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += v
		}
	}
	return sum
}

// await returns the first scrape in which a series with all the given pieces is above zero.
func (n *node) await(t testing.TB, pieces ...string) (scrape string) {
	t.Helper()
	testkit.Eventually(t, strings.Join(pieces, " "), func() bool {
		scrape = n.scrape(t)
		return value(scrape, pieces...) > 0
	})
	return scrape
}
