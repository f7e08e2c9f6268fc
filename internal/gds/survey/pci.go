package survey

import (
	"cmp"
	"encoding/binary"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/host"
)

const pciDir = "sys/bus/pci/devices"

// The kinds of PCI device that are kept.
const (
	KindGPU    = "gpu"
	KindNVMe   = "nvme"
	KindNIC    = "nic"
	KindBridge = "bridge"
)

// PCIDevice is a GPU, an NVMe drive, a NIC, or a bridge on the way to one.
type PCIDevice struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`
	// Parent is the bridge above, or the root complex, such as "pci0000:00".
	Parent string   `json:"parent"`
	Names  []string `json:"names,omitempty"` // nvme0, mlx5_0, eth0
	Model  string   `json:"model,omitempty"`
	NUMA   *int     `json:"numa_node,omitempty"`
	Link   Link     `json:"link,omitzero"`
	Best   Link     `json:"best_link,omitzero"`
	// ACS says whether a bridge may redirect peer-to-peer traffic.
	ACS gds.Answer `json:"acs,omitempty"`
}

// Link is a PCIe link's speed in GT/s and its width in lanes.
type Link struct {
	Speed float64 `json:"speed,omitempty"`
	Width int     `json:"width,omitempty"`
}

var pciName = regexp.MustCompile(`^([0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]|pci[0-9a-f]{4,}:[0-9a-f]{2})$`)

// pciChain lists the root complex and the PCI devices on a resolved sysfs path, from the top.
func pciChain(path string) []string {
	var chain []string
	for part := range strings.SplitSeq(path, "/") {
		// An Intel VMD controller holds a second root complex; its drives hang from the controller.
		if pciName.MatchString(part) && (len(chain) == 0 || !strings.HasPrefix(part, "pci")) {
			chain = append(chain, part)
		}
	}
	return chain
}

// pciAddress is the nearest PCI device at or above a resolved sysfs path.
func pciAddress(path string) string {
	if chain := pciChain(path); len(chain) > 1 {
		return chain[len(chain)-1]
	}
	return ""
}

func readPCI(r host.Root) []PCIDevice {
	flagged := strings.Fields(r.Text(nvidiaFSDir, "bridges"))
	devices := map[string]PCIDevice{}
	for _, address := range r.Names(pciDir) {
		kind := pciKind(r, address)
		if kind == "" {
			continue
		}
		chain := pciChain(resolve(r, pciDir, address))
		for i := 1; i < len(chain); i++ {
			if _, done := devices[chain[i]]; done {
				continue
			}
			d := readPCIDevice(r, chain[i], chain[i-1])
			if d.Kind = kind; chain[i] != address {
				d.Kind, d.ACS = KindBridge, readACS(r, d.Address, flagged)
			}
			devices[d.Address] = d
		}
	}
	return slices.SortedFunc(maps.Values(devices), func(a, b PCIDevice) int { return cmp.Compare(a.Address, b.Address) })
}

func pciKind(r host.Root, address string) string {
	switch class := r.Text(pciDir, address, "class"); {
	case exists(r, pciDir, address, "physfn"): // one of the many virtual functions of a device that is listed
		return ""
	case strings.HasPrefix(class, "0x03") && r.Text(pciDir, address, "vendor") == "0x10de":
		return KindGPU
	case strings.HasPrefix(class, "0x0108"):
		return KindNVMe
	case strings.HasPrefix(class, "0x0200"), strings.HasPrefix(class, "0x0207"), strings.HasPrefix(class, "0x0c06"):
		return KindNIC
	}
	return ""
}

func readPCIDevice(r host.Root, address, parent string) PCIDevice {
	dir := filepath.Join(pciDir, address)
	d := PCIDevice{Address: address, Parent: parent, Link: readLink(r, dir, "current"), Best: readLink(r, dir, "max")}
	if node, ok := r.Number(dir, "numa_node"); ok && node >= 0 {
		d.NUMA = new(int(node))
	}
	d.Names = slices.Concat(r.Names(dir, "nvme"), r.Names(dir, "infiniband"), r.Names(dir, "net"))
	if len(d.Names) > 0 {
		d.Model = r.Text(dir, "nvme", d.Names[0], "model")
	}
	return d
}

func readLink(r host.Root, dir, which string) Link {
	rate, _, _ := strings.Cut(r.Text(dir, which+"_link_speed"), " ") // "16.0 GT/s PCIe", or "Unknown"
	speed, _ := strconv.ParseFloat(rate, 64)
	width, _ := r.Number(dir, which+"_link_width")
	if speed == 0 || width == 0 || width > 32 { // virtual devices report 255 lanes
		return Link{}
	}
	return Link{Speed: speed, Width: int(width)}
}

// readACS walks the bridge's extended capabilities, which only root can read. For other users
// nvidia-fs lists the bridges with any ACS bit set.
func readACS(r host.Root, address string, flagged []string) gds.Answer {
	const (
		firstExtended = 0x100
		acsCapability = 0x000d
		redirects     = 0x4 | 0x8 | 0x20 // requests, completions, egress control
	)
	file, err := os.Open(r.Path(pciDir, address, "config"))
	if err == nil {
		defer file.Close()
		var header [8]byte // each byte is a slow bus transaction, so read no more than is needed
		for at, steps := int64(firstExtended), 0; steps < 64; steps++ {
			if _, err := file.ReadAt(header[:], at); err != nil {
				break
			}
			word := binary.LittleEndian.Uint32(header[:])
			if word&0xffff == acsCapability && binary.LittleEndian.Uint16(header[6:])&redirects != 0 {
				return gds.Yes
			}
			if at = int64(word >> 20); word&0xffff == acsCapability || at < firstExtended {
				return gds.No
			}
		}
	}
	switch {
	case slices.Contains(flagged, address):
		return gds.Yes
	case exists(r, nvidiaFSDir, "bridges"):
		return gds.No
	}
	return gds.Unsure
}
