package support

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// fatal lists what makes cuFile fail outright, where other blockers only make it fall back.
func (a audit) fatal(direction gds.Direction) findings {
	f := noGPU(a.host)
	for _, finding := range a.host.Config.Lint(a.library) {
		if finding.Severity == gds.Blocker {
			f = append(f, finding)
		}
	}
	if isLocal(a.mount) && !a.mount.UdevRecord {
		f.add(gds.Blocker, gds.NoUdev, "no ID_FS_USAGE in /run/udev/data/b"+a.mount.Device)
	}
	if since := a.rules[0].since; since != "" && a.library.Before(since) {
		f.add(gds.Blocker, cause("libcufile-too-old", fmt.Sprintf("libcufile %s cannot register files on %s", a.library, a.mount.Type),
			fmt.Sprintf("Upgrade libcufile to %s or newer.", since), a.rules[0].Source), "")
	}
	if _, readOnly := a.mount.Option("ro"); readOnly && direction == gds.Write {
		f.add(gds.Blocker, cause("read-only", "The mount is read-only", "Mount it read-write, if it is meant to be written.", ""), "")
	}
	return f
}

func (a audit) storageBlockers() findings {
	var f findings
	for _, rule := range a.rules {
		if rule.why.Code != "" && rule.P2PDMA == no {
			f.add(gds.Blocker, rule.why, describe(a.mount))
		} else if rule.why.Code != "" { // only a newer library might, by P2PDMA
			severity := gds.Blocker
			if !a.library.Before("1.18") && a.settings.Bool(rule.section+".use_pci_p2pdma", false) {
				severity = gds.Unchecked
			}
			f.add(severity, rule.why, describe(a.mount))
		}
	}
	if mode, _ := a.mount.Option("data"); a.mount.Type == "ext4" && mode != "ordered" {
		f.add(gds.Blocker, gds.Ext4Journal, "")
	}
	if a.mount.Block != nil && slices.ContainsFunc(a.mount.Block.Drives(), func(b survey.Block) bool { return b.Integrity }) {
		f.add(gds.Blocker, cause("integrity-metadata", "cuFile refuses drives formatted with integrity metadata",
			"Move the data off, then reformat the namespace with no protection information, which erases it.", gds.SourceLibrary), "")
	}
	for _, path := range a.mount.Paths {
		if len(path.Attributes) > 0 {
			f.add(gds.Blocker, cause("file-attributes", fmt.Sprintf("%s is %s, and such files never go direct", path.Name, text.List("and", path.Attributes...)),
				"Copy the data to a plain file, or clear the attribute with chattr.", gds.SourceTroubleshooting), "")
		}
	}
	if entry := a.denied(); entry != "" {
		f.add(gds.Blocker, gds.Denylisted, entry)
	}
	return append(f, a.networkBlockers()...)
}

// denied returns the entry of the denylist that covers the mount, if there is one.
func (a audit) denied() string {
	names := map[string][]string{"mounts": {a.mount.Point}, "filesystems": {a.mount.Type}, "devices": {a.mount.Source}}
	for _, rule := range a.rules {
		names["drivers"] = append(names["drivers"], rule.client)
	}
	if a.mount.Block != nil {
		for _, drive := range a.mount.Block.Drives() {
			names["devices"] = append(names["devices"], "/dev/"+drive.Name)
		}
	}
	for _, list := range []string{"mounts", "filesystems", "devices", "drivers"} {
		for _, entry := range a.settings.List("denylist." + list) {
			if entry != "" && (slices.Contains(names[list], entry) || slices.Contains(names[list], strings.TrimSuffix(entry, "/"))) {
				return fmt.Sprintf("denylist.%s holds %s", list, entry)
			}
		}
	}
	return ""
}

func (a audit) networkBlockers() findings {
	var f findings
	if !slices.ContainsFunc(a.rules, Rule.needsNIC) {
		return nil
	}
	if !slices.ContainsFunc(a.host.RDMA, func(p survey.RDMAPort) bool { return p.Active }) {
		f.add(gds.Blocker, cause("no-rdma-nic", "No RDMA port is active, and network storage goes direct only over RDMA",
			"Bring up an InfiniBand or RoCE port (see `rdma link`); in a container, use the host's network.", gds.SourceConfiguration),
			units.Plural(len(a.host.RDMA), "port")+" found")
	}
	// FSx names a TCP address in the mount table even when the data moves over EFA.
	if a.rules[0].Storage == lustre && strings.Contains(a.mount.Source, "@tcp") && !a.host.Loaded("kefalnd") {
		severity := gds.Blocker
		if a.host.Loaded("ko2iblnd") { // Multi-Rail may still choose RDMA
			severity = gds.Unchecked
		}
		f.add(severity, cause("lustre-tcp", "Lustre is mounted over TCP, and goes direct only over RDMA",
			"Add an o2ib network with `lnetctl net add --net o2ib --if IFACE`, and mount by the servers' @o2ib addresses.", gds.SourceConfiguration), a.mount.Source)
	}
	return f
}

func (r Rule) needsNIC() bool {
	return r.Storage == fabricNVMe || strings.HasPrefix(r.section, "fs.") && r.section != "fs.virtiofs"
}

func (a audit) directionBlockers(direction gds.Direction) findings {
	var f findings
	rule := a.rules[0]
	if direction != gds.Write {
		return nil
	}
	if rule.writeSwitch != "" && !a.settings.Bool(rule.writeSwitch, false) {
		off := gds.WritesOff
		off.Remedy = "Set " + rule.writeSwitch + " to true in cufile.json, if your storage release supports it."
		f.add(gds.Blocker, off, "")
	}
	if rule.needsNIC() && rule.Storage != fabricNVMe && !a.settings.Bool("properties.gds_rdma_write_support", true) {
		f.add(gds.Blocker, cause("rdma-writes-off", "Direct writes to RDMA storage are switched off",
			"Set properties.gds_rdma_write_support to true in cufile.json.", gds.SourceConfiguration), "")
	}
	return f
}

func (a audit) warnings() []gds.Finding {
	var f findings
	rule := a.rules[0]
	if least := a.settings.Number(rule.section + ".posix_gds_min_kb"); least > 0 {
		f.add(gds.Warning, gds.SmallIO, fmt.Sprintf("%s.posix_gds_min_kb is %.0f", rule.section, least))
	}
	if a.settings.Bool("fs.generic.posix_unaligned_writes", false) {
		f.add(gds.Warning, gds.UnalignedWrites, "")
	}
	if slices.Contains([]string{"fs.gpfs", "fs.weka", "fs.beegfs"}, rule.section) {
		f.add(gds.Note, cause("batch-compat", "cuFile's batch API always falls back on "+rule.Storage, "Use cuFileRead and cuFileWrite.", gds.SourceAPI), "")
	}
	for _, path := range a.mount.Paths {
		f = append(f, stripeWarnings(path)...)
	}
	return f
}

func stripeWarnings(path survey.Path) findings {
	var f findings
	s := path.Striping
	if s == nil {
		return nil
	}
	if s.Single > 0 {
		var examples []string
		for _, file := range s.Largest {
			examples = append(examples, file.Path+", "+units.Bytes(file.Bytes))
		}
		f.add(gds.Warning, cause("single-stripe",
			fmt.Sprintf("%s under %s on a single stripe, so one storage target limits each", units.Plural(s.Single, "large file"), path.Name),
			"Restripe each with `lfs migrate -c -1 FILE`, and give new files a layout with `lfs setstripe -E 256M -c 1 -E -1 -c -1 DIR`.",
			"https://doc.lustre.org/lustre_manual.xhtml"), strings.Join(examples, "; "))
	}
	if s.Partial {
		f.add(gds.Unchecked, cause("stripes-partial", fmt.Sprintf("Stripes were checked on only %s under %s", units.Plural(s.Scanned, "file"), path.Name),
			"For all of them, run `lfs find DIR --type f --size +1G --stripe-count 1`.", ""), "")
	}
	return f
}
