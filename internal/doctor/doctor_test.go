package doctor_test

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/gdstest"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

var update = flag.Bool("update", false, "rewrite the expected reports, and write any capture that is missing")

func render(t testing.TB, h survey.Host) string { return show(t, doctor.Audit(h).Document()) }

func show(t testing.TB, d report.Document) string {
	var out bytes.Buffer
	testkit.Must(t, report.WriteText(&out, d, report.Style{Width: 100}))
	return out.String()
}

func codes(findings []gds.Finding) []string {
	var list []string
	for _, f := range findings {
		list = append(list, f.Code)
	}
	return list
}

// The captures are version 1 files and are never rewritten.
func TestCapturesAndTheirHostsGiveTheExpectedReports(t *testing.T) {
	for name, live := range map[string]survey.Host{
		"server":    gdstest.Server(t).Survey(),
		"p2pdma":    gdstest.P2PDMA(t).Survey("/data"),
		"lustre":    gdstest.Lustre(t).Survey("/lustre/shards"),
		"container": gdstest.Container(t).Survey(),
	} {
		capture, expected := filepath.Join("testdata", name+".json"), filepath.Join("testdata", name+".txt")
		if *update {
			if _, err := os.Stat(capture); err != nil {
				testkit.Must(t, doctor.SaveCapture(capture, doctor.Node{Host: &live}))
			}
			testkit.Must(t, os.WriteFile(expected, []byte(render(t, live)), 0o644))
		}
		want, err := os.ReadFile(expected)
		testkit.Must(t, err)
		saved, err := doctor.LoadCaptures([]string{capture}, nil)
		testkit.Must(t, err)
		for from, h := range map[string]survey.Host{"host": live, "capture": *saved[0].Host} {
			if diff := cmp.Diff(string(want), render(t, h)); diff != "" {
				t.Errorf("%s, from its %s (-want +got):\n%s", name, from, diff)
			}
		}
	}
}

func TestEachGPUIsPairedWithTheDriveAndNICOnItsSwitch(t *testing.T) {
	pairings := doctor.Audit(gdstest.Server(t).Survey()).Pairings
	if len(pairings) != 8 {
		t.Fatalf("%d pairings, want 8", len(pairings))
	}
	for i, p := range pairings {
		n := string(rune('0' + i/2))
		if len(p.NVMe) != 1 || len(p.NIC) != 1 || p.NVMe[0].Name != "nvme"+n || p.NIC[0].Name != "mlx5_"+n || p.NVMe[0].Distance != "PIX" {
			t.Errorf("GPU%d: %+v", i, p)
		}
	}
}

func TestDistances(t *testing.T) {
	const gpuSwitch = "pci0000:00/0000:00:01.0/0000:01:00.0/"
	for want, drive := range map[string]struct {
		chain string
		numa  int
	}{
		"PIX":  {gpuSwitch + "0000:02:01.0/0000:04:00.0", 0},
		"PXB":  {gpuSwitch + "0000:02:01.0/0000:04:00.0/0000:05:00.0/0000:06:00.0", 0},
		"PHB":  {"pci0000:00/0000:00:02.0/0000:10:00.0", 0},
		"NODE": {"pci0000:40/0000:40:01.0/0000:41:00.0", 0},
		"SYS":  {"pci0000:80/0000:80:01.0/0000:81:00.0", 1},
	} {
		m := gdstest.NewMachine(t, "1.15.1")
		m.GPU(gpuSwitch+"0000:02:00.0/0000:03:00.0", "NVIDIA H200", 0)
		m.NVMe(drive.chain, 0, drive.numa)
		if got := doctor.Audit(m.Survey()).Pairings[0].NVMe[0].Distance; got != want {
			t.Errorf("%s: got %s", want, got)
		}
	}
}

func TestOnlyALinkBelowWhatBothEndsAllowIsDegraded(t *testing.T) {
	const gpu, drive, slot = "0000:01:00.0/", "0000:02:00.0/", "0000:00:02.0/"
	for name, c := range map[string]struct {
		files    []string
		degraded bool
	}{
		"a narrow drive in a wide slot": {nil, false},
		"an idle GPU":                   {[]string{gpu + "current_link_speed", "2.5 GT/s PCIe"}, false},
		"a slower slot":                 {[]string{drive + "current_link_speed", "16.0 GT/s PCIe", slot + "max_link_speed", "16.0 GT/s PCIe"}, false},
		"a virtual link":                {[]string{drive + "current_link_speed", "Unknown", drive + "max_link_width", "255"}, false},
		"a slowed drive":                {[]string{drive + "current_link_speed", "8.0 GT/s PCIe"}, true},
		"a narrowed GPU":                {[]string{gpu + "current_link_width", "8"}, true},
	} {
		m, _ := gdstest.Workstation(t)
		m.Write("sys/bus/pci/devices", c.files...)
		if got := slices.Contains(codes(doctor.Audit(m.Survey()).Warnings), "link-degraded"); got != c.degraded {
			t.Errorf("%s: degraded = %t", name, got)
		}
	}
}

func TestMultipath(t *testing.T) {
	type path struct{ transport, iface, state, access string }
	good := path{"rdma", "ib0", "live", "optimized"}
	for name, c := range map[string]struct {
		second path
		policy string
		want   []string
	}{
		"sound":                 {path{"rdma", "ib2", "live", "optimized"}, "round-robin", nil},
		"two ports of one card": {path{"rdma", "ib1", "live", "optimized"}, "round-robin", []string{"shared-adapter"}},
		"a VLAN on that card":   {path{"rdma", "ib1.7", "live", "optimized"}, "round-robin", []string{"shared-adapter"}},
		"idle second path":      {path{"rdma", "ib2", "live", "optimized"}, "numa", []string{"multipath-policy"}},
		"active and standby":    {path{"rdma", "ib2", "live", "non-optimized"}, "numa", nil},
		"reconnecting":          {path{"rdma", "ib2", "connecting", "optimized"}, "numa", []string{"path-down", "single-path"}},
		"inaccessible":          {path{"rdma", "ib2", "live", "inaccessible"}, "numa", []string{"path-down", "single-path"}},
		"tcp":                   {path{"tcp", "ib2", "live", "optimized"}, "queue-depth", []string{"nvme-tcp"}},
	} {
		m := gdstest.NewMachine(t, "1.15.1")
		m.NIC("pci0000:00/0000:00:01.0/0000:01:00.0", 0, 0)
		m.NIC("pci0000:00/0000:00:01.0/0000:01:00.1", 1, 0)
		m.NIC("pci0000:00/0000:00:02.0/0000:02:00.0", 2, 0)
		m.Link("sys/class/net/ib1.7/lower_ib1", "sys/class/net/ib1")
		m.Options.Interfaces = func() map[string]string {
			return map[string]string{"192.0.2.1": good.iface, "192.0.2.2": c.second.iface}
		}
		m.Fabric(1, good.transport, "traddr=192.0.2.42,host_traddr=192.0.2.1", good.state, good.access)
		m.Fabric(2, c.second.transport, "traddr=192.0.2.43,src_addr=192.0.2.2", c.second.state, c.second.access)
		m.Write("sys/class/nvme-subsystem/nvme-subsys9", "iopolicy", c.policy)
		if got := codes(doctor.Audit(m.Survey()).Multipath[0].Findings); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestLoadCaptureNamesWhatIsWrong(t *testing.T) {
	whole, err := os.ReadFile("testdata/server.json")
	testkit.Must(t, err)
	for content, want := range map[string]string{
		string(whole[:500]):          "not a whole capture",
		`{"properties": {}}`:         "--config",
		`{"schema": 2, "host": [1]}`: "upgrade gpufeed",
	} {
		_, err := load(t, content)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want it to say %q", err, want)
		}
	}
	if nodes, err := doctor.LoadCaptures([]string{"testdata/p2pdma.json"}, []string{"/other"}); err != nil || !strings.Contains(nodes[0].Error, "it has /data") {
		t.Errorf("a path outside the capture: %+v, %v", nodes, err)
	}
}

func load(t *testing.T, content string) ([]doctor.Node, error) {
	return doctor.LoadCaptures([]string{filepath.Join(testkit.Tree(t, map[string]string{"c": content}), "c")}, nil)
}

func FuzzAnyCaptureCanBeAudited(f *testing.F) {
	f.Add(`{"schema":1,"host":{"pci":[{"address":"a","kind":"gpu","parent":"b"},{"address":"b","kind":"bridge","parent":"a"}],"mounts":[{"type":"xfs"}]}}`)
	f.Add(`{"schema":1,"host":{"gpus":[{}],"nvme_subsystems":[{"paths":[{}]}],"mounts":[{"type":"ext4","block":{"kind":"md"}}]}}`)
	f.Add(`{"schema":1,"nodes":[{},{"host":{}},{"host":{"os":"a"}}]}`)
	f.Fuzz(func(t *testing.T, content string) {
		if nodes, err := load(t, content); err == nil && show(t, doctor.Compare(nodes).Document()) == "" {
			t.Error("the report is empty")
		}
	})
}
