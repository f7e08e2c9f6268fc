package scratch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestOnlyAbandonedFoldersAreCleared(t *testing.T) {
	here, elsewhere := `{"version":1,"boot_id":"`+bootID()+`","locked":true}`, `{"version":1,"boot_id":"another node","locked":true}`
	outside := testkit.Tree(t, map[string]string{markerName: here, "data": "x"})
	dir := testkit.Tree(t, map[string]string{
		prefix + "1/" + markerName: here, prefix + "1/0/data": "x", // killed here
		prefix + "2/" + markerName:    elsewhere, // silent for long
		prefix + "3/" + markerName:    elsewhere, // alive on another node
		prefix + "4/results":          "the user's",
		prefix + "5/" + markerName:    `{"version":2}`,
		prefix + "mine/" + markerName: here,
	})
	long := time.Now().Add(-2 * silence)
	for _, name := range []string{"2/" + markerName, "4", "5/" + markerName} {
		testkit.Must(t, os.Chtimes(filepath.Join(dir, prefix+name), long, long))
	}
	testkit.Must(t, os.Symlink(outside, filepath.Join(dir, prefix+"6")))
	testkit.Must(t, os.Symlink(outside, filepath.Join(dir, prefix+"1/link")))

	live, err := New(dir)
	testkit.Must(t, err)
	if want := []string{filepath.Join(dir, prefix+"1"), filepath.Join(dir, prefix+"2")}; !slices.Equal(live.Cleared, want) {
		t.Errorf("cleared %v", live.Cleared)
	}
	second, err := New(dir)
	testkit.Must(t, err)
	if len(second.Cleared) > 0 {
		t.Errorf("cleared the live %v", second.Cleared)
	}
	testkit.Must(t, live.Close())
	testkit.Must(t, second.Close())
	if left, _ := os.ReadDir(dir); len(left) != 5 {
		t.Errorf("left %v", left)
	}
	if _, err := os.Stat(filepath.Join(outside, "data")); err != nil {
		t.Errorf("a link was followed: %v", err)
	}
}

func TestQuotaTakesTheLowerLimit(t *testing.T) {
	for q, want := range map[quota]allowance{
		{}: {bytes: -1, files: -1},
		{softSpace: 8, hardSpace: 10, space: 1024, hardFiles: 5, files: 2}: {bytes: 7 << 10, files: 3},
		{hardSpace: 1, space: 4096}:                                        {bytes: 0, files: -1},
	} {
		if got := q.allowance(""); got.bytes != want.bytes || got.files != want.files {
			t.Errorf("%+v leaves %+v", q, got)
		}
	}
}

// The script answers in lfs's formats, with a long path wrapped as lfs wraps it.
const fakeLFS = `#!/bin/sh
for last; do :; done
case $1$3 in
setstripe*) echo "$@" > "$last/asked" ;;
getstripe*) printf 'stripe_count:  -1 stripe_size:   4194304 pattern:       raid0 stripe_offset: -1\n' ;;
quota-u) printf '%s\n     1024*   0    9216       -      10       0     100       -\n' "$last" ;;
quota-g) exit 1 ;;
esac
`

func TestLustre(t *testing.T) {
	tools := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(tools, "lfs"), []byte(fakeLFS), 0o700))
	t.Setenv("PATH", tools)
	f, err := New(t.TempDir())
	testkit.Must(t, err)
	defer f.Close()

	testkit.Must(t, f.SetStripe(t.Context(), -1, 4<<20))
	if asked, _ := os.ReadFile(filepath.Join(f.Path, "asked")); string(asked) != "setstripe -c -1 -S 4194304 "+f.Path+"\n" {
		t.Errorf("lfs was asked %q", asked)
	}
	if stripe, err := f.Stripe(t.Context()); err != nil || stripe.Count != -1 || stripe.Size != 4<<20 {
		t.Errorf("%+v, %v", stripe, err)
	}
	for need, want := range map[Need]string{{Bytes: 7 << 20, Files: 90}: "", {Bytes: 8 << 20}: "your quota is 8 MiB", {Files: 91}: "your quota is 90 files"} {
		if err := f.CheckRoom(t.Context(), need, "lustre"); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", need, err, want)
		}
	}
}
