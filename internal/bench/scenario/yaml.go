package scenario

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/form"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Parse reads a scenario file.
func Parse(source []byte) (Scenario, error) {
	var s Scenario
	var roles []Role
	err := form.Fields{
		"version":   form.Version(Version),
		"name":      form.Word(&s.Name),
		"size":      form.Size(&s.Size),
		"workers":   form.Count(&s.Workers),
		"for":       form.Duration(&s.For),
		"phases":    form.List(&s.Phases, phaseFields),
		"roles":     form.List(&roles, roleFields),
		"train":     form.Optional(&s.Train, trainFields),
		"soak":      form.Optional(&s.Soak, soakFields),
		"telemetry": Gauges(&s.Telemetry),
	}.Parse(source)
	switch {
	case errors.Is(err, form.ErrEmpty):
		return s, fmt.Errorf("%w; `gpufeed bench mixed --print` prints one to start from", err)
	case err != nil:
		return s, err
	case roles != nil && s.Phases != nil:
		return s, errors.New("top-level roles are short for a single phase, and cannot go with phases")
	case s.Train != nil && (s.Phases != nil || s.Soak != nil):
		return s, errors.New("a train section cannot go with phases or soak; top-level roles may run beside it")
	case s.Soak != nil && roles == nil:
		return s, errors.New("a soak repeats the top-level roles, and there are none")
	case roles != nil:
		s.Phases = []Phase{{Roles: roles}}
	}
	return s, nil
}

func soakFields(s *Soak) form.Decoder {
	return form.Fields{"round": form.Duration(&s.Round), "timeout": form.Duration(&s.Timeout)}.Decode
}

func phaseFields(p *Phase) form.Decoder {
	return form.Fields{
		"name":     form.Word(&p.Name),
		"for":      form.Duration(&p.For),
		"warm_up":  form.Scalar(&p.WarmUp, units.ParseDuration),
		"rest":     form.Scalar(&p.Rest, units.ParseDuration),
		"optional": form.Flag(&p.Optional),
		"roles":    form.List(&p.Roles, roleFields),
	}.Decode
}

func roleFields(r *Role) form.Decoder {
	return form.Fields{
		"role":    form.Choice(&r.Kind, Dataset, Checkpoint, Metadata, KVCache, IO),
		"name":    form.Word(&r.Name),
		"workers": form.OrShare(&r.workerShare, form.Count(&r.Workers)),
		"hosts":   form.Share(&r.Hosts),

		"engine": form.Choice(&r.Engine, engine.Kinds()...),
		"direct": form.Optional(&r.Direct, form.Flag),
		"block":  form.Size(&r.Block),
		"depth":  form.Count(&r.Depth),
		"gpus":   form.List(&r.GPUs, form.Index),
		"numa":   form.Optional(&r.NUMA, form.Index),

		"dir":       form.Word(&r.Dir),
		"data":      form.Word(&r.Data),
		"size":      form.OrShare(&r.sizeShare, form.Size(&r.Size)),
		"files":     form.Count(&r.Files),
		"file_size": form.Size(&r.FileSize),
		"layout":    form.Choice(&r.Layout, Absent, Empty, Allocated, Written),
		"sharing":   form.Choice(&r.Sharing, Private, Split, Shared),

		"access": form.Choice(&r.Access, Sequential, Random, Uniform),
		"writes": form.Scalar(&r.Writes, func(s string) (float64, error) {
			r.writesGiven = true
			return units.ParseRatio(s)
		}),
		"whole_files": form.Flag(&r.WholeFiles),
		"open_files":  form.Count(&r.OpenFiles),
		"cache":       form.Choice(&r.Cache, Evict, Cold, Warm),
		"fsync":       form.Choice(&r.Fsync, AtEnd, OnClose, Never),
		"fsync_every": form.Count(&r.FsyncEvery),
		"refill":      form.Flag(&r.Refill),
		"verify":      form.Flag(&r.Verify),

		"rate":      form.Positive(&r.Rate, perSecond),
		"bandwidth": form.Rate(&r.Bandwidth),
		"poisson":   form.Flag(&r.Poisson),
		"p99":       form.Duration(&r.P99),
		"think":     form.Duration(&r.Think),
		"delay":     form.Scalar(&r.Delay, units.ParseDuration),
		"for":       form.Duration(&r.For),
		"passes":    form.Count(&r.Passes),

		"every": form.Duration(&r.Every),
		"duty":  form.Share(&r.Duty),
		"operations": form.List(&r.Operations, func(op *string) form.Decoder {
			return form.Choice(op, metadataOperations()...)
		}),
	}.Decode
}

func trainFields(t *Train) form.Decoder {
	return form.Fields{
		"preset":           form.Choice(&t.Preset, Presets()...),
		"gpus":             form.Count(&t.GPUs),
		"max_gpus":         form.Count(&t.MaxGPUs),
		"target":           form.Share(&t.Target),
		"scale":            form.Share(&t.Scale),
		"compute":          form.Duration(&t.Compute),
		"preprocess":       form.Scalar(&t.Preprocess, units.ParseDuration),
		"batch":            form.Count(&t.Batch),
		"sample_size":      form.Size(&t.SampleSize),
		"samples_per_file": form.Count(&t.SamplesPerFile),
		"readers":          form.Count(&t.Readers),
		"prefetch":         form.Count(&t.Prefetch),
		"checkpoint":       form.Choice(&t.Model, Models()...),
		"checkpoint_size":  form.Size(&t.CheckpointSize),
		"checkpoint_every": form.Duration(&t.CheckpointEvery),
	}.Decode
}

func perSecond(s string) (float64, error) {
	v, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.ToLower(s), "/s")), 64)
	if err != nil || math.IsNaN(v) || math.IsInf(v, 0) {
		return 0, fmt.Errorf("%q is not a number of operations a second; for bytes a second, use bandwidth", s)
	}
	return v, nil
}
