package survey

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/host"
)

// beginMounts starts to look at each path, and returns the function that collects the results.
func beginMounts(o Options, deadline time.Time) func(*Host) error {
	table, _ := o.Root.Mounts(0)
	type looked struct {
		path Path
		err  error
	}
	var lookups []pending[looked]
	for _, name := range o.Paths {
		lookups = append(lookups, begin(func() looked {
			path, err := readPath(o, table, name, deadline)
			return looked{path, err}
		}))
	}

	return func(h *Host) error {
		if len(o.Paths) == 0 {
			for _, m := range storageMounts(table) {
				h.Mounts = append(h.Mounts, ReadMount(o.Root, m))
			}
		}
		for i, lookup := range lookups {
			result, answered := lookup.until(deadline)
			if result.err != nil {
				return result.err
			}
			if !answered {
				result.path.Name, _ = filepath.Abs(o.Paths[i])
				h.Unread = append(h.Unread, result.path.Name)
			}
			m, ok := table.Containing(result.path.Name)
			if !ok {
				return fmt.Errorf("no mount holds %s: /proc/self/mountinfo is missing or empty", o.Paths[i])
			}
			at := slices.IndexFunc(h.Mounts, func(known Mount) bool { return known.Point == m.Point })
			if at < 0 {
				at, h.Mounts = len(h.Mounts), append(h.Mounts, ReadMount(o.Root, m))
			}
			h.Mounts[at].Paths = append(h.Mounts[at].Paths, result.path)
		}
		return nil
	}
}

func readPath(o Options, table host.Mounts, name string, deadline time.Time) (Path, error) {
	absolute, err := filepath.Abs(name)
	if err != nil {
		return Path{}, err
	}
	resolved, err := filepath.EvalSymlinks(o.Root.Path(absolute))
	if errors.Is(err, fs.ErrPermission) { // the mount can still be judged
		return Path{Name: absolute}, nil
	} else if err != nil {
		return Path{}, fmt.Errorf("cannot look at %s: %w; name a file or folder that exists", name, cmp.Or(errors.Unwrap(err), err))
	}
	path := Path{Name: unroot(o.Root, resolved), Attributes: readAttributes(resolved)}
	if m, _ := table.Containing(path.Name); m.Type == "lustre" && o.Layout != nil {
		// Stop early, so that what was seen of a huge folder still arrives in time.
		path.Striping = readStriping(o, resolved, deadline.Add(-o.Patience/3))
	}
	return path, nil
}

func readAttributes(path string) []string {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, 0, &stat) != nil {
		return nil
	}
	var set []string
	for bit, name := range map[uint64]string{
		unix.STATX_ATTR_COMPRESSED: "compressed", unix.STATX_ATTR_ENCRYPTED: "encrypted",
		unix.STATX_ATTR_APPEND: "append-only", unix.STATX_ATTR_IMMUTABLE: "immutable",
	} {
		if stat.Attributes&bit != 0 {
			set = append(set, name)
		}
	}
	slices.Sort(set)
	return set
}

var (
	systemDirs = []string{
		"/proc", "/sys", "/dev", "/run", "/boot", "/snap", "/etc", "/usr", "/lib",
		"/var/lib/docker", "/var/lib/containers", "/var/lib/containerd", "/var/lib/kubelet",
	}
	notStorage = []string{"autofs", "squashfs", "nsfs", "rpc_pipefs", "fuse.lxcfs", "fuse.portal", "fuse.gvfsd-fuse", "rootfs"}
)

// storageMounts keeps one visible mount of each file system that might hold data.
func storageMounts(table host.Mounts) []host.Mount {
	var kept []host.Mount
	for _, m := range table {
		visible, _ := table.Containing(m.Point)
		system := slices.ContainsFunc(systemDirs, func(dir string) bool { return host.Within(m.Point, dir) })
		again := slices.ContainsFunc(kept, func(k host.Mount) bool { return k.Major == m.Major && k.Minor == m.Minor })
		if visible.ID == m.ID && !system && !again && !m.InMemory() && !slices.Contains(notStorage, m.Type) {
			kept = append(kept, m)
		}
	}
	return kept
}

var (
	secretOption = regexp.MustCompile(`(?i)^[^=]*(secret|pass|key|token)[^=]*=`)
	secretInURL  = regexp.MustCompile(`://[^/]*@`)
)

// ReadMount describes a mount from /proc and /sys alone, without touching it.
func ReadMount(r host.Root, m host.Mount) Mount {
	mount := Mount{
		Point: m.Point, Type: m.Type, Source: secretInURL.ReplaceAllString(m.Source, "://"),
		Device:  fmt.Sprintf("%d:%d", m.Major, m.Minor),
		Options: slices.DeleteFunc(slices.Clone(m.Options), secretOption.MatchString),
	}
	if dir := resolve(r, "sys/dev/block", mount.Device); dir != "" {
		mount.Block = new(readBlock(dir, 0))
	}
	_, mount.UdevRecord = field(r.Text("run/udev/data/b"+mount.Device), "E:ID_FS_USAGE=")
	return mount
}

// Option returns the value of a mount option, and whether it is set.
func (m Mount) Option(name string) (string, bool) { return host.Mount{Options: m.Options}.Option(name) }

var blockKinds = []struct{ prefix, kind string }{
	{"nvmesh", "nvmesh"}, {"nvme", "nvme"}, {"md", "md"}, {"dm-", "dm"}, {"sfd", "scaleflux"}, {"sd", "scsi"},
	{"vd", "virtual"}, {"xvd", "virtual"}, {"loop", "virtual"}, {"nbd", "virtual"}, {"rbd", "virtual"}, {"zd", "virtual"}, {"", "other"},
}

// readBlock describes the device whose resolved sysfs folder is dir.
func readBlock(dir string, depth int) Block {
	device := host.Root(dir)
	b := Block{Name: filepath.Base(dir)}
	if exists(device, "partition") {
		device = host.Root(filepath.Dir(dir))
	}
	b.Kind = blockKinds[slices.IndexFunc(blockKinds, func(k struct{ prefix, kind string }) bool { return strings.HasPrefix(b.Name, k.prefix) })].kind
	b.Integrity = device.Text("integrity/device_is_integrity_capable") == "1"
	switch b.Kind {
	case "md":
		b.Detail = device.Text("md/level")
	case "dm":
		target, _, _ := strings.Cut(device.Text("dm/uuid"), "-")
		b.Detail = cmp.Or(map[string]string{"LVM": "LVM", "CRYPT": "dm-crypt", "mpath": "dm-multipath"}[target], "device-mapper")
	case "nvme":
		b.Detail, b.Address = readController(device)
	}
	for _, member := range device.Names("slaves") {
		if dir := resolve(device, "slaves", member); dir != "" && depth < 8 {
			b.Members = append(b.Members, readBlock(dir, depth+1))
		}
	}
	return b
}

var controllerName = regexp.MustCompile(`^nvme\d+$`)

// readController finds a namespace's transport. With native multipath its parent is the
// subsystem, and any path that is not direct decides.
func readController(namespace host.Root) (transport, address string) {
	controllers := []string{"device"}
	for _, name := range namespace.Names("device") {
		if controllerName.MatchString(name) {
			controllers = append(controllers, "device/"+name)
		}
	}
	for _, controller := range controllers {
		if t := namespace.Text(controller, "transport"); t != "" && (transport == "" || t != "rdma" && t != "pcie") {
			transport, address = t, pciAddress(resolve(namespace, controller))
		}
	}
	return transport, address
}
