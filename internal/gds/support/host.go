package support

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

var (
	consumerGPU = regexp.MustCompile(`GeForce|TITAN`)
	ancientGPU  = regexp.MustCompile(`\b(Tesla|Quadro|GRID) [KM]\d`) // compute capability below 6
	virtualGPU  = regexp.MustCompile(`GRID|-\d+[ABCQ]$`)
	p2pdmaGPU   = regexp.MustCompile(`\b(A100|A40|L4|L40S|G?H100|G?H200|G?B[123]00)\b`)
	preHopper   = regexp.MustCompile(`\b(A100|A40|L4|L40S)\b`)
	graceGPU    = regexp.MustCompile(`\bG[HB]\d00\b`)
)

// gpuObstacles says what keeps one GPU from any direct route.
func gpuObstacles(gpu survey.GPU) findings {
	var f findings
	name := gpu.Model + " at " + gpu.Address
	switch {
	case consumerGPU.MatchString(gpu.Model):
		f.add(gds.Blocker, cause(gds.CannotPin.Code, "GeForce and TITAN cards refuse to pin memory for DMA",
			"Use a data-centre or professional GPU.", gds.SourceTroubleshooting), name)
	case ancientGPU.MatchString(gpu.Model):
		f.add(gds.Blocker, cause("gpu-too-old", "GDS needs compute capability 6 or higher", "Use a Pascal or newer GPU.", gds.SourceTroubleshooting), name)
	case virtualGPU.MatchString(gpu.Model):
		f.add(gds.Unchecked, cause("vgpu", "A virtual GPU goes direct only on Ada or newer hardware with the open driver",
			"`gpufeed prove --probe PATH` will tell.", gds.SourceReleaseNotes), name)
	case gpu.Model == "" || gpu.Model == "Unknown":
		f.add(gds.Unchecked, cause("gpu-model", "The driver does not name the GPU's model", "Run `nvidia-smi` once to wake it.", ""), gpu.Address)
	}
	if gpu.BAR1 != nil && *gpu.BAR1 == 0 {
		f.add(gds.Blocker, gds.NoBAR1, name)
	}
	return f
}

// noGPU explains a host on which cuFile has nothing to work with.
func noGPU(h survey.Host) findings {
	var f findings
	switch {
	case len(h.GPUs) > 0:
	case slices.ContainsFunc(h.PCI, func(d survey.PCIDevice) bool { return d.Kind == survey.KindGPU }):
		f.add(gds.Blocker, cause("no-gpu-driver", "An NVIDIA GPU is on the bus but no driver offers it here",
			"Install the nvidia-open package; in a container, start it with `--gpus all`.", gds.SourceTroubleshooting), "")
	default:
		f.add(gds.Blocker, cause("no-gpu", "No NVIDIA GPU is visible",
			"Run this on a GPU node; in a container, start it with `--gpus all`.", gds.SourceTroubleshooting), "")
	}
	return f
}

// hostBlockers holds for every mount and route. One usable GPU is enough.
func (a audit) hostBlockers() findings {
	var f findings
	for _, gpu := range a.host.GPUs {
		obstacles := gpuObstacles(gpu)
		if len(obstacles) == 0 {
			f = nil
			break
		}
		f = gds.AddFindings(f, obstacles...)
	}
	if len(a.host.Libraries) == 0 {
		f.add(gds.Unchecked, cause("no-libcufile", "No libcufile was found, though an application may bring its own",
			"Activate the job's environment, name the library with --library, or install libcufile.", gds.SourceTroubleshooting), "")
	}
	if slices.Contains(a.host.Unread, "cufile.json") {
		f.add(gds.Unchecked, cause("config-unread", "cufile.json could not be read in time", "", ""), "")
	}
	if a.settings.Bool("properties.force_compat_mode", false) {
		f.add(gds.Blocker, gds.ForcedCompat, "")
	}
	return f
}

// minimumNvidiaFS lists, newest kernel first, the nvidia-fs release that each needs.
var minimumNvidiaFS = []struct{ kernel, module gds.Version }{
	{"7.0", "2.29"}, {"6.17", "2.28.2"}, {"6.11", "2.26.6"}, {"6.6", "2.19.7"}, {"6.5", "2.19.6"}, {"6.2", "2.18.3"},
}

func nvidiaFSFor(kernel gds.Version) gds.Version {
	for _, need := range minimumNvidiaFS {
		if kernel.AtLeast(need.kernel) {
			return need.module
		}
	}
	return ""
}

// HostWarnings lists what may cost speed or cause trouble on any mount.
func HostWarnings(h survey.Host) []gds.Finding {
	var f findings
	usable := slices.ContainsFunc(h.GPUs, func(gpu survey.GPU) bool { return len(gpuObstacles(gpu)) == 0 })
	for _, gpu := range h.GPUs {
		for _, obstacle := range gpuObstacles(gpu) {
			if obstacle.Severity = gds.Warning; usable {
				f = gds.AddFindings(f, obstacle)
			}
		}
		if gpu.BAR1 != nil && *gpu.BAR1 > 0 && *gpu.BAR1 <= 256<<20 {
			f.add(gds.Warning, cause("small-bar1", "A small BAR1 limits how much GPU memory can be registered",
				"Turn on Resizable BAR in the firmware, or leave large buffers unregistered.", gds.SourceAPI),
				units.BinaryBytes(*gpu.BAR1)+" on "+gpu.Address)
		}
	}
	if (h.IOMMU == "on" || h.IOMMU == "passthrough") && !isGrace(h) {
		f.add(gds.Warning, gds.IOMMU, "mode: "+h.IOMMU)
	}
	f = append(f, acsWarnings(h)...)

	if module := h.NvidiaFS.Version; h.NvidiaFS.Loaded {
		if need := nvidiaFSFor(h.Kernel); need != "" && olderThan(module, need) {
			f.add(gds.Warning, cause("nvidia-fs-too-old", fmt.Sprintf("nvidia-fs %s predates the fixes for this kernel", module),
				fmt.Sprintf("Upgrade nvidia-fs to %s or newer.", need), gds.SourceNvidiaFS), "Linux "+string(h.Kernel))
		}
		if olderThan(module, "2.28.4") && len(h.RDMA) > 0 {
			f.add(gds.Warning, cause("nvidia-fs-large-rdma", "Before 2.28.4, nvidia-fs corrupts RDMA descriptors of buffers of 4 GiB or more",
				"Upgrade nvidia-fs, or register smaller buffers.", gds.SourceNvidiaFS), "nvidia-fs "+string(module))
		}
	}
	if !h.Udev && h.Container != "" {
		f.add(gds.Warning, cause("container-udev", "The container has no /run/udev, so KvikIO skips cuFile and libcufile cannot see the topology",
			"Add `-v /run/udev:/run/udev:ro`.", gds.SourceConfiguration), "")
	}
	for _, what := range h.Unread {
		f.add(gds.Unchecked, cause("no-answer", "No answer came in time from "+what,
			"A file server or the GPU may be hung; `sudo dmesg` will say.", ""), "")
	}
	return f
}

// olderThan does not hold "2.28" to be older than "2.28.4": its last part is just not known.
func olderThan(v, other gds.Version) bool {
	return v.Before(other) && !strings.HasPrefix(string(other), string(v)+".")
}

func acsWarnings(h survey.Host) findings {
	var on []string
	unread := 0
	for _, d := range h.PCI {
		switch d.ACS {
		case gds.Yes:
			on = append(on, d.Address)
		case gds.Unsure:
			unread++
		}
	}
	var f findings
	switch {
	case len(h.GPUs) == 0:
	case len(on) > 4:
		f.add(gds.Warning, gds.ACS, fmt.Sprintf("on at %s and %d more", strings.Join(on[:3], ", "), len(on)-3))
	case len(on) > 0:
		f.add(gds.Warning, gds.ACS, "on at "+text.List("and", on...))
	case unread > 0:
		f.add(gds.Unchecked, cause("acs-unread", "The ACS state of "+units.Plural(unread, "bridge")+" could not be read",
			"Run as root, or load nvidia-fs, which publishes it.", ""), "")
	}
	return f
}

func isGrace(h survey.Host) bool { return h.Arch == "aarch64" && anyGPU(h, graceGPU) }

func anyGPU(h survey.Host, model *regexp.Regexp) bool {
	return slices.ContainsFunc(h.GPUs, func(gpu survey.GPU) bool { return model.MatchString(gpu.Model) })
}
