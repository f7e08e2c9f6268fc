// Command bench measures gpufeed bench itself, and prints Markdown tables.
//
//	go run ./benchmarks/bench -gpufeed dist/gpufeed -dir /mnt/nvme fio
//	go run ./benchmarks/bench -gpufeed dist/gpufeed throttle like
//
// "fio" compares speed and CPU cost with fio at its best settings. "throttle"
// and "like" check accuracy on a FUSE mount of known speed; "like" needs a
// Python with PyTorch in $PYTHON. Run it from the top of the checkout. The
// comparison with gdsio is TestStagedAgainstGdsio in e2e/bench.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
)

type suite struct {
	gpufeed, dir string
	size         int64
	length       time.Duration
	rounds       int
	only         string
}

func main() {
	log.SetFlags(0)
	var s suite
	flag.StringVar(&s.gpufeed, "gpufeed", "gpufeed", "the binary to measure")
	flag.StringVar(&s.dir, "dir", os.TempDir(), "a folder on the storage to use")
	flag.Int64Var(&s.size, "size", 1<<30, "bytes in the working set")
	flag.DurationVar(&s.length, "for", 5*time.Second, "the length of each run")
	flag.IntVar(&s.rounds, "rounds", 3, "runs of each tool, taken in turn; the median is reported")
	flag.StringVar(&s.only, "only", "", "run only the rows whose name contains this")
	flag.Parse()

	dir, err := os.MkdirTemp(s.dir, "gpufeed-benchmark-")
	if err != nil {
		log.Fatal(err)
	}
	s.dir = dir
	parts := map[string]func() error{"fio": s.againstFio, "throttle": s.throttle, "like": s.like}
	for _, name := range flag.Args() {
		if parts[name] == nil {
			err = fmt.Errorf("there is no benchmark %q; choose fio, throttle or like", name)
		} else {
			err = parts[name]()
		}
		if err != nil {
			break
		}
	}
	_ = os.RemoveAll(dir)
	if err != nil {
		log.Fatal(err)
	}
}

// run decodes a command's JSON output.
func run(into any, program string, args ...string) error {
	return runWatched(into, exec.Command(program, args...), func(int) {})
}

// runWatched also calls watch once the command has started, and reaps it afterwards.
func runWatched(into any, cmd *exec.Cmd, watch func(pid int)) error {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Start()
	if err == nil {
		watch(cmd.Process.Pid)
		err = cmd.Wait()
	}
	if out := stdout.Bytes(); err == nil {
		err = json.Unmarshal(out[max(bytes.IndexByte(out, '{'), 0):], into)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, stderr.Bytes())
	}
	return nil
}

func (s suite) bench(args ...string) (r result.Result, err error) {
	err = run(&r, s.gpufeed, append([]string{"bench", "--format", "json"}, args...)...)
	return r, err
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
