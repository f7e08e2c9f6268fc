package config_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func fileOf(text string) config.Config {
	return config.Config{Files: []config.File{{Path: "c.json", Text: text}}}
}

func lint(c config.Config, library gds.Version) string {
	var lines []string
	for _, f := range c.Lint(library) {
		lines = append(lines, string(f.Severity)+": "+f.Prose())
	}
	return strings.Join(lines, "\n")
}

func check(t *testing.T, input, got, want string) {
	t.Helper()
	for part := range strings.SplitSeq(want, "...") {
		if !strings.Contains(got, part) || want == "" && got != "" {
			t.Errorf("%s\n got %q\nwant %q", input, got, want)
		}
	}
}

func TestLintingAFile(t *testing.T) {
	for text, want := range map[string]string{
		"/* a */ {\r\n// b\r\n\"logging\": {\"dir\": \"http://x\"}} // end":             "",
		`{"fs": {"lustre": {"mount_table": {"/mnt/a.b": {"rdma_dev_addr_list": []}}}}}`: "",
		`{"block": {"nvme": {"use_pci_p2pdma": false}}}`:                                "",
		`{"properties": {"use_compat_mode": false}}`:                                    "warning: ...real key is properties.allow_compat_mode",
		`{"properties": {"alow_compat_mode": false}}`:                                   "real key is properties.allow_compat_mode",
		`{"Properties": {"Allow_Compat_Mode": false}}`:                                  "real key is properties.allow_compat_mode",
		`{"allow_compat_mode": false}`:                                                  "real key is properties.allow_compat_mode",
		`{"fs": {"posix": {"max_direct_io_size_kb": 1024}}}`:                            "real key is properties.max_direct_io_size_kb",
		`{"properties.allow_compat_mode": false}`:                                       "one dotted name",
		`{"block": {"nvme": {"use_pci_p2pdma": true}}}`:                                 "needs libcufile 1.16",
		`{"logging": {"level": "debug"}}`:                                               "in capitals",
		"{\"logging\": {\"level\": \"INFO\",\n\"level\": \"WARN\"}}":                    "set twice...line 2",
		`{"properties": {"allow_compat_mode": "false"}}`:                                "blocker: ...true or false",
		`{"properties": {"max_direct_io_size_kb": 1000}}`:                               "blocker: ...multiple of 64",
		"{\"logging\": {\n\"level\": \"INFO\", // c\n}}":                                "blocker: ...line 2: remove the comma",
		"\ufeff{}": "blocker: ...byte-order mark",
		"# c\n{}":  "blocker: ...line 1",
		"":         "blocker: ",
		"[]":       "blocker: ...one JSON object",
	} {
		check(t, text, lint(fileOf(text), "1.15.1"), want)
	}
	check(t, "a newer release", lint(fileOf(`{"sparse": {"enable": true}}`), "1.20.0"), "note: ...may read it")
}

func TestLintingTheEnvironment(t *testing.T) {
	for pair, want := range map[string]string{
		"CUFILE_HOME=/opt":                  "",
		"CUFILE_USE_PCIP2PDMA=TRUE":         "",
		"CUFILE_FORCE_COMPAT_MODE=1":        "Use true or false",
		"CUFILE_FORCE_COMPAT_MODE=false":    "does not forbid",
		"CUFILE_ALLOW_COMPAT_MODE=false":    "1.17.0 ignores...properties.allow_compat_mode",
		"CUFILE_ENV_EXPERIMENTAL_FS=1":      "real variable is CUFILE_EXPERIMENTAL_FS",
		"CUFILE_ENV_PATH_JSON=/absent.json": "goes on without /absent.json",
	} {
		check(t, pair, lint(config.Load(host.Root(t.TempDir()), []string{pair}), "1.17.0"), want)
	}
}

func TestNVIDIAsTemplateIsClean(t *testing.T) {
	data, err := os.ReadFile(filepath.Join(testkit.Samples(t, "gds"), "cufile-json_cuda13.0_stock.json"))
	testkit.Must(t, err)
	for _, library := range []gds.Version{"", "1.15.1", "1.17.0"} {
		check(t, string(library), lint(fileOf(string(data)), library), "")
	}
}

func TestLaterSourcesOverrideEarlierOnes(t *testing.T) {
	root := host.Root(testkit.Tree(t, map[string]string{
		"etc/cufile.json": `{"properties": {"force_compat_mode": true, "use_pci_p2pdma": false, "allow_compat_mode": true}}`,
		"mine.json":       `{"properties": {"use_pci_p2pdma": true, "rdma_dc_key": "0xfeedface"}}`,
	}))
	c := config.Load(root, []string{"CUFILE_ENV_PATH_JSON=/mine.json", "CUFILE_ALLOW_COMPAT_MODE=false", "CUFILE_RDMA_DC_KEY=0xfeedface", "TOKEN=feedface"})
	s := c.For("1.16.1").Settings()
	if !s.Bool("properties.force_compat_mode", false) || !s.Bool("properties.use_pci_p2pdma", false) || s.Bool("properties.allow_compat_mode", true) {
		t.Errorf("settings: %v", s)
	}
	if !c.For("1.17.0").Settings().Bool("properties.allow_compat_mode", false) {
		t.Error("1.17 was taken to read CUFILE_ALLOW_COMPAT_MODE")
	}
	if saved, _ := json.Marshal(c.Redacted()); strings.Contains(string(saved), "feedface") {
		t.Errorf("a secret was kept: %s", saved)
	}
}

func FuzzDerivingKeepsEveryOtherSetting(f *testing.F) {
	f.Add("{\"logging\": {\"level\": \"ERROR\"}, // c\n\"properties\": {\"io_batchsize\": 64, \"use_poll_mode\": true}}")
	f.Add(`{"logging": 7}`)
	f.Fuzz(func(t *testing.T, text string) {
		c := fileOf(text)
		c.Lint("1.15")
		derived, err := c.Derive(map[string]any{"logging.level": "TRACE"})
		if err != nil {
			return
		}
		before, after := c.Settings(), fileOf(string(derived)).Settings()
		if after["logging.level"] != "TRACE" {
			t.Fatalf("the level was not set: %s", derived)
		}
		if strings.Count(text, `"properties"`) == 1 && after.Number("properties.io_batchsize") != before.Number("properties.io_batchsize") {
			t.Fatalf("a setting was lost: %s", derived)
		}
	})
}
