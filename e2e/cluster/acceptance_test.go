//go:build acceptance

package cluster_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/qualify"
	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/testkit/slowfs"
)

func check(l qualify.Line, name string) qualify.Check {
	for _, c := range l.Checks {
		if c.Name == name {
			return c
		}
	}
	return qualify.Check{Evidence: l.Evidence, Measured: new(math.NaN())}
}

func TestSharedBandwidthFailsQoSAndSeparateLimitsPassIt(t *testing.T) {
	for code, faults := range map[int]slowfs.Faults{3: {SharedRate: 120e6}, 0: {ReadRate: 80e6, WriteRate: 40e6}} {
		m := mount(t)
		m.Set(faults)
		l := launch(t, 2, 1, all(qualifying(t, m.Dir, "qos: {for: 6s}", "qos", "--size", "64MiB"))).report(code).Lines[1]
		t.Logf("%s: %s", l.Status, l.Evidence)
		if reserved := check(l, "reserved"); reserved.Status != l.Status {
			t.Errorf("%+v", reserved)
		}
	}
}

func TestFailoverIsTheLengthOfThePlantedFreeze(t *testing.T) {
	for freeze, code := range map[time.Duration]int{300 * time.Millisecond: 0, 2 * time.Second: 3} {
		m, trigger := mount(t), filepath.Join(t.TempDir(), "down")
		j := launch(t, 2, 1, all(qualifying(t, m.Dir, "failover: {for: 3s, down: 'touch "+trigger+"'}", "failover")))
		testkit.Eventually(t, "the command", func() bool { return syscall.Access(trigger, 0) == nil })
		m.Freeze()
		time.Sleep(freeze)
		m.Thaw()
		gap := *check(j.report(code).Lines[4], "gap").Measured
		if t.Logf("a freeze of %v was measured as %.3f s", freeze, gap); !(math.Abs(gap/freeze.Seconds()-1) <= 0.1) {
			t.Fail()
		}
	}
}

func TestStarvedGPUsFailTheirLine(t *testing.T) {
	for rate, code := range map[float64]int{0: 0, 100e6: 3} {
		m := mount(t)
		m.Set(slowfs.Faults{ReadRate: rate})
		l := launch(t, 1, 1, all(qualifying(t, m.Dir, "gpu: {for: 4s, gpus: 1}", "gpu", "--size", "64MiB"))).report(code).Lines[2]
		t.Logf("%s: %s", l.Status, l.Evidence)
	}
}

func TestAPlantedRampIsNamedAsFirstToSaturate(t *testing.T) {
	var began atomic.Int64
	exporter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		began.CompareAndSwap(0, time.Now().UnixMilli())
		seconds := float64(time.Now().UnixMilli()-began.Load()) / 1000
		fmt.Fprintf(w, "buffer_bytes{port=\"1\"} %g\ncontroller_cpu %g\nssd_queue 20\n", min(seconds/3, 1)*16e6, min(0.5+seconds/12, 1))
	}))
	defer exporter.Close()
	scenario := file(t, fmt.Sprintf(`
for: 7s
roles: [{role: dataset, size: 8MiB, rate: 200/s}]
telemetry:
  - {name: controller CPU, endpoint: %q, metric: controller_cpu, limit: 100%%, every: 250ms}
  - {name: switch buffer, endpoint: %[1]q, metric: buffer_bytes, limit: 16MB, every: 250ms}
  - {name: SSD queue, endpoint: %[1]q, metric: ssd_queue, limit: 64}`, exporter.URL))
	s := launch(t, 2, 1, all(gpufeed("bench", scenario, "--dir", mount(t).Dir))).result(0, 0).Phases[0].Saturation
	if t.Log(s.Evidence); s.Resource != "switch buffer" || s.At < 2 || s.At > 3.2 {
		t.Errorf("%+v", s)
	}
}

func TestASlowNodeIsNamedAndHoldsEveryGPUBack(t *testing.T) {
	_, nodes := mounts(t, 4)
	for i, m := range nodes {
		m.Set(slowfs.Faults{ReadRate: []float64{40e6, 40e6, 10e6, 40e6}[i]})
	}
	run := func(scenario string) result.Result {
		path := file(t, "size: 8MiB\nfor: 4s\n"+scenario)
		r := launch(t, 4, 1, func(i int) []string { return gpufeed("bench", path, "--dir", nodes[i].Dir) }).result(0, 0)
		testkit.WantText(t, r.Summary, "Slower than the rest: node2.")
		return r
	}
	run("roles: [{role: dataset}]")
	// Each GPU asks for 20 MB/s, of which one gets half.
	train := run("train: {gpus: 1, compute: 20ms, batch: 4, sample_size: 100KB, readers: 2, scale: 100%}")
	if got := train.Train.Utilisation; math.Abs(got-0.5) > 0.05 {
		t.Errorf("utilisation is %v", got)
	}
	for _, n := range train.Phases[0].Roles[0].Nodes {
		if n.BytesPerSecond > 12e6 {
			t.Errorf("%s ran ahead of the barrier, at %v", n.Node, n.BytesPerSecond)
		}
	}
}

func TestReadersKnowWhenOtherHostsAreWriting(t *testing.T) {
	m := mount(t)
	m.Set(slowfs.Faults{SharedRate: 100e6})
	p := launch(t, 2, 1, all(gpufeed("bench", "--dir", m.Dir, "--size", "32MiB", "--for", "4s"))).result(0, 0).Phases[1]
	var writing float64
	for _, b := range p.Roles[1].Bursts {
		writing += b.Seconds
	}
	reads := p.Roles[0]
	if math.Abs(reads.InsideBursts.Seconds/writing-1) > 0.05 || reads.InsideBursts.BytesPerSecond > reads.OutsideBursts.BytesPerSecond/2 {
		t.Errorf("bursts took %v s; readers saw %v s, at %v against %v", writing, reads.InsideBursts.Seconds, reads.InsideBursts.BytesPerSecond, reads.OutsideBursts.BytesPerSecond)
	}
}

func TestARankThatHangsIsNamedInTime(t *testing.T) {
	for want, plant := range map[string]func(*job, *slowfs.Mount){
		"rank 1 on node1 was silent for 3s": func(j *job, _ *slowfs.Mount) { j.drop(1, syscall.SIGSTOP) },
		"rank 1 on node1: the storage is not answering: no I/O completed for 3s": func(j *job, m *slowfs.Mount) {
			m.Freeze()
			j.ranks[1] = nil // it cannot exit while FUSE holds its threads
		},
	} {
		source, nodes := mounts(t, 3)
		j := underWay(t, source, func(i int) string { return nodes[i].Dir }, "--wait", "3s")
		began := time.Now()
		plant(j, nodes[1])
		r := j.result(0, 1)
		nodes[1].Thaw()
		if testkit.WantText(t, r.Summary, "Partial result", want); time.Since(began) > 30*time.Second {
			t.Errorf("it took %v", time.Since(began))
		}
		wantEmpty(t, source)
	}
}

func TestARankThatNeverArrivesLeavesAPartialResult(t *testing.T) {
	dir := t.TempDir()
	command := gpufeed("bench", file(t, counted), "--dir", dir, "--wait", "2s")
	r := launch(t, 3, 1, func(i int) []string { return [][]string{command, nil, command}[i] }).result(0, 1)
	testkit.WantText(t, r.Summary+casting(r.Phases[0]), "Partial result: rank 1 did not arrive within 2s", "dataset on node0; checkpoint on node2")
	wantEmpty(t, dir)
}

func TestASoakOutlivesAFreezeAndLogsIt(t *testing.T) {
	m, saved := mount(t), filepath.Join(t.TempDir(), "soak.json")
	scenario := file(t, "for: 22s\nsoak: {round: 1s, timeout: 2s}\nroles: [{role: dataset, size: 1MiB, rate: 200/s, verify: true}]")
	j := launch(t, 1, 1, all(gpufeed("bench", scenario, "--dir", m.Dir, "-o", saved)))
	for i, freeze := range []time.Duration{time.Second, 12 * time.Second} {
		awaitSaved(t, saved, "some rounds", func(s *result.Soak) bool { return s.Rounds > 2*i })
		m.Freeze()
		time.Sleep(freeze)
		m.Thaw()
	}
	s := j.result(0, 3).Soak
	if first := s.Events[0]; first.Kind != result.EventPause || math.Abs(first.Seconds-1) > 0.1 || s.Counts[result.EventTimeout] == 0 || s.Counts[result.EventRecovery] == 0 {
		t.Errorf("%+v", s)
	}
}

// Each rank has a network of its own, joined to the others by a bridge, and a mount table of its own.
func TestRanksInSeparateNetworkNamespaces(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("network namespaces need root")
	}
	const script = `
mount -t tmpfs tmpfs /run
ip link add bridge type bridge && ip link set bridge up
for r in 0 1 2; do
  ip netns add n$r
  ip link add v$r master bridge type veth peer name eth0 netns n$r && ip link set v$r up
  ip -n n$r address add 10.77.0.$((r+1))/24 dev eth0 && ip -n n$r link set eth0 up && ip -n n$r link set lo up
done
for r in 1 2 0; do
  RANK=$r WORLD_SIZE=3 GPUFEED_NODE=node$r ip netns exec n$r sh -c "[ $r != 2 ] || $FAULT; exec \"\$@\"" - "$@" &
done
wait $!; code=$?; wait; exit $code`
	for fault, want := range map[string]string{
		"true":                        "dataset on node0 node1; checkpoint on node2",
		"ip link set eth0 down":       "rank 2 on node2 saw the folder but did not reach rank 0",
		"mount -t tmpfs tmpfs $SHARE": "is not shared: it is on tmpfs, which other nodes cannot see",
	} {
		dir := t.TempDir()
		cmd := testkit.Command(t, "unshare", append([]string{"--net", "--mount", "sh", "-c", script, "-"}, gpufeed("bench", file(t, counted), "--dir", dir, "--wait", "3s")...)...)
		cmd.Env = append(cmd.Env, "FAULT="+fault, "SHARE="+dir)
		got := testkit.Finish(t, cmd)
		var r result.Result
		got.JSON(t, &r)
		if testkit.WantText(t, casting(r.Phases[0])+got.Stderr, want); r.Complete != (fault == "true") {
			t.Errorf("%s: complete is %v", fault, r.Complete)
		}
		wantEmpty(t, dir)
	}
}
