package prove_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/prove"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

// verdict is the overall, read and write paths and then capability, with a finding or route that must show.
type verdict struct{ paths, shows string }

const (
	onlyCapable = "unknown unknown unknown yes"
	notCapable  = "unknown unknown unknown no"
	noEvidence  = "unknown unknown unknown unknown"
)

var sampleVerdicts = map[string]verdict{
	"cufile-json_cuda13.0_stock.json": {noEvidence, ""},
	// These five lines do not say whether they read or wrote.
	"cufile-log_1.11_debug_direct_gpu-bounce_cut.log": {"direct unknown unknown yes", "gpu-bounce-buffer"},
	"cufile-log_1.11_info_lustre-ok_cut.log":          {onlyCapable, "DDN EXAScaler by nvidia-fs"},
	"cufile-log_1.15_error_h200_compat.log":           {"compat compat compat no", "no-direct-driver"},
	"cufile-log_1.15_h200_compat-refused.log":         {"failed failed failed no", "compat-refused"},
	"cufile-log_1.15_info_h200_no-udev_failed.log":    {"failed failed failed no", "no-udev"},
	"cufile-log_1.15_trace_h200_compat.log":           {"compat compat compat no", "ext4-data-ordered"},
	"cufile-log_1.17_compat-refused.log":              {"failed failed failed no", "compat-refused"},
	"cufile-log_1.17_trace_nodriver_cut.log":          {"compat compat compat no", "no-direct-driver"},
	// The excerpt stops before the failure that followed.
	"cufile-log_container_dm_no-udev_compat_cut.log": {"compat compat compat no", "no-udev"},
	"cufile-log_geforce_map-failed_cut.log":          {"failed failed failed unknown", "cannot-pin"},
	"cufile-log_nvme-not-registered_cut.log":         {"failed failed failed unknown", "nvme-not-registered"},
	"cufile-log_p2pdma-801_cut.log":                  {noEvidence, "p2pdma-driver-keys"},
	"cufile-log_unknown-fs_5030_cut.log":             {"failed failed failed unknown", "file-system"},
	"dmesg_2.25.6_efault_cut.txt":                    {"failed failed failed unknown", "nvidia-fs-2.25.6"},
	"dmesg_proprietary-driver_cut.txt":               {notCapable, "proprietary-driver"},
	"gds_stats_dynamic-routing_cut.txt":              {"direct not-observed direct yes", "dynamic-routing"},
	"gds_stats_v10_1.17_h200_compat.txt":             {"compat compat not-observed unknown", ""},
	"gds_stats_v10_nvfs_WORKS_fragment.txt":          {"direct unknown direct yes", "nvidia-fs"},
	"gds_stats_v3_dgx2_WORKS_cut.txt":                {"direct direct not-observed yes", ""},
	"gds_stats_v8_1.11_nvfs_WORKS.txt":               {"direct direct not-observed yes", ""},
	"gdscheck_1.0_nvfs_p1000.txt":                    {onlyCapable, "(NVMe by nvidia-fs)"},
	"gdscheck_1.11_nvfs_acs-on_WORKS.txt":            {onlyCapable, "acs"},
	"gdscheck_1.11_nvfs_iommu-on_WORKS.txt":          {onlyCapable, "iommu"},
	"gdscheck_1.13_p2pdma+nvfs_WORKS_cut.txt":        {onlyCapable, "(NVMe by p2pdma and nvidia-fs)"},
	"gdscheck_1.14_nvfs_cut.txt":                     {onlyCapable, "(NVMe by nvidia-fs)"},
	"gdscheck_1.15_p2pdma_no-nvidia-fs.txt":          {onlyCapable, "(NVMe by p2pdma)"},
	"gdscheck_1.16_compat-off_unsupported_cut.txt":   {notCapable, ""},
	"gdscheck_1.16_mode-lists.txt":                   {onlyCapable, "(NVMe by nvidia-fs, IBM Spectrum Scale by rdma, WekaFS by rdma)"},
	"gdscheck_1.17_h200_compat.txt":                  {notCapable, ""},
	"gdscheck_1.17_nogpu_cut.txt":                    {notCapable, ""},
	"gdscheck_1.7_unpatched-nvme_cut.txt":            {notCapable, ""},
	"gdsio_1.0_x0-x1-x2.txt":                         {noEvidence, "gdsio-proves-nothing"},
	"gdsio_1.17_h200_compat.txt":                     {noEvidence, "gdsio-proves-nothing"},
	"gdsio_asus4gpu.txt":                             {noEvidence, "gdsio-proves-nothing"},
	"gdsio_wrx90.txt":                                {noEvidence, "gdsio-proves-nothing"},
	"nvfs-peer_affinity_cross-root_cut.txt":          {"direct unknown unknown yes", "root-complex"},
	"nvfs-stats_2.25.7_iostats-off.txt":              {noEvidence, "switched off"},
	"nvfs-stats_nixl-batch_after_WORKS_cut.txt":      {"direct direct unknown yes", "whole host"},
	"nvfs-stats_nixl-batch_before_WORKS_cut.txt":     {noEvidence, ""},
}

func paths(r prove.Record) string {
	return strings.Join([]string{string(r.Path), string(r.Read.Path), string(r.Write.Path), string(r.Capable)}, " ")
}

// shown lists the codes, routes and words of a record, apart from its raw evidence.
func shown(r prove.Record) string {
	words := append([]string{r.Answer}, r.Coverage.NotCovered...)
	findings := r.Exceptions
	for _, f := range r.Flows {
		findings = slices.Concat(findings, f.Reasons, f.Notes)
		for _, route := range f.Routes {
			words = append(words, string(route))
		}
	}
	for _, f := range findings {
		words = append(words, f.Code)
	}
	return strings.Join(words, " | ")
}

func (v verdict) check(t *testing.T, name string, r prove.Record) {
	t.Helper()
	if paths(r) != v.paths || !strings.Contains(shown(r), v.shows) {
		t.Errorf("%s:\n got %s | %s\nwant %s | %s", name, paths(r), shown(r), v.paths, v.shows)
	}
}

func judgeFiles(t *testing.T, dir string, names ...string) prove.Record {
	t.Helper()
	var files []string
	for _, name := range names {
		files = append(files, filepath.Join(dir, name))
	}
	evidence, err := prove.Load(files)
	testkit.Must(t, err)
	return prove.Judge(evidence)
}

func TestRealOutputsGetTheirVerdicts(t *testing.T) {
	dir := testkit.Samples(t, "gds")
	for name, want := range sampleVerdicts {
		want.check(t, name, judgeFiles(t, dir, name))

		data, err := os.ReadFile(filepath.Join(dir, name))
		testkit.Must(t, err)
		if !strings.HasSuffix(name, ".json") {
			pasted := "\ufeffme@node17:~$ cat it\r\n```\r\n> " + strings.ReplaceAll(string(data), "\n", " \r\n\r\n> ") + "\r\n```\r\nAny ideas?"
			want.check(t, name+", pasted", judgeFiles(t, testkit.Tree(t, map[string]string{"paste": pasted}), "paste"))
		}
	}
}

func TestRealOutputsSurviveCopyingAndARecord(t *testing.T) {
	dir := testkit.Samples(t, "gds")
	for name, want := range sampleVerdicts {
		data, err := os.ReadFile(filepath.Join(dir, name))
		testkit.Must(t, err)
		for way, mangle := range manglings {
			if r := judgeText(mangle(string(data))); !strings.HasSuffix(name, ".json") && paths(r) != want.paths {
				// Only a wrapped line that is not known to run on may cost the verdict, and then it must become unknown.
				if !strings.HasPrefix(way, "wrapped") || r.Path != gds.Unknown || !slices.Contains([]string{"gds_stats_dynamic-routing_cut.txt", "nvfs-peer_affinity_cross-root_cut.txt"}, name) {
					t.Errorf("%s, %s: got %s, want %s", name, way, paths(r), want.paths)
				}
			}
		}

		var page strings.Builder
		first := judgeFiles(t, dir, name)
		testkit.Must(t, first.WriteHTML(&page))
		if again := judgeFiles(t, testkit.Tree(t, map[string]string{"record": page.String()}), "record"); shown(again) != shown(first) {
			t.Errorf("%s, judged again from its record: %s", name, again.Answer)
		}
	}
}

func TestRealOutputsGiveTheirAmounts(t *testing.T) {
	dir := testkit.Samples(t, "gds")
	r := judgeFiles(t, dir, "cufile-log_1.15_trace_h200_compat.log")
	if r.Read.Compat != (gds.Amount{Ops: 12, Bytes: 192 << 20}) || r.Write.Compat != (gds.Amount{Ops: 4, Bytes: 64 << 20}) || r.Flows[0].Device != "254:0" {
		t.Errorf("the PyTorch job: %+v", r.Flows)
	}
	if got := judgeFiles(t, dir, "gds_stats_v8_1.11_nvfs_WORKS.txt").Read.Direct.Ops; got != 87168 {
		t.Errorf("version 8 counts each read twice in its total; got %d reads", got)
	}
	before, after := "nvfs-stats_nixl-batch_before_WORKS_cut.txt", "nvfs-stats_nixl-batch_after_WORKS_cut.txt"
	for _, pair := range [][]string{{before, after}, {after, before}} {
		if r := judgeFiles(t, dir, pair...); r.Read.Direct.Bytes != 215<<20 || r.RequireDirect(gds.Read) == nil {
			t.Errorf("%v: %+v", pair, r.Flows)
		}
	}
	together := judgeFiles(t, dir, "gdsio_1.17_h200_compat.txt", "gdscheck_1.17_h200_compat.txt", "gds_stats_v10_1.17_h200_compat.txt")
	verdict{"compat compat not-observed no", ""}.check(t, "gdsio, gdscheck and gds_stats of one run", together)
}
