package product_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

// bareHost returns a function that runs a gpufeed command line as an ordinary user, with
// no Python, a read-only home and working folder, and io_uring blocked. $DATA is writable.
func bareHost(t *testing.T) func(line string) testkit.Result {
	root, err := os.MkdirTemp("", "gpufeed-bare-") // others may not enter t.TempDir
	testkit.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	setUp := testkit.Command(t, "sh", "-ec", `mkdir bin home data data/images data/images/cat; cp "$1" bin/gpufeed; ln -s "$(command -v sleep)" bin
echo meow >data/images/cat/1.jpg; echo '{"text": "a"}' >data/text.jsonl; echo {} >data/tokenizer.json; chmod -R a+rwX .; chmod a-w home`, "-", testkit.Binary())
	setUp.Dir = root
	testkit.Finish(t, setUp).Want(t, 0)
	blocker := testkit.SharedLibrary(t, testkit.Repo("e2e", "bench", "testdata", "no_io_uring.c"), root, "no_io_uring.so")
	return func(line string) testkit.Result {
		cmd := testkit.Command(t, "/bin/sh", "-c", line)
		cmd.Dir = filepath.Join(root, "home")
		cmd.Env = strings.Fields(strings.ReplaceAll("PATH=@/bin HOME=@/home DATA=@/data TMPDIR=@/data GPUFEED_AGENT=@/data/agent.sock LD_PRELOAD=", "@", root) + blocker)
		if os.Geteuid() == 0 {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		}
		return testkit.Finish(t, cmd)
	}
}

func TestOnABareHostEachCommandWorksOrSaysWhatItLacks(t *testing.T) {
	if _, err := os.Stat("/dev/nvidiactl"); err == nil {
		t.Skip("this host has a GPU")
	}
	run := bareHost(t)
	for _, c := range []struct {
		line string
		code int
		want string
	}{
		{"gpufeed run -- sleep 0.1", 0, "could not be written, so the recording is in"},
		{"gpufeed run -o $DATA/run -- sleep 0.1; gpufeed report $DATA/run; gpufeed compare $DATA/run $DATA/run", 0, "the probe did not load. It needs Python 3.9"},
		{"gpufeed run -- python train.py", 127, "not found; check the name and PATH"},
		{"gpufeed report", 1, "there is no recording"},
		{"gpufeed attach $$ --for 1s", 0, "No GPU counters"},
		{"gpufeed agent --listen 127.0.0.1:0", 1, "choose another --state-dir"},
		{"gpufeed top --interval 100ms --window 200ms", 0, "no NVIDIA driver library"},
		{"gpufeed bench baseline --dir $DATA --size 8MiB --for 100ms", 0, "pread stood in for it"},
		{"gpufeed bench --dir .", 1, "choose one that you can write to"},
		{"gpufeed bench soak --dir $DATA --size 8MiB --for 1s", 0, "no error, timeout or lost mount"},
		{"gpufeed qualify --dir $DATA --only gds", 3, "no usable NVIDIA GPU"},
		{"gpufeed qualify --dir . --only baseline", 3, "not tested cannot make a scratch folder"},
		{"gpufeed doctor $DATA", 0, "No NVIDIA GPU is visible"},
		{"gpufeed prove -- sleep 0.1", 0, "eBPF needs root"},
		{"gpufeed prove --probe $DATA", 0, "no usable NVIDIA GPU"},
		{"gpufeed pack $DATA/images $DATA/packed --to webdataset && gpufeed verify $DATA/packed && gpufeed unpack $DATA/packed $DATA/out", 0, "Restored 1 file"},
		{"gpufeed pack $DATA/text.jsonl $DATA/tokens --to megatron --tokenizer $DATA/tokenizer.json", 1, "there is no python3 on PATH"},
		{"gpufeed checkpoint status && gpufeed checkpoint wait && gpufeed checkpoint drain", 0, "Nothing is pending"},
		{"gpufeed checkpoint latest $DATA", 3, "holds no checkpoint"},
	} {
		t.Run(c.line, func(t *testing.T) {
			got := run(c.line).Want(t, c.code)
			testkit.WantText(t, got.Stdout+got.Stderr, c.want)
		})
	}
}
