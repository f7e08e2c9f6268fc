package support

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/text"
)

func (a audit) nvidiaFSBlockers() findings {
	var f findings
	h, module := a.host, a.host.NvidiaFS
	if h.Kernel.Before("4.15") {
		f.add(gds.Blocker, cause("kernel-too-old", "nvidia-fs needs Linux 4.15 or newer", "Upgrade the kernel.", gds.SourceReleaseNotes), string(h.Kernel))
	}
	if !module.Loaded { // a module that did load has got past the driver's licence check
		if h.Driver.Flavour == "proprietary" {
			f.add(gds.Blocker, gds.ProprietaryDriver, "")
		}
		missing := gds.NvidiaFSNotLoaded
		if need := nvidiaFSFor(h.Kernel); need != "" {
			missing.Remedy += fmt.Sprintf(" This kernel needs nvidia-fs %s or newer.", need)
		}
		f.add(gds.Blocker, missing, "")
		return f
	}
	if module.Version == "2.25.6" {
		f.add(gds.Blocker, gds.NvidiaFSBroken, "")
	}
	if !module.DeviceNodes {
		remedy := "Reload the module with udev running: `sudo modprobe -r nvidia_fs && sudo modprobe nvidia_fs`."
		if h.Container != "" {
			remedy = "Start the container with `-e NVIDIA_GDS=enabled`, or pass each /dev/nvidia-fsN with --device."
		}
		f.add(gds.Blocker, cause("nvidia-fs-nodes", "nvidia-fs is loaded but /dev/nvidia-fs0 is missing", remedy, gds.SourceConfiguration), "")
	}
	for _, rule := range a.rules {
		switch {
		case rule.client == "" || slices.Contains(module.Clients, rule.client):
		case module.Clients == nil:
			f.add(gds.Unchecked, cause("clients-unread", "/proc/driver/nvidia-fs/modules cannot be read, so it is not known whether "+rule.client+" is registered",
				"Run this on the host.", gds.SourceNvidiaFS), "")
		default:
			f.add(gds.Blocker, unregistered(rule), "no "+rule.client+" in /proc/driver/nvidia-fs/modules")
		}
	}
	return f
}

func unregistered(rule Rule) gds.Cause {
	if rule.client == "nvme" {
		return gds.NVMeUnpatched
	}
	remedy := "Install a build of the " + rule.Storage + " client with GDS support, and reload it."
	if rule.Storage == fabricNVMe || rule.Storage == nfsRDMA {
		remedy = "Install DOCA or MLNX_OFED with its NVMe-oF and NFS-RDMA modules, rebuild the initramfs and reboot."
	}
	return cause("client-not-registered", "The "+rule.client+" driver is not registered with nvidia-fs", remedy, gds.SourceNvidiaFS)
}

func (a audit) p2pdmaBlockers() findings {
	var f findings
	h := a.host
	switch {
	case a.library.Before("1.12"):
		f.add(gds.Blocker, cause("p2pdma-libcufile", "P2PDMA needs libcufile 1.13 (CUDA 12.8) or newer", "Upgrade libcufile.", gds.SourceTroubleshooting), string(a.library))
	case !a.library.AtLeast("1.13") && len(h.Libraries) > 0:
		f.add(gds.Unchecked, cause("p2pdma-libcufile", "This libcufile is not known to be 1.13 or newer, as P2PDMA needs", "", gds.SourceTroubleshooting), h.Library().Path)
	}
	switch {
	case strings.Contains(string(h.Kernel), "el9_5"):
		f.add(gds.Blocker, cause("p2pdma-kernel", "P2PDMA does not work on RHEL 9.5", "Move to another release.", gds.SourceReleaseNotes), string(h.Kernel))
	case h.KernelP2PDMA != gds.Yes:
		f.add(severityOf(h.KernelP2PDMA == gds.No), cause("p2pdma-kernel", "P2PDMA needs Linux 6.2 or a backport, built with CONFIG_PCI_P2PDMA",
			"Upgrade the kernel.", gds.SourceTroubleshooting), string(h.Kernel))
	}
	if len(h.GPUs) > 0 {
		f = append(f, a.p2pdmaDriverBlockers()...)
	}
	if h.NVMeMultipath && !isGrace(h) && slices.ContainsFunc(a.rules, func(r Rule) bool { return strings.HasPrefix(r.client, "nvme") }) {
		f.add(gds.Blocker, cause("p2pdma-multipath", "Native NVMe multipath is on, which rules out P2PDMA",
			"Boot with nvme_core.multipath=N, if no drive here needs multipath.", gds.SourceTroubleshooting), "")
	}

	switches := []string{"properties.use_pci_p2pdma"}
	for _, rule := range a.rules {
		if rule.section != "" && !a.library.Before("1.16") {
			switches = append(switches, rule.section+".use_pci_p2pdma")
		}
	}
	if off := slices.DeleteFunc(switches, func(key string) bool { return a.settings.Bool(key, false) }); len(off) > 0 {
		// With the library's release unknown, the switches that 1.16 added may not be needed.
		f.add(severityOf(a.library.Known() || off[0] == "properties.use_pci_p2pdma"), cause("p2pdma-off", "P2PDMA is not switched on",
			"Set "+text.List("and", off...)+" to true in cufile.json.", gds.SourceConfiguration), "")
	}
	return f
}

func (a audit) p2pdmaDriverBlockers() findings {
	var f findings
	h := a.host
	if !anyGPU(h, p2pdmaGPU) {
		f.add(gds.Unchecked, cause("p2pdma-gpu", "This GPU is not on NVIDIA's list for P2PDMA (A100, A40, L4, L40S, H100, H200, B100, B200, B300)",
			"", gds.SourceTroubleshooting), h.GPUs[0].Model)
	}
	if h.Driver.Flavour == "proprietary" {
		f.add(gds.Blocker, gds.ProprietaryDriver, "")
	}
	if !h.Driver.Version.AtLeast("570") { // one source says 565
		f.add(severityOf(h.Driver.Version.Before("565")), cause("p2pdma-driver", "P2PDMA needs GPU driver 570 or newer", "Upgrade the driver.", gds.SourceTroubleshooting),
			string(h.Driver.Version))
	}
	if isGrace(h) {
		return f
	}
	if h.Driver.Registry == nil {
		f.add(gds.Unchecked, cause("p2pdma-keys-unread", "/proc/driver/nvidia/params cannot be read, so the driver's P2PDMA keys are not known", "Run this on the host.", ""), "")
		return f
	}
	keys := []string{"RMForceStaticBar1=1", "RmForceDisableIomapWC=1"}
	if anyGPU(h, preHopper) {
		keys = append(keys, "ForceP2P=0")
	}
	set := strings.Split(strings.ReplaceAll(*h.Driver.Registry, " ", ""), ";")
	missing := slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		return slices.ContainsFunc(set, func(given string) bool { return strings.EqualFold(strings.Replace(given, "=0x", "=", 1), key) })
	})
	if len(missing) > 0 {
		refused := gds.P2PDMARefused
		wanted := strings.Join(slices.DeleteFunc(append(set, missing...), func(key string) bool { return key == "" }), ";")
		refused.Remedy = fmt.Sprintf("Put `options nvidia NVreg_RegistryDwords=\"%s;\"` in /etc/modprobe.d/nvidia-p2pdma.conf, rebuild the initramfs and reboot.", wanted)
		f.add(gds.Blocker, refused, "missing "+text.List("and", missing...))
	}
	return f
}

func (a audit) rdmaBlockers() findings {
	var f findings
	h, section := a.host, a.rules[0].section
	if library := h.Library(); library.Path != "" && !library.RDMA {
		f.add(gds.Blocker, cause("no-libcufile-rdma", "libcufile_rdma is missing", "Install it beside libcufile, from the same release.", gds.SourceDiag), library.Path)
	}
	if !h.Loaded("nvidia_peermem") && !h.Loaded("nv_peer_mem") {
		dmabuf := h.Driver.Flavour == "open" && h.Kernel.AtLeast("5.12") &&
			(a.library.AtLeast("1.16") || strings.EqualFold(h.Config.Env["CUFILE_DMABUF_ENABLE"], "true"))
		if !dmabuf {
			f.add(severityOf(h.Driver.Flavour == "proprietary" || h.Kernel.Before("5.12")),
				cause("no-peer-memory", "nvidia_peermem is not loaded, and dma-buf cannot be relied on to stand in",
					"Run `sudo modprobe nvidia_peermem`.", gds.SourceDiag), "")
		}
	}
	if !h.RDMANodes {
		f.add(gds.Blocker, cause("no-rdma-nodes", "/dev/infiniband is missing",
			"Load ib_uverbs; in a container, add `--device /dev/infiniband --cap-add IPC_LOCK --network host`.", gds.SourceConfiguration), "")
	}
	if len(a.settings.List("properties.rdma_dev_addr_list"))+len(a.settings.List(section+".rdma_dev_addr_list")) == 0 && a.settings[section+".mount_table"] == nil {
		f.add(gds.Blocker, cause("no-rdma-addresses", "cufile.json names no RDMA address",
			"List this client's storage-network addresses in properties.rdma_dev_addr_list.", gds.SourceConfiguration), "")
	}
	return f
}

// severityOf makes a finding a blocker only when the fact behind it is certain.
func severityOf(certain bool) gds.Severity {
	if certain {
		return gds.Blocker
	}
	return gds.Unchecked
}
