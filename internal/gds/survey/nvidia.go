package survey

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/nvidia/nvml"
)

// The driver's files in /proc answer at once, where NVML can take seconds to wake idle GPUs.
const (
	driverDir   = "proc/driver/nvidia"
	nvidiaFSDir = "proc/driver/nvidia-fs"
)

var driverVersion = regexp.MustCompile(`\s(\d{3,}\.\d+(\.\d+)?)\s`)

func readDriver(r host.Root) Driver {
	d := Driver{Version: gds.Version(r.Text("sys/module/nvidia/version"))}
	if line, ok := field(r.Text(driverDir, "version"), "NVRM version:"); ok {
		if m := driverVersion.FindStringSubmatch(line + " "); m != nil {
			d.Version = gds.Version(m[1])
		}
		if d.Flavour = "proprietary"; strings.Contains(line, "Open Kernel Module") {
			d.Flavour = "open"
		}
	}
	if registry, ok := field(r.Text(driverDir, "params"), "RegistryDwords:"); ok {
		d.Registry = &registry
	}
	return d
}

func readGPUs(r host.Root) []GPU {
	var gpus []GPU
	for _, address := range r.Names(driverDir, "gpus") {
		information := r.Text(driverDir, "gpus", address, "information")
		gpu := GPU{Address: strings.ToLower(address)}
		gpu.Model, _ = field(information, "Model:")
		gpu.UUID, _ = field(information, "GPU UUID:")
		gpu.BAR1 = readBAR1(r, gpu.Address)
		gpus = append(gpus, gpu)
	}
	return gpus
}

// readBAR1 returns the size of the GPU's second window. On Grace the first takes two registers.
func readBAR1(r host.Root, address string) *uint64 {
	regions := strings.Split(r.Text(pciDir, address, "resource"), "\n")
	if len(regions) < 3 {
		return nil
	}
	var size uint64
	for _, region := range regions[1:3] {
		var start, end uint64
		if _, err := fmt.Sscanf(region, "%v %v", &start, &end); err == nil && end > start && size == 0 {
			size = end - start + 1
		}
	}
	return &size
}

func (h *Host) askDriver(ask func() (gds.Version, []GPU), deadline time.Time) {
	told, answered := begin(func() Host {
		version, gpus := ask()
		return Host{Driver: Driver{Version: version}, GPUs: gpus}
	}).until(deadline)
	if !answered {
		h.Unread = append(h.Unread, "the GPU driver (NVML)")
	}
	h.GPUs, h.Driver.Version = told.GPUs, cmp.Or(h.Driver.Version, told.Driver.Version)
}

func askNVML() (gds.Version, []GPU) {
	library, err := nvml.Open()
	if err != nil {
		return "", nil
	}
	defer library.Close()
	version, _ := library.DriverVersion()
	devices, _ := library.Devices()
	var gpus []GPU
	for _, d := range devices {
		gpu := GPU{Address: d.BusID, Model: d.Name, UUID: d.UUID}
		if size, err := d.BAR1(); err == nil {
			gpu.BAR1 = &size
		}
		gpus = append(gpus, gpu)
	}
	return gds.Version(version), gpus
}

func readNvidiaFS(r host.Root) NvidiaFS {
	short, _ := field(r.Text(nvidiaFSDir, "version"), "version:")
	fs := NvidiaFS{
		Loaded:      short != "" || exists(r, "sys/module/nvidia_fs"),
		Version:     gds.Version(cmp.Or(r.Text("sys/module/nvidia_fs/version"), short)),
		DeviceNodes: exists(r, "dev/nvidia-fs0"),
		Counting:    r.Text("sys/module/nvidia_fs/parameters/rw_stats_enabled") == "1",
	}
	if exists(r, nvidiaFSDir, "modules") {
		fs.Clients = []string{}
		for line := range strings.Lines(r.Text(nvidiaFSDir, "modules")) {
			name, _, _ := strings.Cut(line, ":")
			fs.Clients = append(fs.Clients, strings.TrimSpace(name))
		}
	}
	return fs
}

// ModuleStats returns the text of nvidia-fs's counters, or "".
func ModuleStats(r host.Root) string { return r.Text(nvidiaFSDir, "stats") }

// FindLibraries lists the copies of libcufile that a job with this environment might load: the
// one named first, if any, then those of its Python, its library path, CUDA toolkits and the system.
func FindLibraries(r host.Root, environ []string, first string) []Library {
	prefixes := []string{getenv(environ, "VIRTUAL_ENV"), getenv(environ, "CONDA_PREFIX")}
	for _, dir := range filepath.SplitList(getenv(environ, "PATH")) {
		prefixes = append(prefixes, filepath.Dir(dir))
	}
	var dirs []string
	for _, prefix := range append(prefixes, getenv(environ, "HOME")+"/.local") {
		if prefix != "" {
			dirs = append(dirs, prefix+"/lib*/python3*/*-packages/nvidia/*/lib")
		}
	}
	dirs = append(dirs, filepath.SplitList(getenv(environ, "LD_LIBRARY_PATH"))...)
	for _, prefix := range []string{getenv(environ, "CONDA_PREFIX"), getenv(environ, "CUDA_HOME"), "/usr/local/cuda", "/usr/local/cuda-*", "/usr"} {
		if prefix != "" {
			dirs = append(dirs, prefix+"/lib64", prefix+"/lib", prefix+"/targets/*/lib")
		}
	}

	var paths []string
	if first != "" {
		paths = append(paths, first)
	}
	for _, dir := range append(dirs, "/usr/lib/*-linux-gnu") {
		if filepath.IsAbs(dir) {
			found, _ := filepath.Glob(r.Path(dir, "libcufile.so*"))
			paths = append(paths, found...)
		}
	}
	var libraries []Library
	for _, path := range paths {
		library := DescribeLibrary(path)
		library.Path = unroot(r, library.Path)
		if library.Path != "" && !slices.Contains(libraries, library) {
			libraries = append(libraries, library)
		}
	}
	return libraries
}

var (
	versionInName  = regexp.MustCompile(`\.so\.(\d+\.\d+[\d.]*)$`)
	versionInWheel = regexp.MustCompile(`-(\d[\d.]*)\.dist-info$`)
)

// DescribeLibrary reads a library's version from its real name, or from the wheel that brought it.
func DescribeLibrary(path string) Library {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return Library{}
	}
	dir := filepath.Dir(path)
	plugins, _ := filepath.Glob(filepath.Join(dir, "libcufile_rdma.so*"))
	wheels, _ := filepath.Glob(filepath.Join(dir, "../../../nvidia_cufile*.dist-info"))
	library := Library{Path: path, RDMA: len(plugins) > 0}
	if m := versionInName.FindStringSubmatch(path); m != nil {
		library.Version = gds.Version(m[1])
	} else if m := versionInWheel.FindStringSubmatch(strings.Join(wheels, " ")); m != nil && len(wheels) == 1 {
		library.Version = gds.Version(m[1])
	}
	return library
}

// unroot turns a path under r back into the host's own name for it.
func unroot(r host.Root, path string) string {
	if base := resolve(r); base != "/" && host.Within(path, base) {
		return "/" + strings.TrimPrefix(path[len(base):], "/")
	}
	return path
}
