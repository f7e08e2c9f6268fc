package scenario

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

var testHost = Host{CPUs: 8, IOUring: true}

func resolve(source string, o Overrides, h Host) ([]Phase, error) {
	s, err := Parse([]byte(source))
	if err != nil {
		return nil, err
	}
	return s.Resolve(o, h)
}

func TestVersion1FileResolves(t *testing.T) {
	source, err := os.ReadFile("testdata/version1.yaml")
	testkit.Must(t, err)
	want := []string{
		"dataset: 14 workers, pread x1, 8192 files of 1024 KiB, 200/s, writes 0",
		"checkpoint: 6 workers, io_uring x8, 6 files of 524288 KiB, 0/s, writes 1",
		"metadata: 1 workers, pread x1, 512 files of 4 KiB, 0/s, writes 0",
		"kv-cache: 2 workers, io_uring x8, 2 files of 1048576 KiB, 40/s, writes 0",
	}
	for _, text := range []string{string(source), strings.ToUpper(string(source))} {
		phases, err := resolve(text, Overrides{}, testHost)
		testkit.Must(t, err)
		var got []string
		for _, r := range phases[0].Roles {
			got = append(got, fmt.Sprintf("%s: %d workers, %s x%d, %d files of %d KiB, %g/s, writes %g", r.Name, r.Workers, r.Engine, r.Depth, r.Files, r.FileSize>>10, r.Rate, r.Writes))
		}
		if diff := cmp.Diff(want, got); diff != "" || phases[0].For != 30*time.Second {
			t.Errorf("for %v\n%s", phases[0].For, diff)
		}
	}
}

func TestBaselineReadsShareOneSetOfFiles(t *testing.T) {
	source, _ := Source("baseline")
	for h, workers := range map[Host]int{testHost: 4, {CPUs: 8}: 32} {
		phases, err := resolve(string(source), Overrides{Size: 1e9}, h)
		testkit.Must(t, err)
		first := phases[1].Roles[0]
		for _, p := range phases[1:] {
			if set := p.Roles[0].Set(); set != first.Set() || first.Workers != workers {
				t.Errorf("%+v: %s has %+v, and the first %d workers on %+v", h, p.Name, set, first.Workers, first.Set())
			}
		}
	}
}

func TestMistakesNameTheirCause(t *testing.T) {
	for source, want := range map[string]string{
		"":                      "empty",
		"version: 2":            "reads version 1",
		"name: x":               "no phases",
		"a: b: c":               "not valid YAML",
		"name: a\n---\nname: b": "second document",
		"roles:\n  - role: dataset\n    blok: 4k":                   `line 3: unknown key "blok"; did you mean "block"?`,
		"roles: [{role: datset}]":                                   `did you mean "dataset"?`,
		"roles: [{role: io, depth: 0}]":                             "above 0",
		"roles: [{role: io, rate: 5MB/s}]":                          "use bandwidth",
		"roles: [{role: io, size: 1, SIZE: 2}]":                     "twice",
		"roles: [{workers: 2}]":                                     "add `role: dataset`",
		"roles: [{role: io}, {role: io}]":                           "two roles are named",
		"roles: [{role: io, workers: 5000}]":                        "limit of 4,096",
		"roles: [{role: io, layout: empty}]":                        "never reach the storage",
		"roles: [{role: io, duty: 50%}]":                            "for a checkpoint",
		"roles: [{role: io, engine: mmap, direct: true}]":           "cannot be direct",
		"roles: [{role: io, block: 1000, verify: true}]":            "multiples of 4 KiB",
		"roles: [{role: dataset, whole_files: true, file_size: 1}]": "100 million files",
	} {
		if _, err := resolve(source, Overrides{}, testHost); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", source, err, want)
		}
	}
}

func TestPresetsAskForThePublishedRates(t *testing.T) {
	for preset, want := range map[string]float64{
		"unet3d-h100": 3.18e9, "unet3d-b200": 6.33e9, "resnet50-h100": 0.205e9, "cosmoflow-h100": 0.81e9, "retinanet-b200": 0.163e9, "flux-b200": 0.077e9,
	} {
		train, err := Train{Preset: preset}.Complete()
		if err != nil || math.Abs(train.BytesPerSecond()/want-1) > 0.005 {
			t.Errorf("%s asks for %.4g: %v", preset, train.BytesPerSecond(), err)
		}
	}
}

func TestScalingKeepsTheDemand(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		train, _ := Train{
			Preset: rapid.SampledFrom(Presets()).Draw(t, "preset"), Model: "llama3-405b",
			Scale: rapid.SampledFrom([]float64{0, 0.001, 0.1, 1}).Draw(t, "scale"),
		}.Complete()
		length := time.Duration(rapid.IntRange(1, 7200).Draw(t, "seconds")) * time.Second
		trial := train.Phase(rapid.IntRange(1, 64).Draw(t, "gpus"), length, 1<<rapid.IntRange(20, 42).Draw(t, "size"))
		phases, err := Scenario{Phases: []Phase{trial}}.Resolve(Overrides{}, testHost)
		if err != nil {
			t.Fatal(err)
		}
		steps, reader, writer := trial.Steps, phases[0].Roles[0], phases[0].Roles[1]
		each := reader.Block
		if reader.WholeFiles {
			each = reader.FileSize
		}
		reads := steps.Reads * float64(each) / steps.Compute.Seconds() / train.BytesPerSecond()
		writes := float64(writer.FileSize) / (float64(steps.Cycle) * steps.Compute.Seconds()) / (float64(train.CheckpointSize) / 1800)
		if math.Abs(reads-1) > 0.01 || math.Abs(writes-1) > 0.01 {
			t.Fatalf("reads are %.3f of the demand, and writes %.3f", reads, writes)
		}
	})
}
