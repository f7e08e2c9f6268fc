// Package cluster_test runs bench, its soak and qualify on several ranks, which
// it starts with the variables that torchrun sets. e2e/launchers has the real launchers.
package cluster_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func file(t testing.TB, content string) string {
	return filepath.Join(testkit.Tree(t, map[string]string{"file.yaml": content}), "file.yaml")
}

// job is the ranks of one launch.
type job struct {
	t     testing.TB
	ranks []*rank
}

type rank struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// launch starts size ranks, perNode on each made-up node. A rank whose command is nil never starts.
func launch(t testing.TB, size, perNode int, command func(rank int) []string) *job {
	j, name := &job{t: t}, rand.Int()
	for i := range size {
		args := command(i)
		if args == nil {
			j.ranks = append(j.ranks, nil)
			continue
		}
		r := &rank{Cmd: testkit.Command(t, args[0], args[1:]...)}
		r.Stdout, r.Stderr = &r.stdout, &r.stderr
		r.Env = append(r.Env, strings.Fields(fmt.Sprintf("RANK=%d WORLD_SIZE=%d LOCAL_WORLD_SIZE=%[2]d GPUFEED_NODE=node%d GPUFEED_JOB=%d", i, size, i/perNode, name))...)
		testkit.Must(t, r.Start())
		j.ranks = append(j.ranks, r)
	}
	return j
}

func gpufeed(args ...string) []string {
	return append([]string{testkit.Binary()}, append(args, "--format", "json")...)
}

func all(command []string) func(int) []string { return func(int) []string { return command } }

// finish waits for the ranks that are left. All must exit with code, and only the speaker may print.
func (j *job) finish(speaker, code int) (spoken testkit.Result) {
	j.t.Helper()
	for i, r := range j.ranks {
		if r == nil {
			continue
		}
		_ = r.Wait() // the exit code is checked below
		got := testkit.Result{Stdout: r.stdout.String(), Stderr: r.stderr.String(), Code: r.ProcessState.ExitCode()}
		if got.Want(j.t, code); i == speaker {
			spoken = got
		} else if got.Stdout != "" || got.Stderr != "" && speaker == 0 {
			j.t.Errorf("rank %d spoke: %s%s", i, got.Stdout, got.Stderr)
		}
	}
	return spoken
}

func (j *job) result(speaker, code int) (r result.Result) {
	j.t.Helper()
	j.finish(speaker, code).JSON(j.t, &r)
	return r
}

// drop signals a rank, and expects no more of it.
func (j *job) drop(i int, signal os.Signal) {
	testkit.Must(j.t, j.ranks[i].Process.Signal(signal))
	j.ranks[i] = nil
}

// mounts mirrors one folder once for each node, as a shared file system does.
func mounts(t testing.TB, nodes int) (source string, each []*slowfs.Mount) {
	source = t.TempDir()
	for range nodes {
		each = append(each, slowfs.Temp(t, source, slowfs.Faults{}))
	}
	return source, each
}

func mount(t testing.TB) *slowfs.Mount { return slowfs.Temp(t, t.TempDir(), slowfs.Faults{}) }

func wantEmpty(t testing.TB, dir string) {
	t.Helper()
	if left, err := os.ReadDir(dir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

// awaitSaved waits until the result that a soak keeps at path is as wanted.
func awaitSaved(t testing.TB, path, what string, wanted func(*result.Soak) bool) {
	t.Helper()
	testkit.Eventually(t, what, func() bool {
		var r result.Result
		data, _ := os.ReadFile(path)
		return json.Unmarshal(data, &r) == nil && r.Soak != nil && wanted(r.Soak)
	})
}

// casting says who played what: "dataset on node0 node1; checkpoint on node2".
func casting(p result.Phase) string {
	var roles []string
	for _, r := range p.Roles {
		words := []string{r.Name, "on"}
		for _, n := range r.Nodes {
			words = append(words, n.Node)
		}
		roles = append(roles, strings.Join(words, " "))
	}
	return strings.Join(roles, "; ")
}
