//go:build acceptance

package product_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const trainAndSave = `
import gpufeed, torch
for batch in torch.utils.data.DataLoader(range(5)):
    pass
gpufeed.save({"last": batch}, "model.pt")
gpufeed.wait()
print(torch.load("model.pt")["last"].item())`

// shell runs a script in an empty folder, with dir first on PATH and nothing that points at the checkout.
func shell(t *testing.T, dir, script string, args ...string) testkit.Result {
	t.Helper()
	cmd := testkit.Command(t, "bash", append([]string{"-ec", script, "bash"}, args...)...)
	cmd.Dir = t.TempDir()
	cmd.Env = append(cmd.Env, "GPUFEED_BIN=", "PYTHONPATH=", "PATH="+dir+":"+os.Getenv("PATH"))
	return testkit.Finish(t, cmd).Want(t, 0)
}

func TestEachWayOfInstallingWorksOutsideTheCheckout(t *testing.T) {
	commit := strings.TrimSpace(shell(t, "", `git -C "$1" rev-parse --short=12 HEAD`, testkit.Repo()).Stdout)
	for name, install := range map[string]string{
		"wheel":      `pip wheel -q --no-index "$1" && pip install -q --no-index gpufeed-*.whl`,
		"git":        `pip install -q --no-index "git+file://$1"`,
		"go install": `git clone -q "$1" clone && GOBIN=$2 CGO_ENABLED= go install -C clone -buildvcs=true ./cmd/gpufeed`,
	} {
		t.Run(name, func(t *testing.T) {
			env := t.TempDir()
			bin := filepath.Join(env, "bin")
			shell(t, bin, `"$1" -m venv --system-site-packages "$2"`, testkit.Python(), env)
			shell(t, bin, install, testkit.Repo(), bin)
			r := shell(t, bin, `gpufeed version && gpufeed run -- python -c "$1"`, trainAndSave)
			if !strings.Contains(r.Stdout, commit) || !strings.HasSuffix(r.Stdout, "\n4\n") || !strings.Contains(r.Stderr, "5 batches") {
				t.Errorf("%+v", r)
			}
			if name != "go install" { // pip gives the package too, which finds its binary without PATH
				shell(t, "", `"$1/python" -c "$2"`, bin, trainAndSave)
			}
		})
	}
}
