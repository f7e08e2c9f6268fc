//go:build acceptance

package pack_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

// The job's one changed line is ImageFolder to PackedFolder, and the pack command is the one that run printed.
func TestPackingCuresTheMetadataVerdict(t *testing.T) {
	files := map[string]string{}
	for i := range 1600 {
		files[fmt.Sprintf("images/class%d/%d.pgm", i%4, i)] = fmt.Sprintf("P5 1 1 255 %c", '0'+i%64)
	}
	var faults slowfs.Faults
	faults.Delay[slowfs.Open] = 5 * time.Millisecond
	mount := slowfs.Temp(t, testkit.Tree(t, files), faults)
	type diagnosis struct {
		Verdict string
		Lost    float64 `json:"lost_ratio"`
		Causes  []struct{ Change []string }
	}
	diagnose := func(reader, root string) (d diagnosis, trained string) {
		recording := filepath.Join(t.TempDir(), "run")
		job := testkit.Gpufeed(t, "run", "-o", recording, "--", testkit.Python(), "train.py", reader, root).Want(t, 0)
		testkit.Gpufeed(t, "report", recording, "--format", "json").Want(t, 0).JSON(t, &d)
		t.Logf("%s: %s, with %.1f%% lost", reader, d.Verdict, 100*d.Lost)
		return d, job.Stdout
	}

	before, want := diagnose("ImageFolder", mount.Dir+"/images")
	if before.Verdict != "storage-metadata" {
		t.Fatalf("the verdict before packing is %s", before.Verdict)
	}
	advice := strings.Fields(before.Causes[0].Change[0])
	testkit.Gpufeed(t, advice[1:]...).Want(t, 0)
	after, got := diagnose("PackedFolder", advice[3])
	if after.Verdict == "storage-metadata" || after.Verdict == "unknown" || after.Lost > before.Lost/2 || got != want {
		t.Errorf("after packing the verdict is %s, and the job saw %q in place of %q", after.Verdict, got, want)
	}
}

func tokenRows(t *testing.T) string {
	var rows strings.Builder
	for i := range 300_000 {
		fmt.Fprintf(&rows, `{"input_ids": [%d%s]}`+"\n", i, strings.Repeat(",7", i%90))
	}
	return testkit.Tree(t, map[string]string{"rows.jsonl": rows.String()})
}

func TestSignalsAtRandomMoments(t *testing.T) {
	tree, corpus := photos(t, 8000), tokenRows(t)
	random := rand.New(rand.NewPCG(1, 1))
	for format, src := range map[string]string{"webdataset": tree, "arrow": tree, "megatron": corpus} {
		whole, began := t.TempDir(), time.Now()
		testkit.Gpufeed(t, "pack", src, whole, "--to", format).Want(t, 0)
		span := time.Since(began)
		for range 5 {
			dir := t.TempDir()
			// Whenever verify passes, the pack must be the whole one.
			for try := 0; testkit.Gpufeed(t, "verify", dir).Code != 0; try++ {
				cmd := testkit.Command(t, testkit.Binary(), "pack", src, dir, "--to", format)
				testkit.Must(t, cmd.Start())
				if try < 6 {
					time.Sleep(time.Duration(random.Int64N(int64(span))))
					_ = cmd.Process.Signal([]os.Signal{syscall.SIGKILL, syscall.SIGTERM}[try%2])
				}
				if err := cmd.Wait(); err != nil && try >= 6 {
					t.Fatalf("%s would not resume: %v", format, err)
				}
			}
			testkit.Finish(t, testkit.Command(t, "diff", "-r", "-x", "*[Uu][Nn][Ff][Ii][Nn]*", dir, whole)).Want(t, 0)
		}
	}
}

func TestRanksKilledAtRandomMoments(t *testing.T) {
	tree, corpus := photos(t, 8000), tokenRows(t)
	random := rand.New(rand.NewPCG(2, 2))
	for format, src := range map[string]string{"webdataset": tree, "arrow": corpus, "megatron": corpus} {
		whole, began := t.TempDir(), time.Now()
		testkit.Gpufeed(t, "pack", src, whole, "--to", format).Want(t, 0)
		span := time.Since(began)
		for range 2 {
			dir := t.TempDir()
			for try := 0; testkit.Gpufeed(t, "verify", dir).Code != 0; try++ {
				cmds := ranks(t, 1+random.IntN(4), src, dir, "--to", format, "--wait", "3s")
				if try == 4 {
					launch(t, 0, cmds)
					continue
				}
				for _, cmd := range cmds {
					testkit.Must(t, cmd.Start())
				}
				time.Sleep(time.Duration(random.Int64N(int64(span))))
				_ = cmds[random.IntN(len(cmds))].Process.Kill()
				for _, cmd := range cmds {
					_ = cmd.Wait()
				}
			}
			testkit.Finish(t, testkit.Command(t, "diff", "-r", "-x", "*[Uu][Nn][Ff][Ii][Nn]*", dir, whole)).Want(t, 0)
		}
	}
}

func TestARankWhoseStorageHangsIsNamed(t *testing.T) {
	src, dir, thaw := photos(t, 400), t.TempDir(), make(chan struct{})
	mount := slowfs.Temp(t, src, slowfs.Faults{Fail: func(op slowfs.Op, _ string) syscall.Errno {
		if op == slowfs.Read {
			<-thaw
		}
		return 0
	}})
	cmds := inFolders(ranks(t, 2, ".", dir, "--to", "webdataset", "--wait", "2s"), src, mount.Dir)
	testkit.Must(t, cmds[1].Start())
	got := testkit.Finish(t, cmds[0])
	close(thaw)
	_ = cmds[1].Wait()
	testkit.WantText(t, got.Want(t, 1).Stderr, "rank 1 on", "has not returned")
	testkit.Gpufeed(t, "verify", dir).Want(t, 3)
}

func TestRealLaunchers(t *testing.T) {
	src, alone := tokenRows(t), t.TempDir()
	testkit.Gpufeed(t, "pack", src, alone, "--to", "megatron").Want(t, 0)
	for _, launcher := range [][]string{
		{"mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3"},
		{testkit.Python(), "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "3", "--no-python"},
	} {
		dir := t.TempDir()
		cmd := testkit.Command(t, launcher[0], append(launcher[1:], testkit.Binary(), "pack", src, dir, "--to", "megatron")...)
		if out := testkit.Finish(t, cmd).Want(t, 0).Stdout; strings.Count(out, "by 3 ranks") != 1 {
			t.Errorf("%s printed:\n%s", launcher[0], out)
		}
		wantSameTree(t, dir, alone)
	}
}

func TestADiskThatIsReallyFull(t *testing.T) {
	disk := t.TempDir()
	if err := unix.Mount("tmpfs", disk, "tmpfs", 0, "size=3m"); err != nil {
		t.Skip("cannot mount a small disk: ", err)
	}
	defer unix.Unmount(disk, unix.MNT_DETACH) //nolint:errcheck // removing the folder reports a failure
	args := []string{"pack", photos(t, 3200), filepath.Join(disk, "packed"), "--to", "webdataset"}
	testkit.WantText(t, testkit.Gpufeed(t, args...).Want(t, 1).Stderr, "is full", "keeps the finished work")
	testkit.Gpufeed(t, "verify", args[2]).Want(t, 3)
	testkit.Must(t, unix.Mount("tmpfs", disk, "tmpfs", unix.MS_REMOUNT, "size=30m"))
	testkit.WantText(t, testkit.Gpufeed(t, args...).Want(t, 0).Stdout, "already packed")
	testkit.Gpufeed(t, "verify", args[2]).Want(t, 0)
}

func TestProgressOnATerminal(t *testing.T) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	testkit.Must(t, err)
	defer master.Close()
	testkit.Must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	testkit.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	testkit.Must(t, err)
	testkit.Must(t, unix.IoctlSetWinsize(int(master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 120}))

	var faults slowfs.Faults
	faults.Delay[slowfs.Open] = 30 * time.Millisecond // the time left appears after a second
	mount := slowfs.Temp(t, photos(t, 64), faults)
	cmd := testkit.Command(t, testkit.Binary(), "pack", mount.Dir, t.TempDir(), "--to", "arrow", "--workers", "1")
	cmd.Env, cmd.Stderr = append(cmd.Env, "TERM=xterm"), terminal
	testkit.Must(t, cmd.Start())
	testkit.Must(t, terminal.Close())
	var shown bytes.Buffer
	_, _ = shown.ReadFrom(master) // ends with EIO when the pack exits
	testkit.Must(t, cmd.Wait())
	testkit.WantText(t, shown.String(), "Packing", "█", "samples", "B/s", "left")
}
