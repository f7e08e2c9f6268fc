package pack_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func photos(t *testing.T, n int) string {
	files := map[string]string{}
	for i := range n {
		files[fmt.Sprintf("class%d/%d.jpg", i%4, i)] = strings.Repeat(fmt.Sprint(i), 1+i%300)
	}
	return testkit.Tree(t, files)
}

func wantSameTree(t *testing.T, a, b string) {
	t.Helper()
	testkit.Finish(t, testkit.Command(t, "diff", "-r", a, b)).Want(t, 0)
}

func TestPackVerifyUnpack(t *testing.T) {
	src, home := photos(t, 400), t.TempDir()
	dir, out := filepath.Join(home, "packed"), filepath.Join(home, "restored")
	testkit.WantText(t, testkit.Gpufeed(t, "pack", src, dir, "--to", "webdataset", "--dry-run").Want(t, 0).Stdout,
		"Would pack 400 samples into 4 webdataset shards", "class3 (100)", "under 1 KB", "jpg + cls 400", "shard-000003.tar 100")
	testkit.WantText(t, testkit.Gpufeed(t, "pack", src, dir, "--to", "webdataset").Want(t, 0).Stdout,
		"Packed 400 samples", `gpufeed.PackedFolder("`+dir+`", transform=transform)`, "shard-{000000..000003}.tar")
	testkit.WantText(t, testkit.Gpufeed(t, "verify", dir).Want(t, 0).Stdout, "is intact: 400 samples")
	testkit.WantText(t, testkit.Gpufeed(t, "unpack", dir, out).Want(t, 0).Stdout, "Restored 400 files")
	wantSameTree(t, src, out)

	shard := filepath.Join(dir, "shard-000001.tar")
	listing := testkit.Finish(t, testkit.Command(t, "tar", "-tf", shard)).Want(t, 0)
	if listing.Stderr != "" || strings.Count(listing.Stdout, "\n") != 200 {
		t.Errorf("tar lists:\n%s%s", listing.Stdout, listing.Stderr)
	}

	testkit.Must(t, os.Remove(shard))
	testkit.WantText(t, testkit.Gpufeed(t, "verify", dir).Want(t, 3).Stdout, "shard-000001.tar: missing", "among 100 files")
	var verdict struct {
		Schema   int
		OK       bool
		Problems []struct{ File, Kind string }
	}
	testkit.Gpufeed(t, "verify", dir, "--format", "json").Want(t, 3).JSON(t, &verdict)
	if got := fmt.Sprint(verdict); got != "{1 false [{shard-000001.tar missing}]}" {
		t.Errorf("the verdict is %s", got)
	}
	testkit.WantText(t, testkit.Gpufeed(t, "unpack", dir, t.TempDir()).Want(t, 1).Stdout, "100 of 400 files could not be restored")
}

func TestMistakes(t *testing.T) {
	src, dir := photos(t, 2), filepath.Join(t.TempDir(), "packed")
	for flags, message := range map[string]string{
		"":                                   "choose a format",
		"--to tar":                           "webdataset, arrow or megatron",
		"--to arrow --tokenizer t.json":      "no meaning with --to arrow",
		"--to megatron --seed 1":             "no meaning with --to megatron",
		"--to megatron --append-eod":         "--eod-id",
		"--to arrow --shards 0":              "above zero",
		"--to arrow --include [":             "not a valid pattern",
		"--to arrow --seed 1 --no-shuffle":   "no-shuffle",
		"--to arrow --shard-size enormous":   "shard-size",
		"--to webdataset --workers 0":        "--workers",
		"--to webdataset one-more-argument.": "takes a source",
	} {
		testkit.WantText(t, testkit.Gpufeed(t, append([]string{"pack", src, dir}, strings.Fields(flags)...)...).Want(t, 2).Stderr, message)
	}
	testkit.WantText(t, testkit.Gpufeed(t, "pack", dir, src, "--to", "arrow").Want(t, 1).Stderr, "not empty")
	testkit.WantText(t, testkit.Gpufeed(t, "verify", src).Want(t, 1).Stderr, "neither a pack nor a checkpoint")
	testkit.WantText(t, testkit.Gpufeed(t, "unpack", src, dir).Want(t, 1).Stderr, "not a pack")
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	src := testkit.Tree(t, map[string]string{"\x1b[2Jclass/\x1b]0;x.jpg": "x"})
	if out := testkit.Gpufeed(t, "pack", src, t.TempDir(), "--to", "arrow", "--dry-run").Want(t, 0).Stdout; strings.Contains(out, "\x1b") {
		t.Errorf("an escape code was printed: %q", out)
	}
}

func TestVerifyTakesACheckpoint(t *testing.T) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, name := range []string{"step/data.pkl", "step/data/0", "step/version"} {
		w, err := archive.CreateHeader(&zip.FileHeader{Name: name})
		testkit.Must(t, err)
		fmt.Fprint(w, "the bytes of ", name)
	}
	testkit.Must(t, archive.Close())
	whole := testkit.Tree(t, map[string]string{"step.pt": file.String()})
	testkit.WantText(t, testkit.Gpufeed(t, "verify", whole, "--format", "json").Want(t, 0).Stdout, `"kind": "checkpoint"`)
	damaged := testkit.Tree(t, map[string]string{"step.pt": strings.Replace(file.String(), "of step/data/0", "of step/data/1", 1)})
	testkit.Gpufeed(t, "verify", filepath.Join(damaged, "step.pt")).Want(t, 3)
}

// killAt runs a pack and kills it from inside its nth open of a source file.
func killAt(t *testing.T, mount *slowfs.Mount, n int64, args ...string) {
	cmd := testkit.Command(t, testkit.Binary(), args...)
	var opens atomic.Int64
	started := make(chan struct{})
	mount.Set(slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Open && opens.Add(1) == n {
			<-started
			_ = cmd.Process.Kill()
		}
		return 0
	}})
	testkit.Must(t, cmd.Start())
	close(started)
	_ = cmd.Wait()
	mount.Set(slowfs.Faults{})
}

func TestAKilledPackResumes(t *testing.T) {
	src, dir, fresh := photos(t, 400), t.TempDir(), t.TempDir()
	mount := slowfs.Temp(t, src, slowfs.Faults{})
	args := []string{"pack", mount.Dir, dir, "--to", "webdataset", "--workers", "1", "--format", "json"}
	killAt(t, mount, 250, args...)
	testkit.WantText(t, testkit.Gpufeed(t, "verify", dir).Want(t, 3).Stdout, "is unfinished")
	if shards, _ := filepath.Glob(filepath.Join(dir, "*.tar")); len(shards) > 0 {
		t.Errorf("a trainer would find %v", shards)
	}
	testkit.WantText(t, testkit.Gpufeed(t, args...).Want(t, 0).Stdout, `"resumed_samples": 200`)
	testkit.Gpufeed(t, "pack", src, fresh, "--to", "webdataset").Want(t, 0)
	wantSameTree(t, dir, fresh)
}

func TestFewDescriptors(t *testing.T) {
	files := map[string]string{}
	for i := range 1500 {
		files[fmt.Sprintf("%d/x.jpg", i)] = "x"
	}
	limited := `ulimit -n 512 && exec "$@"`
	args := []string{"-c", limited, "sh", testkit.Binary(), "pack", testkit.Tree(t, files), t.TempDir(), "--to", "arrow"}
	testkit.WantText(t, testkit.Finish(t, testkit.Command(t, "sh", args...)).Want(t, 0).Stdout, "Packed 1,500 samples")
}
