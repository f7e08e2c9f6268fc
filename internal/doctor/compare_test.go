package doctor_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpufeed/gpufeed/internal/doctor"
	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// servers are like nodes, which differ in all that like nodes do.
func servers(t *testing.T, n int) (nodes []doctor.Node) {
	data, err := os.ReadFile("testdata/server.json")
	testkit.Must(t, err)
	for i := range n {
		own := strings.NewReplacer("0000:", fmt.Sprintf("%04x:", i), "192.0.2.", fmt.Sprintf("10.0.%d.", i), "nvme0", fmt.Sprint("nvme9", i), "md0", fmt.Sprint("md", i)).Replace(string(data))
		loaded, err := load(t, own)
		testkit.Must(t, err)
		h := loaded[0].Host
		h.Name, h.GPUs[0].UUID = fmt.Sprintf("gpu%02d", i+1), fmt.Sprint("GPU-", i)
		for m := range h.Mounts {
			h.Mounts[m].Device = fmt.Sprint("0:", i+m)
			h.Mounts[m].Options = append(h.Mounts[m].Options, fmt.Sprint("clientaddr=10.0.0.", i))
		}
		h.Config.Files = append(h.Config.Files, config.File{Text: fmt.Sprintf(`{"logging": {"dir": "/log/%d"}, "properties": {"rdma_dev_addr_list": ["10.0.0.%[1]d"]}}`, i)})
		if i%2 == 1 {
			device(h, survey.KindGPU).Link.Speed = 2.5 // idle
			slices.Reverse(h.Mounts)
		}
		nodes = append(nodes, doctor.Node{Name: h.Name, Host: h})
	}
	return nodes
}

func device(h *survey.Host, kind string) *survey.PCIDevice {
	return &h.PCI[slices.IndexFunc(h.PCI, func(d survey.PCIDevice) bool { return d.Kind == kind })]
}

func TestWhatAlwaysDiffersIsIgnored(t *testing.T) {
	if c := doctor.Compare(servers(t, 4)); len(c.Groups) != 1 || len(c.Differences) > 0 || !strings.HasPrefix(c.Answer, "The 4 nodes audited are alike. 2 of 4 mounts") {
		t.Errorf("%s\n%+v", c.Answer, c.Differences)
	}
}

func TestTheOddNodeIsNamedWithWhatSetsItApart(t *testing.T) {
	for want, change := range map[string]func(*survey.Host){
		"gpu03 (NIC links)":               func(h *survey.Host) { device(h, survey.KindNIC).Link.Width = 4 },
		"gpu03 (GPU links)":               func(h *survey.Host) { device(h, survey.KindGPU).Link.Width = 8 },
		"gpu03 (GPUs to NIC, RDMA ports)": func(h *survey.Host) { h.RDMA[3].Active = false },
		"gpu03 (NVMe-oF)":                 func(h *survey.Host) { h.Subsystems[0].Paths[0].State = "connecting" },
		"gpu03 (kernel)":                  func(h *survey.Host) { h.Kernel += "-1" },
		"gpu03 (/home)": func(h *survey.Host) {
			h.Mounts = slices.DeleteFunc(h.Mounts, func(m survey.Mount) bool { return m.Point == "/home" })
		},
		"gpu03 (/home option nconnect)": func(h *survey.Host) {
			m := &h.Mounts[slices.IndexFunc(h.Mounts, func(m survey.Mount) bool { return m.Point == "/home" })]
			m.Options = append(m.Options, "nconnect=16")
		},
		"gpu03 (findings)": func(h *survey.Host) { h.Subsystems[0].Paths[0].Adapters = []string{"another"} },
	} {
		nodes := servers(t, 3)
		change(nodes[2].Host)
		if got := doctor.Compare(nodes).Answer; got != "1 of 3 nodes differs from the rest: "+want+"." {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}

// The capture is a version 1 file and is never rewritten.
func TestACaptureOfSeveralNodesGivesTheExpectedReport(t *testing.T) {
	const capture, expected = "testdata/nodes.json", "testdata/nodes.txt"
	if _, err := os.Stat(capture); err != nil && *update {
		var nodes []doctor.Node
		for _, name := range []string{"gpu10", "gpu9", "gpu8", "gpu7", "gpu2", "gpu1"} {
			loaded, err := doctor.LoadCaptures([]string{"testdata/p2pdma.json"}, nil)
			testkit.Must(t, err)
			loaded[0].Host.Name = name
			nodes = append(nodes, doctor.Node{Name: name, Host: loaded[0].Host})
		}
		nodes[2].Host.Config, device(nodes[4].Host, survey.KindNVMe).Link.Width = config.Config{}, 1
		testkit.Must(t, doctor.SaveCapture(capture, append(nodes, doctor.Node{Name: "gpu3", Error: "cannot look at /data"})...))
	}
	nodes, err := doctor.LoadCaptures([]string{capture}, nil)
	testkit.Must(t, err)
	c := doctor.Compare(nodes)
	if *update {
		testkit.Must(t, os.WriteFile(expected, []byte(show(t, c.Document())), 0o644))
	}
	want, err := os.ReadFile(expected)
	testkit.Must(t, err)

	result, err := json.Marshal(c)
	testkit.Must(t, err)
	again, err := load(t, string(result))
	testkit.Must(t, err)
	for _, got := range []doctor.Comparison{c, doctor.Compare(again)} {
		if diff := cmp.Diff(string(want), show(t, got.Document())); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
	if got := c.Incapable(gds.Read); !slices.Equal(got, []string{"/data on gpu8", "gpu3"}) {
		t.Errorf("incapable: %q", got)
	}
}

func TestCapturesOfOneHostAreToldApartByTheirFiles(t *testing.T) {
	nodes, err := doctor.LoadCaptures([]string{"testdata/p2pdma.json", "testdata/lustre.json", "testdata/p2pdma.json"}, nil)
	testkit.Must(t, err)
	if got := doctor.Compare(nodes).Answer; !strings.HasPrefix(got, "The 2 nodes are of 2 kinds.") || !strings.Contains(got, "@testdata/lustre.json") {
		t.Error(got)
	}
}
