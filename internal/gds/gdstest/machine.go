// Package gdstest builds stand-ins for tests: the /proc and /sys of hosts that can go direct, and
// a library with libcufile's probes and log.
package gdstest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// Machine is a made-up host's /proc, /sys and a few other files, laid out as the kernel does.
type Machine struct {
	Options survey.Options
	t       testing.TB
	mounts  int
}

// NewMachine starts a host with an open GPU driver, udev and one release of libcufile.
func NewMachine(t testing.TB, libcufile string) *Machine {
	m := &Machine{t: t, Options: survey.Options{Root: host.Root(t.TempDir()), Patience: 10 * time.Minute}}
	m.Write("proc/sys/kernel", "hostname", "node17", "osrelease", "6.8.0-1051-nvidia", "arch", "x86_64")
	m.Write("etc", "os-release", "ID=ubuntu\nVERSION_ID=\"24.04\"")
	m.Write("sys/kernel", "mm/.keep", "")
	m.Write("proc/driver/nvidia",
		"version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build",
		"params", "ResmanDebugLevel: 4294967295\nRegistryDwords: \"\"\nRegistryDwordsPerDevice: \"\"")
	m.Write("usr/local/cuda/lib64", "libcufile.so."+libcufile, "", "libcufile_rdma.so."+libcufile, "")
	m.Link("usr/local/cuda/lib64/libcufile.so.0", "usr/local/cuda/lib64/libcufile.so."+libcufile)
	return m
}

// Write writes files under dir, given as a name and then its content.
func (m *Machine) Write(dir string, files ...string) {
	for i := 0; i < len(files); i += 2 {
		path := m.Options.Root.Path(dir, files[i])
		testkit.Must(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
		testkit.Must(m.t, os.WriteFile(path, []byte(files[i+1]+"\n"), 0o644))
	}
}

// Link makes name a symbolic link to target.
func (m *Machine) Link(name, target string) {
	path := m.Options.Root.Path(name)
	testkit.Must(m.t, os.MkdirAll(filepath.Dir(path), 0o755))
	if err := os.Symlink(m.Options.Root.Path(target), path); !os.IsExist(err) {
		testkit.Must(m.t, err)
	}
}

// Remove deletes a file or a tree.
func (m *Machine) Remove(name string) { testkit.Must(m.t, os.RemoveAll(m.Options.Root.Path(name))) }

// Survey reads the machine.
func (m *Machine) Survey(paths ...string) survey.Host {
	m.t.Helper()
	o := m.Options
	o.Paths = paths
	h, err := survey.Read(o)
	testkit.Must(m.t, err)
	return h
}

// device adds a Gen5 PCI device and the bridges above it. chain is like "pci0000:00/0000:00:01.0/0000:01:00.0".
func (m *Machine) device(chain, class, vendor string, numa, lanes int) (dir string) {
	dir = "sys/devices"
	for part := range strings.SplitSeq(chain, "/") {
		if dir += "/" + part; strings.HasPrefix(part, "pci") {
			continue
		}
		m.Link("sys/bus/pci/devices/"+part, dir)
		m.Write(dir, "class", "0x060400", "numa_node", fmt.Sprint(numa), "current_link_speed", "32.0 GT/s PCIe",
			"max_link_speed", "32.0 GT/s PCIe", "current_link_width", "16", "max_link_width", "16")
	}
	m.Write(dir, "class", class, "vendor", vendor, "current_link_width", fmt.Sprint(lanes), "max_link_width", fmt.Sprint(lanes))
	m.Write(filepath.Dir(dir), "current_link_width", fmt.Sprint(lanes))
	return dir
}

// GPU adds a GPU with 128 GiB of BAR1.
func (m *Machine) GPU(chain, model string, numa int) {
	dir := m.device(chain, "0x030200", "0x10de", numa, 16)
	m.Write(dir, "resource", "0x00000000a0000000 0x00000000a0ffffff 0x0000000000040200\n"+
		"0x0000200000000000 0x0000201fffffffff 0x000000000014220c\n0x0000000000000000 0x0000000000000000 0x0000000000000000")
	m.Write("proc/driver/nvidia/gpus/"+filepath.Base(chain), "information", "Model: \t\t "+model+"\nIRQ:   \t\t 16")
}

// NVMe adds a local drive, and returns the folder of its namespace.
func (m *Machine) NVMe(chain string, n, numa int) string {
	controller := fmt.Sprintf("%s/nvme/nvme%d", m.device(chain, "0x010802", "0x144d", numa, 4), n)
	m.Write(controller, "transport", "pcie", "model", "Example 7.68TB")
	namespace := fmt.Sprintf("%s/nvme%dn1", controller, n)
	m.Link(namespace+"/device", controller)
	return namespace
}

// NIC adds an active RDMA port with its network interface.
func (m *Machine) NIC(chain string, n, numa int) {
	dir := m.device(chain, "0x020700", "0x15b3", numa, 16)
	adapter, iface := fmt.Sprint("mlx5_", n), fmt.Sprint("ib", n)
	m.Write(dir, "infiniband/"+adapter+"/ports/1/state", "4: ACTIVE")
	m.Link("sys/class/infiniband/"+adapter, dir+"/infiniband/"+adapter)
	m.Link(dir+"/net/"+iface+"/device", dir)
	m.Link("sys/class/net/"+iface, dir+"/net/"+iface)
	m.Write("dev/infiniband", "uverbs0", "")
}

// Stack adds an md or dm device over others, with one attribute, and returns its folder.
func (m *Machine) Stack(name, attribute, value string, members ...string) string {
	dir := "sys/devices/virtual/block/" + name
	m.Write(dir, attribute, value)
	for _, member := range members {
		m.Link(dir+"/slaves/"+filepath.Base(member), member)
	}
	return dir
}

// Fabric adds a path to NVMe-oF subsystem 9, and returns the folder of its namespace.
func (m *Machine) Fabric(n int, transport, address, state, access string) string {
	const subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys9"
	controller := fmt.Sprint("sys/devices/virtual/nvme-fabrics/ctl/nvme", n)
	m.Write(controller, "transport", transport, "address", address, "state", state, fmt.Sprintf("nvme9c%dn1/ana_state", n), access)
	m.Write(subsystem, "subsysnqn", "nqn.2020-01.com.example:array", "iopolicy", "numa")
	m.Write("sys/module/nvme_core/parameters", "multipath", "Y")
	m.Link(fmt.Sprint(subsystem, "/nvme", n), controller)
	m.Link("sys/class/nvme-subsystem/nvme-subsys9", subsystem)
	m.Link(subsystem+"/nvme9n1/device", subsystem)
	return subsystem + "/nvme9n1"
}

// Mount mounts a file system. A source under sys/ is a block device's folder, which udev then knows.
func (m *Machine) Mount(point, kind, source, options string) {
	m.mounts++
	device := fmt.Sprint("0:", 50+m.mounts)
	if strings.HasPrefix(source, "sys/") {
		device = fmt.Sprint("259:", m.mounts)
		m.Link("sys/dev/block/"+device, source)
		m.Write("run/udev/data", "b"+device, "E:ID_FS_TYPE="+kind+"\nE:ID_FS_USAGE=filesystem")
		source = "/dev/" + filepath.Base(source)
	}
	m.Write(point, ".keep", "")
	line := fmt.Sprintf("%d 1 %s / %s rw,relatime - %s %s %s", 20+m.mounts, device, point, kind, source, options)
	m.Write("proc/self", "mountinfo", strings.TrimSpace(m.Options.Root.Text("proc/self/mountinfo")+"\n"+line))
}

// NvidiaFS loads the module, with storage drivers registered.
func (m *Machine) NvidiaFS(version string, clients ...string) {
	m.Write("sys/module/nvidia_fs", "version", version)
	m.Write("proc/driver/nvidia-fs", "bridges", "", "modules", strings.Join(append(clients, "wekafsio"), ": 1\n")+": 1")
	m.Write("dev", "nvidia-fs0", "")
}

// Config writes /etc/cufile.json.
func (m *Machine) Config(text string) { m.Write("etc", "cufile.json", text) }
