package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/units"
)

// trait is something that like nodes have alike. Names, addresses, serial numbers and
// the order of devices are left out, since they differ between any two nodes.
type trait struct {
	name, value string
	// of names the trait that this is a detail of. It is not compared on a node that lacks that one.
	of string
}

type traits []trait

func (t *traits) add(name, value string) { t.detail("", name, value) }

func (t *traits) detail(of, name, value string) {
	if value != "" {
		*t = append(*t, trait{name: strings.TrimSpace(of + " " + name), value: value, of: of})
	}
}

// traits lists what is compared, with what matters most first.
func (r Result) traits() (t traits) {
	h := r.Host
	for i, m := range h.Mounts {
		t.add(m.Point, m.Type)
		t.detail(m.Point, "reads", outlookCell(r.Mounts[i].Read))
		t.detail(m.Point, "writes", outlookCell(r.Mounts[i].Write))
		t.addMount(m)
	}
	t.add("GPUs", tally(h.GPUs, func(gpu survey.GPU) string { return cmp.Or(gpu.Model, "GPU") }))
	t.detail("GPUs", "BAR1", tally(h.GPUs, func(gpu survey.GPU) string {
		if gpu.BAR1 == nil {
			return ""
		}
		return units.BinaryBytes(*gpu.BAR1)
	}))
	t.addPCI(newTree(h), r.Pairings)
	t.add("RDMA ports", tally(h.RDMA, func(p survey.RDMAPort) string { return map[bool]string{true: "active", false: "down"}[p.Active] }))
	t.add("NVMe-oF", tally(r.Multipath, func(m Multipath) string {
		return fmt.Sprintf("%d of %s usable, policy %s", m.Live, units.Plural(len(m.Paths), "path"), cmp.Or(m.Policy, "none"))
	}))
	t.addSoftware(h)
	t.addConfig(h.Config)
	t.add("did not answer", strings.Join(h.Unread, ", "))
	return t
}

func (t *traits) addMount(m survey.Mount) {
	if m.Block != nil {
		kind := func(b survey.Block) string { return strings.TrimSpace(b.Kind + " " + b.Detail) }
		t.detail(m.Point, "device", kind(*m.Block))
		if len(m.Block.Members) > 0 {
			t.detail(m.Point, "drives", tally(m.Block.Drives(), kind))
		}
	} else if at := strings.LastIndex(m.Source, ":/"); at >= 0 { // nodes are often spread over a server's addresses
		t.detail(m.Point, "export", m.Source[at+1:])
	}
	ownOptions := []string{"addr", "clientaddr", "mountaddr", "mountport", "localports", "remoteports", "lowerdir", "upperdir", "workdir", "fd", "size", "nr_inodes"}
	for _, option := range m.Options {
		if name, value, _ := strings.Cut(option, "="); !slices.Contains(ownOptions, name) {
			t.detail(m.Point, "option "+name, cmp.Or(value, "set"))
		}
	}
}

func (t *traits) addPCI(pci tree, pairings []Pairing) {
	t.add("NVMe drives", tally(pci.ofKind(survey.KindNVMe), func(d survey.PCIDevice) string { return cmp.Or(d.Model, "drive") }))
	for _, kind := range [][2]string{{survey.KindGPU, "GPU"}, {survey.KindNVMe, "NVMe"}, {survey.KindNIC, "NIC"}, {survey.KindBridge, "switch"}} {
		t.add(kind[1]+" links", tally(pci.ofKind(kind[0]), func(d survey.PCIDevice) string {
			switch {
			case d.Link.Width == 0, d.Kind == survey.KindBridge && !pci.isSwitch(d):
				return ""
			case d.Kind == survey.KindGPU: // an idle GPU slows its link
				d.Link.Speed = d.Best.Speed
			}
			return spell(d.Link)
		}))
	}
	t.add("ACS", tally(pci.ofKind(survey.KindBridge), func(d survey.PCIDevice) string { return map[gds.Answer]string{gds.Yes: "on"}[d.ACS] }))
	nearest := func(peers []Peer) string {
		if len(peers) == 0 {
			return ""
		}
		return peers[0].Distance
	}
	t.detail("GPUs", "to NVMe", tally(pairings, func(p Pairing) string { return nearest(p.NVMe) }))
	t.detail("GPUs", "to NIC", tally(pairings, func(p Pairing) string { return nearest(p.NIC) }))
}

func (t *traits) addSoftware(h survey.Host) {
	t.add("driver", strings.TrimSpace(string(h.Driver.Version)+" "+h.Driver.Flavour))
	if h.Driver.Registry != nil {
		t.detail("driver", "registry", *h.Driver.Registry)
	}
	if h.NvidiaFS.Loaded {
		t.add("nvidia-fs", cmp.Or(string(h.NvidiaFS.Version), "loaded"))
		t.detail("nvidia-fs", "serves", strings.Join(slices.Sorted(slices.Values(h.NvidiaFS.Clients)), ", "))
	}
	if library := h.Library(); library.Path != "" {
		t.add("libcufile", cmp.Or(string(library.Version), "unknown release"))
	}
	for _, module := range h.Modules {
		if module != "nvidia" && module != "nvidia_fs" {
			t.add("module "+module, "loaded")
		}
	}
	t.add("kernel", strings.TrimSpace(string(h.Kernel)+" "+h.Arch))
	t.add("OS", h.OS)
	t.add("IOMMU", h.IOMMU)
	t.add("NVMe multipath", map[bool]string{true: "on"}[h.NVMeMultipath])
	t.add("container", h.Container)
}

func (t *traits) addConfig(c config.Config) {
	settings := c.Settings()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := fmt.Sprint(settings[key])
		switch {
		case strings.HasSuffix(key, "rdma_dev_addr_list"):
			value = units.Plural(len(settings.List(key)), "address")
		case key == "logging.dir", strings.Contains(key, ".mount_table"):
			value = "set"
		}
		t.add("cufile.json "+key, value)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if name != config.PathVariable && name != "CUFILE_LOGFILE_PATH" && name != "CUFILE_VISIBLE_DEVICES" {
			t.add(name, c.Env[name])
		}
	}
}

// tally counts items by their descriptions, leaving out those that have none: "3 x Gen4 x4, 1 x Gen4 x2".
func tally[T any](items []T, describe func(T) string) string {
	counts := map[string]int{}
	for _, item := range items {
		counts[describe(item)]++
	}
	delete(counts, "")
	var parts []string
	for _, kind := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		parts = append(parts, fmt.Sprintf("%d x %s", counts[kind], kind))
	}
	return strings.Join(parts, ", ")
}
