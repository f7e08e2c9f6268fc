package gds

// Cause is a known reason for a fallback or a failure. doctor predicts causes from the host and
// prove finds them in the evidence; both use these words and codes.
type Cause struct{ Code, Summary, Remedy, Source string }

// Found makes a finding of the cause.
func (c Cause) Found(severity Severity, evidence string) Finding {
	return Finding{Code: c.Code, Severity: severity, Summary: c.Summary, Evidence: evidence, Remedy: c.Remedy, Source: c.Source}
}

// Where the rules come from.
const (
	SourceTroubleshooting = "https://docs.nvidia.com/gpudirect-storage/troubleshooting-guide/"
	SourceConfiguration   = "https://docs.nvidia.com/gpudirect-storage/configuration-guide/"
	SourceReleaseNotes    = "https://docs.nvidia.com/gpudirect-storage/release-notes/"
	SourceAPI             = "https://docs.nvidia.com/gpudirect-storage/api-reference-guide/"
	SourceDiag            = "https://github.com/NVIDIA/MagnumIO/tree/main/gds-diag"
	SourceNvidiaFS        = "https://github.com/NVIDIA/gds-nvidia-fs"
	SourceLibrary         = "libcufile's own messages and behaviour"
)

// Causes that lie in the host.
var (
	NoDriver = Cause{
		"no-direct-driver", "Neither nvidia-fs nor P2PDMA is available to libcufile",
		"Run `gpufeed doctor PATH`: it lists what each route still needs.", SourceLibrary,
	}
	NvidiaFSNotLoaded = Cause{
		"nvidia-fs-not-loaded", "The nvidia-fs module is not loaded",
		"Install the nvidia-gds package on the host, then run `sudo modprobe nvidia_fs`.", SourceTroubleshooting,
	}
	ProprietaryDriver = Cause{
		"proprietary-driver", "The GPU driver is the proprietary flavour; nvidia-fs 2.17.5 or newer and P2PDMA need the open kernel modules",
		"Install the nvidia-open package in place of the proprietary driver, and reboot.", SourceNvidiaFS,
	}
	NvidiaFSBroken = Cause{
		"nvidia-fs-2.25.6", "nvidia-fs 2.25.6 fails I/O with EFAULT",
		"Upgrade nvidia-fs to 2.25.7 or newer.", SourceReleaseNotes,
	}
	NVMeUnpatched = Cause{
		"nvme-not-registered", "The nvme driver is not registered with nvidia-fs",
		"Install DOCA or MLNX_OFED with its NVMe modules (or Ubuntu's -nvidia kernel), rebuild the initramfs and reboot.", SourceNvidiaFS,
	}
	P2PDMARefused = Cause{
		"p2pdma-driver-keys", "The GPU driver is not set up for P2PDMA",
		"Put `options nvidia NVreg_RegistryDwords=\"RMForceStaticBar1=1;RmForceDisableIomapWC=1;\"` in /etc/modprobe.d/nvidia-p2pdma.conf " +
			"(before Hopper, add `ForceP2P=0;`), rebuild the initramfs and reboot.", SourceTroubleshooting,
	}
	CannotPin = Cause{
		"cannot-pin", "GPU memory could not be pinned for DMA",
		"Use a data-centre or professional GPU; GeForce cards refuse. On those, register smaller buffers or enlarge BAR1.", SourceTroubleshooting,
	}
	NoBAR1 = Cause{
		"no-bar1", "The GPU has no BAR1 space for DMA",
		"Turn on Above 4G Decoding and Resizable BAR in the firmware, or register less memory at once.", SourceAPI,
	}
	NoUdev = Cause{
		"no-udev", "udev has no record of the device, so cuFile cannot register files on it even in compatibility mode",
		"In a container, add `-v /run/udev:/run/udev:ro`. On a host, start systemd-udevd and run `sudo udevadm trigger`.", SourceLibrary,
	}
	Ext4Journal = Cause{
		"ext4-data-ordered", "The mount table does not show data=ordered for this ext4 file system; the implicit default is not enough",
		"Add data=ordered to its options in /etc/fstab and mount it again (for /, boot with rootflags=data=ordered).", SourceTroubleshooting,
	}
	RAIDLevel = Cause{
		"raid-level", "cuFile goes direct on md RAID only at level 0",
		"Keep this data on a RAID0 array or on single NVMe drives.", SourceDiag,
	}
	BlockDevice = Cause{
		"block-device", "cuFile has no direct route to this kind of block device",
		"Put the file system straight on NVMe, NVMe-oF or an md RAID0 of them, with no LVM, dm-crypt or dm-multipath between.", SourceDiag,
	}
	FileSystem = Cause{
		"file-system", "cuFile has no direct route to this file system",
		"Keep this data on ext4 or XFS over NVMe, or on a network file system with GDS support. In a container, bind-mount it.", SourceDiag,
	}
	NoCUDA = Cause{
		"no-cuda", "libcufile could not load the CUDA driver",
		"Install the NVIDIA driver; in a container, start it with `--gpus all`.", SourceLibrary,
	}
)

// Causes that lie in cufile.json or the environment.
var (
	ForcedCompat = Cause{
		"forced-compat", "Compatibility mode is forced by the configuration",
		"Unset CUFILE_FORCE_COMPAT_MODE and set properties.force_compat_mode to false.", SourceConfiguration,
	}
	CompatRefused = Cause{
		"compat-refused", "There is no direct route and compatibility mode is switched off, so cuFile refuses to work",
		"Open a direct route, or set properties.allow_compat_mode to true.", SourceLibrary,
	}
	BrokenConfig = Cause{
		"config-invalid", "cufile.json does not parse, so libcufile will not start",
		"Run `gpufeed doctor`: it names the line.", SourceLibrary,
	}
	Denylisted = Cause{
		"denylisted", "cufile.json denies cuFile this storage",
		"Remove the entry from the denylist section.", SourceConfiguration,
	}
	SmallIO = Cause{
		"small-io", "Small requests use POSIX I/O by configuration",
		"Set posix_gds_min_kb to 0 for this file system in cufile.json, or issue larger requests.", SourceConfiguration,
	}
	UnalignedWrites = Cause{
		"unaligned-writes", "Unaligned writes use POSIX I/O by configuration",
		"Align offset, size and buffer to 4 KiB, or set fs.generic.posix_unaligned_writes to false.", SourceConfiguration,
	}
	WritesOff = Cause{
		"writes-off", "Direct writes are switched off for this file system",
		"Set fs.gpfs.gds_write_support or fs.weka.rdma_write_support to true, if your storage release supports it.", SourceConfiguration,
	}
)

// Causes that lie in the application.
var (
	HostBuffer = Cause{
		"host-buffer", "The buffer is in host memory, so the I/O cannot be direct",
		"Pass cuFile a buffer from cudaMalloc.", SourceAPI,
	}
	Retried = Cause{
		"posix-retry", "The storage refused a direct request and cuFile retried it with POSIX I/O",
		"Check the storage client's own log for the refusal.", SourceLibrary,
	}
	OpenFlags = Cause{
		"open-flags", "The file was opened with flags that cuFile refuses",
		"Open it without O_APPEND, O_NONBLOCK, O_NOFOLLOW, O_NOCTTY and O_TMPFILE.", SourceTroubleshooting,
	}
	FileFallback = Cause{
		"file-fallback", "cuFile found no direct route for a file when it was registered",
		"Run `gpufeed doctor` on the file's path.", SourceLibrary,
	}
	RegisterFailed = Cause{
		"register-failed", "cuFile refused to register a file",
		"Run `gpufeed doctor` on the file's path.", SourceLibrary,
	}
	IOFailed = Cause{
		"io-failed", "A transfer failed",
		"Look for nvidia-fs and storage errors in `sudo dmesg`.", SourceLibrary,
	}
	NotCuFile = Cause{
		"not-cufile", "The application moved this data with ordinary system calls, which GPUDirect Storage does not touch",
		"Only data that is ready for the GPU as stored can gain, and only through cuFile (torch.cuda.gds, KvikIO, DALI). " +
			"For an ordinary DataLoader, `gpufeed run` shows what would help.", SourceAPI,
	}
)

// Things worth knowing about I/O that was direct.
var (
	GPUBounce = Cause{
		"gpu-bounce-buffer", "Direct I/O passed through a bounce buffer in GPU memory: still direct, at the cost of one copy on the GPU",
		"To save the copy, register the buffer and align offset, size and buffer to 4 KiB.", SourceConfiguration,
	}
	OtherGPU = Cause{
		"dynamic-routing", "Direct I/O was routed through another GPU that is nearer the storage", "", SourceConfiguration,
	}
	RootComplex = Cause{
		"root-complex", "Direct I/O crossed the CPU's root complex, which costs speed",
		"`gpufeed doctor` names the drive or NIC nearest each GPU.", SourceTroubleshooting,
	}
)

// Platform settings that may cost speed. Hosts have gone direct with each, so neither is a blocker.
var (
	ACS = Cause{
		"acs", "PCIe Access Control Services may send peer-to-peer traffic round by the root complex",
		"Direct I/O can work with ACS on. For speed, switch it off in the firmware during a maintenance window; " +
			"clearing it on a running host has dropped an NVMe controller.", SourceConfiguration,
	}
	IOMMU = Cause{
		"iommu", "The IOMMU is on; NVIDIA does not guarantee that GDS works or performs with it",
		"If `gpufeed prove` shows failures or poor speed, boot with intel_iommu=off or amd_iommu=off.", SourceTroubleshooting,
	}
)
