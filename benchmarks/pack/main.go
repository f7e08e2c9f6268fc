// Command pack measures gpufeed pack beside its peers. Run it as root from the
// top of the checkout, with GPUFEED_BIN and PYTHON set; data.py makes the inputs.
//
//	go run ./benchmarks/pack cold FOLDER            small files, page cache dropped
//	go run ./benchmarks/pack slow FOLDER            small files, 2 ms an open through FUSE
//	go run ./benchmarks/pack tokens JSONL TOKENIZER the bare batch encoder
//	go run ./benchmarks/pack scale FOLDER           memory and time for 100,000 and 1,000,000 files, made there
//	go run ./benchmarks/pack large FOLDER           memory for a 10 GB file and corpus, made there
package main

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
	"github.com/gpufeed/gpufeed/internal/units"
)

// contender does the work once, writing into the empty folder out.
type contender struct {
	name string
	run  func(out string) measurement
}

type measurement struct {
	seconds float64
	memory  int64 // the peak resident set of the largest process
}

func main() {
	rounds := flag.Int("rounds", 3, "times to run each contender, in turn")
	only := flag.String("only", "", "run only the contenders whose names match this regular expression")
	flag.Parse()
	input := flag.Arg(1)
	var contenders []contender
	before := func() {}
	switch flag.Arg(0) {
	case "cold":
		contenders, before = smallFiles(input), dropCaches
	case "slow":
		var faults slowfs.Faults
		faults.Delay[slowfs.Open] = 2 * time.Millisecond
		mount := must(slowfs.New(input, must(os.MkdirTemp("", "slow")), faults))
		defer os.Remove(mount.Dir)
		defer mount.Close()
		contenders = smallFiles(mount.Dir)
	case "tokens":
		contenders = []contender{gpufeed("gpufeed", input, "--to", "megatron", "--tokenizer", flag.Arg(2), "--python", testkit.Python())}
		for _, batch := range []string{"32", "512"} { // small batches stay in the CPU's cache, and large ones share out evenly
			contenders = append(contenders, peer("encode_batch_fast of "+batch, func(string) []string { return []string{"encoder", input, flag.Arg(2), batch} }))
		}
	case "scale":
		for _, count := range []int{100_000, 1_000_000} {
			for _, format := range []string{"webdataset", "arrow"} {
				contenders = append(contenders, gpufeed(units.Count(count)+" to "+format, makeTree(input, count), "--to", format))
			}
		}
		before = dropCaches
	case "large":
		file, corpus := makeLarge(input)
		contenders = []contender{
			gpufeed("file to webdataset", file, "--to", "webdataset"), gpufeed("file to arrow", file, "--to", "arrow"),
			gpufeed("corpus to megatron", corpus, "--to", "megatron"), gpufeed("corpus to webdataset", corpus, "--to", "webdataset"),
		}
	default:
		log.Fatal("choose cold, slow, tokens, scale or large; see the top of benchmarks/pack/main.go")
	}
	chosen := must(regexp.Compile(*only))
	race(slices.DeleteFunc(contenders, func(c contender) bool { return !chosen.MatchString(c.name) }), *rounds, before)
}

// race prints each contender's median, and its time as a multiple of the first's.
func race(contenders []contender, rounds int, before func()) {
	seconds, memory := make([][]float64, len(contenders)), make([]int64, len(contenders))
	for range rounds {
		for i, c := range contenders {
			out := must(os.MkdirTemp("", "packed"))
			before()
			m := c.run(out)
			seconds[i], memory[i] = append(seconds[i], m.seconds), max(memory[i], m.memory)
			check(os.RemoveAll(out))
		}
	}
	median := func(i int) float64 { return slices.Sorted(slices.Values(seconds[i]))[rounds/2] }
	for i, c := range contenders {
		fmt.Printf("%-30s %7.2f s  %6.2fx  %8s  %.2f\n", c.name, median(i), median(i)/median(0), units.Bytes(memory[i]), seconds[i])
	}
}

func smallFiles(source string) []contender {
	return []contender{
		gpufeed("gpufeed", source, "--to", "webdataset"),
		{"GNU tar", func(out string) measurement {
			m, _ := execute("tar", "-cf", filepath.Join(out, "all.tar"), "-C", source, ".")
			return m
		}},
		{"GNU tar --sort=inode", func(out string) measurement {
			m, _ := execute("tar", "--sort=inode", "-b", "512", "-cf", filepath.Join(out, "all.tar"), "-C", source, ".")
			return m
		}},
		peer("ShardWriter", func(out string) []string { return []string{"shardwriter", source, out} }),
	}
}

// gpufeed is timed from its start to its exit, which includes syncing the pack to disk.
func gpufeed(name, source string, args ...string) contender {
	return contender{name, func(out string) measurement {
		m, _ := execute(cmp.Or(testkit.Binary(), "gpufeed"), append([]string{"pack", source, out}, args...)...)
		return m
	}}
}

// peer is timed by itself, so that starting Python is not held against it.
func peer(name string, args func(out string) []string) contender {
	return contender{name, func(out string) measurement {
		m, printed := execute(testkit.Python(), append([]string{testkit.Repo("benchmarks", "pack", "peers.py")}, args(out)...)...)
		m.seconds = must(strconv.ParseFloat(strings.TrimSpace(printed), 64))
		return m
	}}
}

func execute(program string, args ...string) (measurement, string) {
	var stdout, stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	began := time.Now()
	if err := cmd.Run(); err != nil {
		log.Panicf("%s: %v\n%s", cmd, err, &stderr)
	}
	return measurement{time.Since(began).Seconds(), cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss << 10}, stdout.String()
}

func dropCaches() {
	syscall.Sync()
	check(os.WriteFile("/proc/sys/vm/drop_caches", []byte("3"), 0))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
