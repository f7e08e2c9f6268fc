// Package survey reads the facts about a host that bear on GPUDirect Storage. It needs no root,
// changes nothing and never loads libcufile. Its result is plain data, so it can be saved and
// judged elsewhere.
package survey

import (
	"slices"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
)

// Host is what was read. An empty field could not be read, unless its comment says otherwise.
type Host struct {
	Name   string      `json:"name,omitempty"`
	Arch   string      `json:"arch,omitempty"`
	OS     string      `json:"os,omitempty"` // ID and VERSION_ID of os-release
	Kernel gds.Version `json:"kernel,omitempty"`
	// Container names the runtime, and is empty outside one.
	Container string `json:"container,omitempty"`
	// IOMMU is "off", "passthrough" or "on".
	IOMMU string `json:"iommu,omitempty"`
	// KernelP2PDMA says whether the kernel lets user space do peer-to-peer DMA.
	KernelP2PDMA gds.Answer `json:"kernel_p2pdma,omitempty"`
	// Modules lists the loaded modules among those that GDS depends on.
	Modules       []string `json:"modules,omitempty"`
	NVMeMultipath bool     `json:"nvme_multipath,omitempty"`
	Udev          bool     `json:"udev"` // /run/udev/data exists

	Driver   Driver   `json:"driver,omitzero"`
	GPUs     []GPU    `json:"gpus,omitempty"`
	NvidiaFS NvidiaFS `json:"nvidia_fs"`
	// Libraries holds each libcufile found, the one that a job most likely loads first.
	Libraries []Library     `json:"libraries,omitempty"`
	Config    config.Config `json:"config"`

	PCI        []PCIDevice `json:"pci,omitempty"`
	RDMA       []RDMAPort  `json:"rdma_ports,omitempty"`
	RDMANodes  bool        `json:"rdma_device_nodes,omitempty"` // /dev/infiniband exists
	Subsystems []Subsystem `json:"nvme_subsystems,omitempty"`
	Mounts     []Mount     `json:"mounts,omitempty"`

	// Unread lists what did not answer in time.
	Unread []string `json:"unread,omitempty"`
}

// Driver is the GPU's kernel driver.
type Driver struct {
	Version gds.Version `json:"version,omitempty"`
	Flavour string      `json:"flavour,omitempty"` // "open" or "proprietary"
	// Registry is the NVreg_RegistryDwords parameter, if the parameters could be read.
	Registry *string `json:"registry,omitempty"`
}

// GPU is one GPU.
type GPU struct {
	Address string  `json:"address"`
	Model   string  `json:"model,omitempty"`
	UUID    string  `json:"uuid,omitempty"`
	BAR1    *uint64 `json:"bar1_bytes,omitempty"`
}

// NvidiaFS is the state of the nvidia-fs module.
type NvidiaFS struct {
	Loaded  bool        `json:"loaded"`
	Version gds.Version `json:"version,omitempty"`
	// Clients lists the storage drivers registered with it. Nil means that the list could not be read.
	Clients     []string `json:"clients"`
	DeviceNodes bool     `json:"device_nodes,omitempty"`
	Counting    bool     `json:"counting,omitempty"` // rw_stats_enabled
}

// Library is one copy of libcufile.
type Library struct {
	Path    string      `json:"path"`
	Version gds.Version `json:"version,omitempty"`
	RDMA    bool        `json:"rdma,omitempty"` // libcufile_rdma lies beside it
}

// RDMAPort is a port of an InfiniBand or RoCE adapter.
type RDMAPort struct {
	Name   string `json:"name"` // mlx5_0:1
	Active bool   `json:"active"`
}

// Mount is a mounted file system, with what lies under it.
type Mount struct {
	Point   string   `json:"point"`
	Type    string   `json:"type"`
	Source  string   `json:"source,omitempty"`
	Device  string   `json:"device"` // MAJOR:MINOR
	Options []string `json:"options,omitempty"`
	// Paths are those asked about that lie on this mount.
	Paths []Path `json:"paths,omitempty"`
	Block *Block `json:"block,omitempty"`
	// UdevRecord says that udev knows the block device holds a file system.
	UdevRecord bool `json:"udev_record,omitempty"`
}

// Path is a file or folder that was asked about.
type Path struct {
	Name string `json:"name"`
	// Attributes lists those of "compressed", "encrypted", "append-only" and "immutable" that are set.
	Attributes []string  `json:"attributes,omitempty"`
	Striping   *Striping `json:"striping,omitempty"`
}

// Block is a block device and, for RAID and device-mapper, its members.
type Block struct {
	Name string `json:"name"`
	// Kind is "nvme", "md", "dm", "scsi", "virtual", "nvmesh", "scaleflux" or "other".
	Kind string `json:"kind"`
	// Detail is the NVMe transport, the RAID level or the device-mapper target.
	Detail    string  `json:"detail,omitempty"`
	Address   string  `json:"address,omitempty"` // PCI, for a local NVMe drive
	Integrity bool    `json:"integrity,omitempty"`
	Members   []Block `json:"members,omitempty"`
}

// Drives returns the devices at the bottom of the stack.
func (b Block) Drives() []Block {
	if len(b.Members) == 0 {
		return []Block{b}
	}
	var drives []Block
	for _, member := range b.Members {
		drives = append(drives, member.Drives()...)
	}
	return drives
}

// Library returns the libcufile that a job most likely loads, or the zero value.
func (h Host) Library() Library {
	if len(h.Libraries) == 0 {
		return Library{}
	}
	return h.Libraries[0]
}

// Loaded reports whether a kernel module is loaded.
func (h Host) Loaded(module string) bool { return slices.Contains(h.Modules, module) }
