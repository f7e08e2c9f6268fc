package support

import (
	"cmp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
)

// Rule is a row of the support matrix: which routes can serve one kind of storage. An empty cell
// is unknown, because the sources are silent or disagree.
type Rule struct {
	Storage  string     `json:"storage"`
	NvidiaFS gds.Answer `json:"nvidia_fs,omitempty"`
	P2PDMA   gds.Answer `json:"p2pdma,omitempty"`
	RDMA     gds.Answer `json:"rdma,omitempty"`
	Source   string     `json:"source,omitempty"`

	// since is the first libcufile that handles the storage at all.
	since gds.Version
	// client is the driver that must be registered with nvidia-fs.
	client string
	// section is the storage's own section of cufile.json.
	section string
	// writeSwitch must be true for writes to go direct.
	writeSwitch string
	// why explains a row with no route.
	why gds.Cause
}

const yes, no = gds.Yes, gds.No

// The kinds of storage that code below tells apart.
const (
	localNVMe  = "NVMe"
	fabricNVMe = "NVMe-oF over RDMA"
	raid0      = "md RAID0"
	nfsRDMA    = "NFS over RDMA"
	lustre     = "Lustre"
)

// Matrix returns the support matrix. Local file systems must also be ext4 or XFS.
func Matrix() []Rule {
	return []Rule{
		{Storage: localNVMe, NvidiaFS: yes, P2PDMA: yes, RDMA: no, client: "nvme", section: "block.nvme", Source: gds.SourceTroubleshooting},
		{Storage: fabricNVMe, NvidiaFS: yes, RDMA: no, client: "nvme_rdma", section: "block.nvmeof", Source: gds.SourceNvidiaFS},
		{Storage: "NVMe-oF over TCP", NvidiaFS: no, P2PDMA: no, RDMA: no, why: fabricNotRDMA, Source: gds.SourceNvidiaFS},
		{Storage: "NVMe-oF over FC", NvidiaFS: no, RDMA: no, Source: gds.SourceNvidiaFS},
		{Storage: raid0, NvidiaFS: yes, RDMA: no, section: "block.raid", Source: gds.SourceDiag},
		{Storage: "md RAID1", NvidiaFS: no, RDMA: no, section: "block.raid1", why: gds.RAIDLevel, Source: gds.SourceDiag},
		{Storage: "md RAID10", NvidiaFS: no, RDMA: no, section: "block.raid10", why: gds.RAIDLevel, Source: gds.SourceDiag},
		{Storage: "other md RAID", NvidiaFS: no, P2PDMA: no, RDMA: no, why: gds.RAIDLevel, Source: gds.SourceDiag},
		{Storage: "device-mapper", NvidiaFS: no, P2PDMA: no, RDMA: no, why: gds.BlockDevice, Source: gds.SourceDiag},
		{Storage: "SCSI or SATA", NvidiaFS: no, P2PDMA: no, RDMA: no, why: gds.BlockDevice, Source: gds.SourceDiag},
		{Storage: "virtual disk", NvidiaFS: no, P2PDMA: no, RDMA: no, why: gds.BlockDevice, Source: gds.SourceNvidiaFS},
		{Storage: "NVMesh", NvidiaFS: yes, RDMA: no, client: "nvmeib_common", Source: gds.SourceNvidiaFS},
		{Storage: "ScaleFlux CSD", NvidiaFS: yes, RDMA: no, client: "sfxvdriver", Source: gds.SourceNvidiaFS},
		{Storage: nfsRDMA, NvidiaFS: yes, RDMA: no, client: "rpcrdma", section: "fs.nfs", Source: gds.SourceDiag},
		{Storage: "NFS over TCP", NvidiaFS: no, P2PDMA: no, RDMA: no, why: nfsNotRDMA, Source: gds.SourceDiag},
		{Storage: lustre, NvidiaFS: yes, RDMA: no, client: "lnet", section: "fs.lustre", Source: gds.SourceConfiguration},
		{Storage: "BeeGFS", NvidiaFS: yes, RDMA: no, client: "beegfs", section: "fs.beegfs", Source: gds.SourceConfiguration},
		{Storage: "ScaTeFS", NvidiaFS: yes, RDMA: no, since: "1.14", client: "scatefs", section: "fs.scatefs", Source: gds.SourceDiag},
		{Storage: "WEKA", NvidiaFS: no, P2PDMA: no, RDMA: yes, section: "fs.weka", writeSwitch: "fs.weka.rdma_write_support", Source: gds.SourceConfiguration},
		{Storage: "IBM Storage Scale", NvidiaFS: no, RDMA: yes, section: "fs.gpfs", writeSwitch: "fs.gpfs.gds_write_support", Source: gds.SourceConfiguration},
		{Storage: "virtiofs", NvidiaFS: no, P2PDMA: yes, RDMA: no, since: "1.16", section: "fs.virtiofs", Source: gds.SourceDiag},
		{Storage: "tmpfs, ramfs, overlay or squashfs", NvidiaFS: no, P2PDMA: no, RDMA: no, since: "1.16", why: gds.FileSystem, Source: gds.SourceDiag},
		{Storage: "ZFS or btrfs", NvidiaFS: no, P2PDMA: no, RDMA: no, since: "1.17", why: gds.FileSystem, Source: gds.SourceDiag},
	}
}

var (
	fabricNotRDMA = gds.Cause{
		Code: "nvme-tcp", Summary: "NVMe-oF goes direct only over RDMA", Source: gds.SourceNvidiaFS,
		Remedy: "Connect every path with `nvme connect -t rdma`.",
	}
	nfsNotRDMA = gds.Cause{
		Code: "nfs-tcp", Summary: "NFS goes direct only over RDMA", Source: gds.SourceDiag,
		Remedy: "Mount it with `-o proto=rdma,port=20049`, from a server that offers RDMA.",
	}
)

func (r Rule) cell(route gds.Route) gds.Answer {
	return map[gds.Route]gds.Answer{gds.NvidiaFS: r.NvidiaFS, gds.P2PDMA: r.P2PDMA, gds.RDMA: r.RDMA}[route]
}

// ruleFor returns a row of the matrix, or one with only empty cells.
func ruleFor(storage string) Rule {
	matrix := Matrix()
	if i := slices.IndexFunc(matrix, func(r Rule) bool { return r.Storage == storage }); i >= 0 {
		return matrix[i]
	}
	return Rule{Storage: storage}
}

// rulesFor returns the rows that apply to a mount: its own and, under RAID0, those of its drives.
func rulesFor(m survey.Mount) []Rule {
	if !isLocal(m) || m.Block == nil {
		return []Rule{ruleFor(fileSystemKind(m))}
	}
	return blockRules(*m.Block)
}

func isLocal(m survey.Mount) bool { return m.Type == "ext4" || m.Type == "xfs" }

func blockRules(b survey.Block) []Rule {
	rules := []Rule{ruleFor(blockKind(b))}
	if b.Kind == "md" {
		for _, member := range b.Members {
			rules = gds.Union(rules, blockRules(member)...)
		}
	}
	return rules
}

func fileSystemKind(m survey.Mount) string {
	switch m.Type {
	case "nfs", "nfs4":
		if proto, _ := m.Option("proto"); strings.HasPrefix(proto, "rdma") {
			return nfsRDMA
		}
		return "NFS over TCP"
	case "tmpfs", "ramfs", "overlay", "squashfs":
		return "tmpfs, ramfs, overlay or squashfs"
	case "zfs", "btrfs":
		return "ZFS or btrfs"
	}
	return cmp.Or(map[string]string{
		"lustre": lustre, "beegfs": "BeeGFS", "scatefs": "ScaTeFS", "wekafs": "WEKA", "gpfs": "IBM Storage Scale",
	}[m.Type], m.Type)
}

func blockKind(b survey.Block) string {
	switch b.Kind {
	case "nvme":
		return cmp.Or(map[string]string{"pcie": localNVMe, "rdma": fabricNVMe, "tcp": "NVMe-oF over TCP", "fc": "NVMe-oF over FC"}[b.Detail], b.Name)
	case "md":
		return cmp.Or(map[string]string{"raid0": raid0, "raid1": "md RAID1", "raid10": "md RAID10"}[b.Detail], "other md RAID")
	}
	return cmp.Or(map[string]string{
		"dm": "device-mapper", "scsi": "SCSI or SATA", "virtual": "virtual disk", "nvmesh": "NVMesh", "scaleflux": "ScaleFlux CSD",
	}[b.Kind], b.Name)
}

// describe names a mount's storage for people: "xfs on md0 (raid0)".
func describe(m survey.Mount) string {
	b := m.Block
	if b == nil {
		if proto, ok := m.Option("proto"); ok {
			return m.Type + " over " + proto
		}
		return m.Type
	}
	name := m.Type + " on " + b.Name
	switch {
	case b.Kind == "virtual":
		return name + " (virtual)"
	case b.Detail != "" && b.Detail != "pcie":
		return name + " (" + b.Detail + ")"
	}
	return name
}
