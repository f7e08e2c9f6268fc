package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
)

// Pairing names the drives and NICs nearest one GPU.
type Pairing struct {
	GPU   string `json:"gpu"` // PCI address
	Index int    `json:"index"`
	NVMe  []Peer `json:"nvme,omitempty"`
	NIC   []Peer `json:"nic,omitempty"`
}

// Peer is a device and its distance from a GPU.
type Peer struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Distance is PIX, PXB, PHB, NODE or SYS, as in nvidia-smi topo.
	Distance string `json:"distance"`
	// Hops counts the bridges between the two.
	Hops int `json:"hops"`
}

// distances are in order, nearest first.
var distances = []struct{ name, meaning string }{
	{"PIX", "one switch"}, {"PXB", "several switches"}, {"PHB", "through the root complex"},
	{"NODE", "between root complexes"}, {"SYS", "between NUMA nodes"},
}

// tree is the PCI hierarchy, cut down to what matters for storage.
type tree struct {
	host    survey.Host
	devices map[string]survey.PCIDevice
}

func newTree(h survey.Host) tree {
	t := tree{host: h, devices: map[string]survey.PCIDevice{}}
	for _, d := range h.PCI {
		t.devices[d.Address] = d
	}
	return t
}

const maxDepth = 32 // a capture is input, and could hold a loop

// above lists what lies above a device, from its root complex down.
func (t tree) above(d survey.PCIDevice) []string {
	var chain []string
	for ok := true; ok && len(chain) < maxDepth; d, ok = t.devices[d.Parent] {
		chain = append(chain, d.Parent)
	}
	slices.Reverse(chain)
	return chain
}

func (t tree) ofKind(kind string) []survey.PCIDevice {
	return slices.DeleteFunc(slices.Clone(t.host.PCI), func(d survey.PCIDevice) bool { return d.Kind != kind })
}

func (t tree) between(gpu, device survey.PCIDevice) (rank, hops int) {
	a, b := t.above(gpu), t.above(device)
	shared := 0
	for shared < min(len(a), len(b)) && a[shared] == b[shared] {
		shared++
	}
	hops = len(a) + len(b) - 2*max(shared, 1)
	switch {
	case shared >= 2 && hops <= 2: // the two downstream ports of one switch
		return 0, hops
	case shared >= 2:
		return 1, hops
	case gpu.NUMA != nil && device.NUMA != nil && *gpu.NUMA != *device.NUMA:
		return 4, hops
	case shared == 1:
		return 2, hops
	}
	return 3, hops
}

func (t tree) pairings() []Pairing {
	drives, nics := t.ofKind(survey.KindNVMe), t.ofKind(survey.KindNIC)
	if rdma := slices.DeleteFunc(slices.Clone(nics), func(d survey.PCIDevice) bool { return !t.hasRDMA(d) }); len(rdma) > 0 {
		nics = rdma // a management port is no use, however near
	}
	pairings := []Pairing{}
	for i, gpu := range t.ofKind(survey.KindGPU) {
		pairings = append(pairings, Pairing{GPU: gpu.Address, Index: i, NVMe: t.nearest(gpu, drives), NIC: t.nearest(gpu, nics)})
	}
	return pairings
}

func (t tree) hasRDMA(nic survey.PCIDevice) bool {
	return slices.ContainsFunc(t.host.RDMA, func(p survey.RDMAPort) bool {
		adapter, _, _ := strings.Cut(p.Name, ":")
		return p.Active && slices.Contains(nic.Names, adapter)
	})
}

// nearest returns every device that ties for the least distance.
func (t tree) nearest(gpu survey.PCIDevice, devices []survey.PCIDevice) []Peer {
	var peers []Peer
	least := 0
	for _, d := range devices {
		rank, hops := t.between(gpu, d)
		if cost := rank*1000 + hops; peers == nil || cost < least {
			peers, least = []Peer{}, cost
		} else if cost > least {
			continue
		}
		peers = append(peers, Peer{Name: t.name(d), Address: d.Address, Distance: distances[rank].name, Hops: hops})
	}
	return peers
}

// name calls a device what its user does. GPUs are numbered by address, as nvidia-smi numbers them.
func (t tree) name(d survey.PCIDevice) string {
	switch {
	case d.Kind == survey.KindGPU:
		return fmt.Sprint("GPU", slices.IndexFunc(t.ofKind(d.Kind), func(gpu survey.PCIDevice) bool { return gpu.Address == d.Address }))
	case len(d.Names) > 0:
		return d.Names[0]
	case t.isSwitch(d):
		return "switch"
	}
	return d.Kind
}

// isSwitch reports whether a bridge is a switch's upstream port. Below the root complex, bridges
// alternate: root port, upstream port, downstream port, upstream port and so on.
func (t tree) isSwitch(d survey.PCIDevice) bool {
	return d.Kind == survey.KindBridge && len(t.above(d))%2 == 0
}

func spell(l survey.Link) string {
	generation := slices.Index([]float64{2.5, 5, 8, 16, 32, 64, 128}, l.Speed) + 1
	if generation == 0 {
		return fmt.Sprintf("%g GT/s x%d", l.Speed, l.Width)
	}
	return fmt.Sprintf("Gen%d x%d", generation, l.Width)
}

// linkTrouble judges the link above a device, and returns "" for a sound one. A port that faces
// down is not judged: it is rightly narrower than its best when a narrow device sits in it.
func (t tree) linkTrouble(d survey.PCIDevice) string {
	if d.Link.Width == 0 || d.Best.Width == 0 || d.Kind == survey.KindBridge && !t.isSwitch(d) {
		return ""
	}
	possible := d.Best
	if slot := t.devices[d.Parent].Best; slot.Width > 0 {
		possible = survey.Link{Speed: min(d.Best.Speed, slot.Speed), Width: min(d.Best.Width, slot.Width)}
	}
	switch {
	case d.Link.Width < possible.Width, d.Link.Speed < possible.Speed && d.Kind != survey.KindGPU:
		return "degraded"
	case d.Link.Speed < possible.Speed: // an idle GPU slows its link to save power
		return "idle or degraded"
	case possible != d.Best:
		return "limited by its slot"
	}
	return ""
}

func (t tree) linkFindings() []gds.Finding {
	var found []gds.Finding
	for _, d := range t.host.PCI {
		if t.linkTrouble(d) == "degraded" {
			found = append(found, gds.Finding{
				Code: "link-degraded", Severity: gds.Warning, Evidence: d.Address,
				Summary: fmt.Sprintf("The link of %s runs at %s, though it is made for %s", t.name(d), spell(d.Link), spell(d.Best)),
				Remedy:  "Reseat the card, riser or cable, and check the slot's lane settings in the firmware.",
			})
		}
	}
	return found
}

// draw returns the tree as text. Ports that only lead on are left out.
func (t tree) draw() string {
	var roots []string
	for _, d := range t.host.PCI {
		roots = gds.Union(roots, t.above(d)[0])
	}
	var out strings.Builder
	for _, root := range roots {
		children := t.shownUnder(root, 0)
		out.WriteString(root)
		if len(children) > 0 && children[0].NUMA != nil {
			fmt.Fprintf(&out, "  NUMA node %d", *children[0].NUMA)
		}
		out.WriteString("\n")
		t.drawBranches(&out, children, "", 0)
	}
	return out.String()
}

func (t tree) shownUnder(parent string, depth int) []survey.PCIDevice {
	var shown []survey.PCIDevice
	for _, d := range t.host.PCI {
		switch {
		case d.Parent != parent || depth > maxDepth:
		case d.Kind == survey.KindBridge && !t.isSwitch(d):
			shown = append(shown, t.shownUnder(d.Address, depth+1)...)
		default:
			shown = append(shown, d)
		}
	}
	return shown
}

func (t tree) drawBranches(out *strings.Builder, devices []survey.PCIDevice, indent string, depth int) {
	for i, d := range devices {
		branch, under := "├─ ", "│  "
		if i == len(devices)-1 {
			branch, under = "└─ ", "   "
		}
		out.WriteString(indent + branch + t.label(d) + "\n")
		t.drawBranches(out, t.shownUnder(d.Address, depth+1), indent+under, depth+1)
	}
}

func (t tree) label(d survey.PCIDevice) string {
	model := d.Model
	for _, gpu := range t.host.GPUs {
		if gpu.Address == d.Address {
			model = gpu.Model
		}
	}
	parts := []string{t.name(d), d.Address}
	if d.Link.Width > 0 {
		parts = append(parts, spell(d.Link))
	}
	if len(d.Names) > 1 {
		model = cmp.Or(model, strings.Join(d.Names[1:], " "))
	}
	if model != "" {
		parts = append(parts, model)
	}
	if trouble := t.linkTrouble(d); trouble != "" {
		parts = append(parts, fmt.Sprintf("[%s: made for %s]", trouble, spell(d.Best)))
	}
	if d.ACS == gds.Yes || t.devices[d.Parent].ACS == gds.Yes {
		parts = append(parts, "[ACS]")
	}
	return text.Clean(strings.Join(parts, "  "))
}
