package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Parse reads a scenario file. Keys and words may be in any letter case, and an
// unknown one is an error, since ignoring it would measure something else.
func Parse(source []byte) (Scenario, error) {
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(source))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return Scenario{}, errors.New("the file is empty; `gpufeed bench mixed --print` prints one to start from")
	} else if err != nil {
		return Scenario{}, fmt.Errorf("not valid YAML: %s", strings.TrimPrefix(err.Error(), "yaml: "))
	}
	if decoder.Decode(&extra) == nil && extra.Content[0].Tag != "!!null" {
		return Scenario{}, fmt.Errorf("line %d: a second document; a file holds one scenario", extra.Line)
	}
	var s Scenario
	var roles []Role
	err := fields{
		"version": scalar(new(int), version),
		"name":    word(&s.Name),
		"size":    size(&s.Size),
		"workers": count(&s.Workers),
		"for":     duration(&s.For),
		"phases":  list(&s.Phases, phaseFields),
		"roles":   list(&roles, roleFields),
		"train":   func(n *yaml.Node) error { s.Train = &Train{}; return trainFields(s.Train)(n) },
	}.decode(document.Content[0])
	if err == nil && roles != nil {
		if s.Phases != nil {
			return s, errors.New("top-level roles are short for a single phase, and cannot go with phases")
		}
		s.Phases = []Phase{{Roles: roles}}
	}
	return s, err
}

func version(s string) (int, error) {
	if s != strconv.Itoa(Version) {
		return 0, fmt.Errorf("this gpufeed reads version %d, not %s; a newer one may", Version, s)
	}
	return Version, nil
}

func phaseFields(p *Phase) decoder {
	return fields{
		"name":     word(&p.Name),
		"for":      duration(&p.For),
		"warm_up":  scalar(&p.WarmUp, units.ParseDuration),
		"rest":     scalar(&p.Rest, units.ParseDuration),
		"optional": flag(&p.Optional),
		"roles":    list(&p.Roles, roleFields),
	}.decode
}

func roleFields(r *Role) decoder {
	return fields{
		"role":    choice(&r.Kind, Dataset, Checkpoint, Metadata, KVCache, IO),
		"name":    word(&r.Name),
		"workers": orShare(&r.workerShare, count(&r.Workers)),

		"engine": choice(&r.Engine, engine.Kinds()...),
		"direct": optional(&r.Direct, flag),
		"block":  size(&r.Block),
		"depth":  count(&r.Depth),
		"gpus":   list(&r.GPUs, index),
		"numa":   optional(&r.NUMA, index),

		"dir":       word(&r.Dir),
		"data":      word(&r.Data),
		"size":      orShare(&r.sizeShare, size(&r.Size)),
		"files":     count(&r.Files),
		"file_size": size(&r.FileSize),
		"layout":    choice(&r.Layout, Absent, Empty, Allocated, Written),
		"sharing":   choice(&r.Sharing, Private, Split, Shared),

		"access": choice(&r.Access, Sequential, Random, Uniform),
		"writes": scalar(&r.Writes, func(s string) (float64, error) {
			r.writesGiven = true
			return units.ParseRatio(s)
		}),
		"whole_files": flag(&r.WholeFiles),
		"open_files":  count(&r.OpenFiles),
		"cache":       choice(&r.Cache, Evict, Cold, Warm),
		"fsync":       choice(&r.Fsync, AtEnd, OnClose, Never),
		"fsync_every": count(&r.FsyncEvery),
		"refill":      flag(&r.Refill),
		"verify":      flag(&r.Verify),

		"rate":      positive(&r.Rate, perSecond),
		"bandwidth": positive(&r.Bandwidth, units.ParseRate),
		"poisson":   flag(&r.Poisson),
		"p99":       duration(&r.P99),
		"think":     duration(&r.Think),
		"delay":     scalar(&r.Delay, units.ParseDuration),
		"for":       duration(&r.For),
		"passes":    count(&r.Passes),

		"every": duration(&r.Every),
		"duty":  positive(&r.Duty, units.ParseRatio),
		"operations": list(&r.Operations, func(op *string) decoder {
			return choice(op, metadataOperations()...)
		}),
	}.decode
}

func trainFields(t *Train) decoder {
	return fields{
		"preset":           choice(&t.Preset, Presets()...),
		"gpus":             count(&t.GPUs),
		"max_gpus":         count(&t.MaxGPUs),
		"target":           positive(&t.Target, units.ParseRatio),
		"scale":            positive(&t.Scale, units.ParseRatio),
		"compute":          duration(&t.Compute),
		"preprocess":       scalar(&t.Preprocess, units.ParseDuration),
		"batch":            count(&t.Batch),
		"sample_size":      size(&t.SampleSize),
		"samples_per_file": count(&t.SamplesPerFile),
		"readers":          count(&t.Readers),
		"prefetch":         count(&t.Prefetch),
		"checkpoint":       choice(&t.Model, Models()...),
		"checkpoint_size":  size(&t.CheckpointSize),
		"checkpoint_every": duration(&t.CheckpointEvery),
	}.decode
}
