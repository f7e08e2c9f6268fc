package survey

import (
	"bufio"
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/host"
)

// Options say what to read.
type Options struct {
	Root host.Root
	// Environ is the environment that a job would have.
	Environ []string
	// Paths limits the survey to the mounts that hold them. With none, every storage mount is read.
	Paths []string
	// Library names the libcufile to judge by, in place of the likeliest one.
	Library string
	// Patience bounds all the steps that a dead file server or a sick GPU could hang.
	Patience time.Duration

	// The rest stand in for what cannot be read under Root. Each may be nil.
	Interfaces func() map[string]string          // interface names by local address
	Layout     func(path string) ([]byte, error) // a file's lustre.lov attribute
	AskDriver  func() (gds.Version, []GPU)       // for containers that hide /proc/driver/nvidia
}

// Live returns the options for this machine.
func Live() Options {
	return Options{
		Root: host.Live, Environ: os.Environ(), Patience: 1500 * time.Millisecond,
		Interfaces: localInterfaces, Layout: lustreLayout, AskDriver: askNVML,
	}
}

// Read surveys the host. It fails only on a path that does not exist.
func Read(o Options) (Host, error) {
	r, deadline := o.Root, time.Now().Add(o.Patience)
	libraries := begin(func() []Library { return FindLibraries(r, o.Environ, o.Library) })
	settings := begin(func() config.Config { return config.Load(r, o.Environ).Redacted() })
	mounts := beginMounts(o, deadline)

	h := Host{
		Name: r.Text("proc/sys/kernel/hostname"), Arch: cmp.Or(r.Text("proc/sys/kernel/arch"), goArch()),
		OS: readOS(r), Kernel: gds.Version(r.Text("proc/sys/kernel/osrelease")),
		Container: readContainer(r, o.Environ), IOMMU: readIOMMU(r),
		NVMeMultipath: r.Text("sys/module/nvme_core/parameters/multipath") == "Y",
		Udev:          exists(r, "run/udev/data"), RDMANodes: exists(r, "dev/infiniband"),
		Driver: readDriver(r), GPUs: readGPUs(r), NvidiaFS: readNvidiaFS(r),
		PCI: readPCI(r), RDMA: readRDMA(r), Subsystems: readSubsystems(r, o.Interfaces),
	}
	h.KernelP2PDMA = readKernelP2PDMA(r, h.Kernel)
	for _, module := range []string{"nvidia", "nvidia_fs", "nvidia_peermem", "nv_peer_mem", "nvme", "nvme_rdma", "rpcrdma", "lnet", "ko2iblnd", "kefalnd"} {
		if exists(r, "sys/module", module) {
			h.Modules = append(h.Modules, module)
		}
	}
	if len(h.GPUs) == 0 && o.AskDriver != nil {
		h.askDriver(o.AskDriver, deadline)
	}

	var answered bool
	if h.Libraries, answered = libraries.until(deadline); !answered {
		h.Unread = append(h.Unread, "the folders searched for libcufile")
	}
	if h.Config, answered = settings.until(deadline); !answered {
		h.Unread = append(h.Unread, "cufile.json")
	}
	return h, mounts(&h)
}

// pending is a result that may never come: no context can cancel a blocked system call.
type pending[T any] chan T

func begin[T any](work func() T) pending[T] {
	result := make(pending[T], 1)
	go func() { result <- work() }()
	return result
}

func (p pending[T]) until(deadline time.Time) (result T, answered bool) {
	select {
	case result = <-p:
		return result, true
	case <-time.After(max(time.Until(deadline), 20*time.Millisecond)):
		return result, false
	}
}

func exists(r host.Root, parts ...string) bool {
	_, err := os.Lstat(r.Path(parts...))
	return err == nil
}

// resolve follows a link in sysfs, and returns "" if there is none.
func resolve(r host.Root, parts ...string) string {
	path, _ := filepath.EvalSymlinks(r.Path(parts...))
	return path
}

// field returns the value on the line of text that starts with label.
func field(text, label string) (string, bool) {
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, label); ok {
			return strings.Trim(value, " \t\n\""), true
		}
	}
	return "", false
}

func getenv(environ []string, name string) string {
	for _, pair := range slices.Backward(environ) {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func goArch() string {
	return map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]
}

func readOS(r host.Root) string {
	release := r.Text("etc/os-release")
	id, _ := field(release, "ID=")
	version, _ := field(release, "VERSION_ID=")
	return strings.TrimSpace(id + " " + version)
}

func readContainer(r host.Root, environ []string) string {
	switch {
	case getenv(environ, "KUBERNETES_SERVICE_HOST") != "":
		return "kubernetes"
	case exists(r, ".dockerenv"):
		return "docker"
	case exists(r, "run/.containerenv"):
		return "podman"
	case exists(r, ".singularity.d"):
		return "apptainer"
	case getenv(environ, "ENROOT_PID") != "":
		return "enroot"
	}
	return r.Text("run/systemd/container")
}

var passthroughOption = regexp.MustCompile(`(^| )(iommu=pt|iommu\.passthrough=1)( |$)`)

func readIOMMU(r host.Root) string {
	groups := r.Names("sys/kernel/iommu_groups")
	switch {
	case !exists(r, "sys/kernel"):
		return ""
	case len(groups) == 0:
		return "off"
	case r.Text("sys/kernel/iommu_groups", groups[0], "type") == "identity", passthroughOption.MatchString(r.Text("proc/cmdline")):
		return "passthrough"
	}
	return "on"
}

// readKernelP2PDMA goes by the release, and for older kernels looks for the backport.
func readKernelP2PDMA(r host.Root, kernel gds.Version) gds.Answer {
	if strings.Contains(r.Text("boot/config-"+string(kernel)), "# CONFIG_PCI_P2PDMA is not set") {
		return gds.No
	}
	if kernel.AtLeast("6.2") {
		return gds.Yes
	}
	symbols, err := os.Open(r.Path("proc/kallsyms"))
	if err != nil {
		return gds.Unsure
	}
	defer symbols.Close()
	answer := gds.Unsure // a container masks the file with an empty one
	for lines := bufio.NewScanner(symbols); lines.Scan(); answer = gds.No {
		if strings.HasSuffix(lines.Text(), " p2pdma_pgmap_ops") {
			return gds.Yes
		}
	}
	return answer
}

func readRDMA(r host.Root) []RDMAPort {
	const class = "sys/class/infiniband"
	var ports []RDMAPort
	for _, adapter := range r.Names(class) {
		for _, port := range r.Names(class, adapter, "ports") {
			ports = append(ports, RDMAPort{Name: adapter + ":" + port, Active: strings.HasSuffix(r.Text(class, adapter, "ports", port, "state"), "ACTIVE")})
		}
	}
	return ports
}
