package support_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/gdstest"
	"github.com/gpufeed/gpufeed/internal/gds/support"
)

type machine = gdstest.Machine

// outlook spells a prediction as what prove should find, then the route or the obstacles.
func outlook(o support.Outlook) string {
	words := []string{string(o.Expect), string(o.Route)}
	if o.Capable != gds.Yes {
		for _, f := range o.Obstacles() {
			words = append(words, f.Code)
		}
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func judge(m *machine, path string) support.Verdict {
	h := m.Survey(path)
	return support.Judge(h, h.Mounts[0])
}

func model(name string) func(*machine, string) {
	return func(m *machine, _ string) {
		m.Write("proc/driver/nvidia/gpus/0000:01:00.0", "information", "Model: "+name)
	}
}

func mount(kind, source, options string) func(*machine, string) {
	return func(m *machine, drive string) {
		m.Mount("/data", kind, strings.Replace(source, "DRIVE", drive, 1), options)
	}
}

func over(name, attribute, value string) func(*machine, string) {
	return func(m *machine, drive string) { m.Mount("/data", "xfs", m.Stack(name, attribute, value, drive), "rw") }
}

func configured(text string) func(*machine, string) {
	return func(m *machine, _ string) { m.Config(text) }
}

func networked(client, kind, source, options string) func(*machine, string) {
	return func(m *machine, _ string) {
		m.NIC("pci0000:00/0000:00:03.0/0000:03:00.0", 0, 0)
		m.NvidiaFS("2.28.4", client)
		m.Mount("/data", kind, source, options)
	}
}

func TestOneChangeToACapableHost(t *testing.T) {
	for name, c := range map[string]struct {
		change func(m *machine, drive string)
		want   string
	}{
		"none":    {func(*machine, string) {}, "direct nvidia-fs"},
		"GeForce": {model("NVIDIA GeForce RTX 5090"), "compat cannot-pin"},
		"Maxwell": {model("Tesla M60"), "compat gpu-too-old"},
		"vGPU":    {model("NVIDIA L40S-48C"), "unknown vgpu"},
		"no BAR1": {func(m *machine, _ string) {
			m.Write("sys/bus/pci/devices/0000:01:00.0", "resource", "0x0 0xf\n0x0 0x0\n0x0 0x0")
		}, "compat no-bar1"},
		"no GPU driver":   {func(m *machine, _ string) { m.Remove("proc/driver/nvidia") }, "failed no-gpu-driver"},
		"no libcufile":    {func(m *machine, _ string) { m.Remove("usr") }, "unknown no-libcufile"},
		"unpatched nvme":  {func(m *machine, _ string) { m.NvidiaFS("2.28.4") }, "compat nvme-not-registered"},
		"a broken module": {func(m *machine, _ string) { m.NvidiaFS("2.25.6", "nvme") }, "compat nvidia-fs-2.25.6"},
		"a hidden /proc":  {func(m *machine, _ string) { m.Remove("proc/driver/nvidia-fs") }, "unknown clients-unread"},
		"no udev record":  {func(m *machine, _ string) { m.Remove("run/udev/data/b259:1") }, "failed no-udev"},
		"ext4 by default": {mount("ext4", "DRIVE", "rw"), "compat ext4-data-ordered"},
		"ext4 as asked":   {mount("ext4", "DRIVE", "rw,data=ordered"), "direct nvidia-fs"},
		"a partition": {func(m *machine, d string) {
			m.Write(d, "nvme0n1p2/partition", "2")
			m.Mount("/data", "xfs", d+"/nvme0n1p2", "rw")
		}, "direct nvidia-fs"},
		"protection":        {func(m *machine, d string) { m.Write(d, "integrity/device_is_integrity_capable", "1") }, "compat integrity-metadata"},
		"RAID0":             {over("md0", "md/level", "raid0"), "direct nvidia-fs"},
		"RAID5":             {over("md0", "md/level", "raid5"), "compat raid-level"},
		"dm-crypt":          {over("dm-1", "dm/uuid", "CRYPT-LUKS2-x"), "compat block-device"},
		"RAID0 with a disk": {func(m *machine, d string) { over("md0", "md/level", "raid0")(m, m.Stack("sda", "size", "1")) }, "compat block-device"},
		"NVMe over TCP":     {func(m *machine, _ string) { m.Mount("/data", "xfs", m.Fabric(1, "tcp", "", "live", ""), "rw") }, "compat nvme-tcp"},
		"tmpfs before 1.16": {mount("tmpfs", "tmpfs", "rw"), "failed libcufile-too-old file-system"},
		"an unlisted type":  {mount("ceph", "mon:/", "rw"), "unknown not-in-matrix"},
		"NFS over RDMA":     {networked("rpcrdma", "nfs", "s:/", "rw,proto=rdma"), "direct nvidia-fs"},
		"stock rpcrdma":     {networked("nvme", "nfs", "s:/", "rw,proto=rdma"), "compat client-not-registered"},
		"Lustre over TCP":   {networked("lnet", "lustre", "192.0.2.1@tcp:/fs", "rw"), "compat lustre-tcp"},
		"BeeGFS, no NIC":    {func(m *machine, _ string) { m.NvidiaFS("2.28.4", "beegfs"); m.Mount("/data", "beegfs", "x", "rw") }, "compat no-rdma-nic"},
		"forced":            {func(m *machine, _ string) { m.Options.Environ = []string{"CUFILE_FORCE_COMPAT_MODE=true"} }, "compat forced-compat"},
		"denied":            {configured(`{"denylist": {"devices": ["/dev/nvme0n1"]}}`), "compat denylisted"},
		"a broken file":     {configured(`{,}`), "failed config-invalid"},
		"no fallback left": {
			func(m *machine, _ string) {
				m.NvidiaFS("2.28.4")
				m.Config(`{"properties": {"allow_compat_mode": false}}`)
			},
			"failed compat-refused nvme-not-registered",
		},
	} {
		m, drive := gdstest.Workstation(t)
		c.change(m, drive)
		if v := judge(m, "/data"); outlook(v.Read) != c.want || outlook(v.Write) != c.want {
			t.Errorf("%s: read %q, write %q, want %q", name, outlook(v.Read), outlook(v.Write), c.want)
		}
	}
}

func TestWhatP2PDMANeeds(t *testing.T) {
	for want, change := range map[string]func(*machine){
		"":                 func(*machine) {},
		"p2pdma-off":       func(m *machine) { m.Config(`{"properties": {"use_pci_p2pdma": true}}`) },
		"p2pdma-multipath": func(m *machine) { m.Write("sys/module/nvme_core/parameters", "multipath", "Y") },
		"p2pdma-driver-keys": func(m *machine) {
			m.Write("proc/driver/nvidia", "params", `RegistryDwords: "RMForceStaticBar1=1;RmForceDisableIomapWC=1"`)
		},
		"p2pdma-kernel": func(m *machine) { m.Write("proc", "sys/kernel/osrelease", "5.15.0", "kallsyms", "0 T other") },
		"p2pdma-gpu":    func(m *machine) { model("NVIDIA RTX A4000")(m, "") },
		"proprietary-driver p2pdma-driver": func(m *machine) {
			m.Write("proc/driver/nvidia", "version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.54.15  Tue Mar  5")
		},
	} {
		m := gdstest.P2PDMA(t)
		change(m)
		var got []string
		for _, f := range judge(m, "/data").Read.Routes[0].Blockers {
			got = append(got, f.Code)
		}
		if strings.Join(got, " ") != want {
			t.Errorf("got %v, want %q", got, want)
		}
	}

	backported := gdstest.P2PDMA(t)
	backported.Write("proc", "sys/kernel/osrelease", "5.14.0-570.el9_6", "kallsyms", "0 d p2pdma_pgmap_ops")
	grace := gdstest.P2PDMA(t)
	model("NVIDIA GH200 480GB")(grace, "")
	grace.Write("", "proc/sys/kernel/arch", "aarch64", "proc/driver/nvidia/params", `RegistryDwords: ""`, "sys/module/nvme_core/parameters/multipath", "Y")
	for _, m := range []*machine{backported, grace} {
		if got := outlook(judge(m, "/data").Read); got != "direct p2pdma" {
			t.Errorf("got %q", got)
		}
	}
}

func TestWEKAReadsGoDirectBeforeItsWritesDo(t *testing.T) {
	m, _ := gdstest.Workstation(t)
	networked("nvme", "wekafs", "default", "rw")(m, "")
	for i, c := range []struct{ config, read, write string }{
		{`{}`, "compat no-peer-memory no-rdma-addresses", "compat writes-off no-peer-memory no-rdma-addresses"},
		{`{"properties": {"rdma_dev_addr_list": ["192.0.2.7"], "allow_compat_mode": false}}`, "direct rdma", "compat writes-off"},
		{`{"fs": {"weka": {"rdma_dev_addr_list": ["192.0.2.7"], "rdma_write_support": true}}}`, "direct rdma", "direct rdma"},
	} {
		if m.Config(c.config); i > 0 {
			m.Write("sys/module/nvidia_peermem", "version", "")
		}
		if v := judge(m, "/data"); outlook(v.Read) != c.read || outlook(v.Write) != c.write {
			t.Errorf("%s: read %q, write %q", c.config, outlook(v.Read), outlook(v.Write))
		}
	}
}

func TestACSAndTheIOMMUOnlyWarn(t *testing.T) {
	m, _ := gdstest.Workstation(t)
	space := make([]byte, 4096)
	copy(space[0x100:], "\x01\x00\x01\x14")                 // another capability, which leads to 0x140
	copy(space[0x140:], "\x0d\x00\x01\x00\x1f\x00\x1d\x00") // ACS, with requests redirected
	m.Write("sys", "bus/pci/devices/0000:00:01.0/config", string(space), "kernel/iommu_groups/0/type", "identity")
	m.NvidiaFS("2.25.7", "nvme")
	m.Write("proc/sys/kernel", "osrelease", "6.14.0")
	got := fmt.Sprint(support.HostWarnings(m.Survey()))
	for _, want := range []string{"mode: passthrough", "on at 0000:00:01.0", "2.26.6 or newer"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
	if got := outlook(judge(m, "/data").Read); got != "direct nvidia-fs" {
		t.Errorf("got %q", got)
	}
}

func TestEveryRuleHasASource(t *testing.T) {
	if i := slices.IndexFunc(support.Matrix(), func(r support.Rule) bool { return r.Source == "" }); i >= 0 {
		t.Errorf("%+v", support.Matrix()[i])
	}
}
