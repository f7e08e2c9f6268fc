package gdstest

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

const (
	firstSlot  = "pci0000:00/0000:00:01.0/0000:01:00.0"
	secondSlot = "pci0000:00/0000:00:02.0/0000:02:00.0"
	thirdSlot  = "pci0000:00/0000:00:03.0/0000:03:00.0"
)

// Workstation has one GPU, and XFS at /data on one drive that nvidia-fs serves. The drive's
// folder is returned too.
func Workstation(t testing.TB) (*Machine, string) {
	m := NewMachine(t, "1.15.1")
	m.GPU(firstSlot, "NVIDIA H100 PCIe", 0)
	m.NvidiaFS("2.28.4", "nvme")
	drive := m.NVMe(secondSlot, 0, 0)
	m.Mount("/data", "xfs", drive, "rw")
	return m, drive
}

// Server has eight GPUs on two sockets. Each of its four switches holds two GPUs, a NIC and a
// drive. One drive's link is degraded, one bridge has ACS on, and both NVMe-oF paths use one card.
func Server(t testing.TB) *Machine {
	m := NewMachine(t, "1.15.1")
	var drives []string
	for s := range 4 {
		bus, numa := 0x10+0x40*s, s/2
		slot := func(n int) string {
			return fmt.Sprintf("pci0000:%02x/0000:%02x:01.0/0000:%02x:00.0/0000:%02x:%02x.0/0000:%02x:00.0", bus, bus, bus+1, bus+2, n, bus+3+n)
		}
		m.GPU(slot(0), "NVIDIA H100 80GB HBM3", numa)
		m.GPU(slot(1), "NVIDIA H100 80GB HBM3", numa)
		m.NIC(slot(2), s, numa)
		drives = append(drives, m.NVMe(slot(3), s, numa))
	}
	m.Write("sys/bus/pci/devices/0000:96:00.0", "current_link_width", "2")
	m.NvidiaFS("2.28.4", "nvme", "nvme_rdma")
	m.Write("proc/driver/nvidia-fs", "bridges", "0000:52:00.0")

	system := m.NVMe("pci0000:00/0000:00:01.0/0000:01:00.0", 4, 0)
	m.Mount("/", "ext4", m.Stack("dm-0", "dm/uuid", "LVM-abc", system), "rw")
	m.Mount("/raid", "ext4", m.Stack("md0", "md/level", "raid0", drives...), "rw,data=ordered")
	m.Mount("/home", "nfs4", "192.0.2.9:/home", "rw,vers=4.2,proto=tcp")
	m.Fabric(5, "rdma", "traddr=192.0.2.42,trsvcid=4420,host_iface=ib0", "live", "optimized")
	m.Mount("/array", "xfs", m.Fabric(6, "rdma", "traddr=192.0.2.45,trsvcid=4420", "live", "optimized"), "rw")
	m.Write("proc/net", "route", "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n"+
		"ib1\t00000000\t010200C0\t0003\t0\t0\t0\t00000000\nib0\t000200C0\t00000000\t0001\t0\t0\t0\t00FFFFFF")
	m.Config("{\n  // copied from gdscheck\n  \"properties\": {\"use_compat_mode\": false}\n}")
	return m
}

// P2PDMA can go direct on /data with no nvidia-fs.
func P2PDMA(t testing.TB) *Machine {
	m := NewMachine(t, "1.16.1")
	m.GPU(firstSlot, "NVIDIA L40S", 0)
	m.Mount("/data", "xfs", m.NVMe(secondSlot, 0, 0), "rw")
	m.Write("proc/driver/nvidia", "params", `RegistryDwords: "RMForceStaticBar1=1;ForceP2P=0;RmForceDisableIomapWC=1;"`)
	m.Config(`{"properties": {"use_pci_p2pdma": true}, "block": {"nvme": {"use_pci_p2pdma": true}}}`)
	return m
}

// Lustre has a client over InfiniBand at /lustre. Of its files, only shards/one.tar is both large
// and on a single stripe.
func Lustre(t testing.TB) *Machine {
	m := NewMachine(t, "1.15.1")
	m.GPU(firstSlot, "NVIDIA H200", 0)
	m.NIC(thirdSlot, 0, 0)
	m.NvidiaFS("2.28.4", "lnet")
	m.Mount("/lustre", "lustre", "192.0.2.1@o2ib:/scratch", "rw,flock")
	for name, size := range map[string]int64{"one.tar": 3 << 30, "wide.tar": 3 << 30, "small.tar": 1 << 20} {
		m.Write("lustre/shards", name, "")
		testkit.Must(t, os.Truncate(m.Options.Root.Path("lustre/shards", name), size))
	}
	m.Options.Layout = func(path string) ([]byte, error) {
		if strings.HasSuffix(path, "wide.tar") {
			return Layout(8), nil
		}
		return Layout(1), nil
	}
	return m
}

// Layout is the lustre.lov attribute of a plainly striped file.
func Layout(stripes uint16) []byte {
	layout := make([]byte, 32)
	binary.LittleEndian.PutUint32(layout, 0x0BD10BD0)
	binary.LittleEndian.PutUint16(layout[28:], stripes)
	return layout
}

// Container is a Workstation seen from a Docker container that was given only the GPU and /data.
func Container(t testing.TB) *Machine {
	m, _ := Workstation(t)
	m.Mount("/", "overlay", "overlay", "rw")
	m.Write("", ".dockerenv", "")
	m.Remove("run/udev")
	m.Remove("dev/nvidia-fs0")
	return m
}
