package telemetry

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// load is what a host does in one second.
type load struct{ own, cpu, diskBusy, diskQueue, network float64 }

// watch plays seconds of load on a host with a 1 Gb/s link, an NFS mount and a RAID.
func watch(t *testing.T, phase *result.Phase, seconds ...load) *Watch {
	root := host.Root(testkit.Tree(t, map[string]string{
		"proc/net/dev": "", "proc/self/io": "", "sys/class/net/eth0/speed": "1000",
		"sys/class/block/md0/slaves/nvme0n1p1": "", "sys/class/block/md0/slaves/nvme1n1": "",
	}))
	w := New(root, []host.Mount{{Major: 9, Point: "/raid", Type: "xfs"}, {Point: "/nfs", Type: "nfs"}})
	w.cores = 4
	var sum load
	for i, l := range append([]load{{}}, seconds...) {
		sum = load{sum.own + l.own, sum.cpu + l.cpu, sum.diskBusy + l.diskBusy, sum.diskQueue + l.diskQueue, sum.network + l.network}
		for name, content := range map[string]string{
			"proc/stat":            fmt.Sprintf("cpu %.0f 0 0 %.0f 0 0 0 0 0 0", 400*sum.cpu, 400*(float64(i)-sum.cpu)),
			"proc/diskstats":       fmt.Sprintf("9 0 md0 0 0 0 0 0 0 0 0 0 %.0f %.0f\n8 0 sda 0 0 0 0 0 0 0 0 0 %d000 %[3]d00000", 1e3*sum.diskBusy, 1e3*sum.diskQueue, i),
			"proc/net/dev":         fmt.Sprintf("eth0: %.0f 0 0 0 0 0 0 0 0 0 0 0", sum.network),
			"proc/self/mountstats": fmt.Sprintf("device s:/x mounted on /nfs with fstype nfs statvers=1.1\n\tREAD: %d 0 0 0 0 0 0 %d", 100*i, 300*i),
		} {
			testkit.Must(t, os.WriteFile(root.Path(name), []byte(content), 0o600))
		}
		w.Sample()
		w.samples[i].at, w.samples[i].counters[counter{name: "own"}] = time.Unix(int64(i), 0), 4*sum.own
	}
	phase.Seconds = float64(len(seconds))
	w.Annotate(phase)
	return w
}

func TestWhatSaturatedFirst(t *testing.T) {
	calm, disk, link := load{cpu: 0.2}, load{diskBusy: 1, diskQueue: 30}, load{network: 120e6}
	both := load{diskBusy: 1, diskQueue: 30, network: 120e6}
	for name, c := range map[string]struct {
		role    result.Role
		seconds []load
		want    string
	}{
		"only a neighbour's disk":  {result.Role{}, []load{calm, calm}, "none"},
		"one request at a time":    {result.Role{}, []load{{diskBusy: 1, diskQueue: 1}}, "none"},
		"a blip":                   {result.Role{}, []load{calm, calm, disk, calm, calm}, "none"},
		"a neighbour's traffic":    {result.Role{}, []load{link, link}, "none"},
		"our traffic":              {result.Role{Tally: result.Tally{Bytes: 200e6}}, []load{link, link}, "network"},
		"the disk before the link": {result.Role{Tally: result.Tally{Bytes: 200e6}}, []load{disk, disk, both, both}, "disk"},
		"other processes":          {result.Role{}, []load{{cpu: 1}}, "cpu"},
		"all our cores":            {result.Role{}, []load{{own: 0.98, cpu: 1, diskBusy: 1, diskQueue: 30}}, "benchmark-cpu"},
		"one of our threads":       {result.Role{BusiestCPU: 0.99}, []load{disk}, "benchmark-cpu"},
	} {
		phase := result.Phase{Roles: []result.Role{c.role}}
		if watch(t, &phase, c.seconds...); phase.Saturation.Resource != c.want {
			t.Errorf("%s: %+v, want %s", name, phase.Saturation, c.want)
		}
	}
}

func TestSignalsAndTheirAbsence(t *testing.T) {
	phase := result.Phase{Roles: []result.Role{{Tally: result.Tally{Bytes: 2 << 30}, Operations: map[string]*result.Tally{"write": {}}}}}
	w := watch(t, &phase, load{own: 0.25, diskQueue: 2}, load{own: 0.25, diskQueue: 6})
	means := map[string]float64{}
	for _, s := range phase.Telemetry {
		means[s.Name+" "+s.Source] = s.Mean
	}
	if means["disk-queue md0"] != 4 || math.Abs(means["client-read-latency /nfs"]-0.003) > 1e-9 || phase.CPUSecondsPerGiB != 1 {
		t.Errorf("%v, and %v CPU seconds a GiB", means, phase.CPUSecondsPerGiB)
	}
	if phase.Unmeasured["write-amplification"] == "" || len(phase.Unmeasured) != 1 {
		t.Errorf("unmeasured: %v", phase.Unmeasured)
	}
	if drives := w.drives(); !slices.Equal(drives, []string{"nvme0n1", "nvme1n1"}) {
		t.Errorf("drives: %v", drives)
	}
}

func TestWearComesOnlyFromTheOCPLog(t *testing.T) {
	var health, ocp page
	binary.LittleEndian.PutUint64(health[48:], 2)
	binary.LittleEndian.PutUint64(ocp[:], 3_072_000)
	if _, err := parseWear(&health, &ocp); err == nil {
		t.Error("a vendor's own page was believed")
	}
	copy(ocp[496:], ocpGUID)
	if got, err := parseWear(&health, &ocp); err != nil || got.media/got.host != 3 {
		t.Errorf("%+v, %v", got, err)
	}
	var c adminCommand
	if unsafe.Sizeof(c) != 72 || unsafe.Offsetof(c.address) != 24 || unsafe.Offsetof(c.length) != 36 || unsafe.Offsetof(c.words) != 40 {
		t.Error("adminCommand is not laid out as nvme_passthru_cmd")
	}
}
