package scenario

import (
	"errors"
	"fmt"

	"github.com/gpufeed/gpufeed/internal/engine"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Limits that no real benchmark reaches.
const (
	maxWorkers = 4096
	maxDepth   = 4096
	maxBlock   = 1 << 30
	maxFiles   = 100_000_000
	maxSize    = 1 << 56
)

func (p Phase) check() error {
	if len(p.Roles) == 0 {
		return errors.New("it has no roles")
	}
	workers := 0
	for i, r := range p.Roles {
		if r.Kind == "" {
			return fmt.Errorf("role %d does not say what it is; add `role: dataset` (or checkpoint, metadata, kv-cache, io)", i+1)
		}
		if problem := r.problem(); problem != "" {
			return fmt.Errorf("role %s: %s", r.Name, problem)
		}
		for _, other := range p.Roles[:i] {
			if other.Name == r.Name {
				return fmt.Errorf("two roles are named %q; give each a name", r.Name)
			}
			if other.Set() == r.Set() && r.Writes+other.Writes > 0 && (r.Verify || other.Verify || r.Recreate || other.Recreate) {
				return fmt.Errorf("%s and %s share files that one of them rewrites, so neither can be verified or recreated", other.Name, r.Name)
			}
		}
		workers += r.Workers
	}
	if workers > maxWorkers {
		return fmt.Errorf("%s workers are more than the limit of %s", units.Count(workers), units.Count(maxWorkers))
	}
	return nil
}

// problem says why a resolved role cannot run, or returns "".
func (r Role) problem() string {
	for _, rule := range []struct {
		broken  bool
		problem string
	}{
		{r.HostsFrom+r.Hosts > 1+slack, "with it, the roles' shares of the hosts add up to more than 100%"},
		{r.Depth > maxDepth, "depth is above the limit of 4,096"},
		{r.Block > maxBlock, "block is above the limit of 1 GiB"},
		{r.Files > maxFiles, "it needs more than the limit of 100 million files"},
		{float64(r.Files)*(float64(r.FileSize)+float64(r.Offset)) > maxSize, "its files are above the limit of 64 PiB"},
		{r.Rate > 1e9 || r.Rate > 0 && r.Rate < 1e-4, "rate must be from 0.0001 to a billion a second"},
		{r.Rate > 0 && r.Bandwidth > 0, "give rate or bandwidth, not both"},
		{r.Poisson && r.Rate == 0, "poisson needs a rate or a bandwidth"},
		{r.Rate > 0 && r.Think > 0, "think cannot go with a rate or a bandwidth"},
		{(r.Sharing == Private || r.WholeFiles && r.Sharing == Split) && r.Files < r.Workers, "it has fewer files than workers; add files, or use `sharing: shared`"},
		{r.Sharing == Split && r.OpenFiles > 0, "open_files cannot go with `sharing: split`"},
		{r.Sharing == Split && !r.WholeFiles && (r.FileSize+r.Block-1)/r.Block*int64(r.Files) < int64(r.Workers), "it has fewer blocks than workers; raise its size"},
		{r.Sharing != Private && (r.Recreate || r.Kind == Metadata), "its workers cannot share files"},
		{r.Engine == engine.Mmap && r.IsDirect(), "mmap always goes through the page cache, so it cannot be direct"},
		{r.Cache == Warm && r.IsDirect(), "direct I/O passes by the page cache, so it cannot be warm"},
		{r.Reads() && r.Layout != Written, "it reads, so its layout must be written: reads of unwritten space never reach the storage"},
		{r.Kind == Dataset && r.Writes > 0, "a dataset only reads; use `role: io` for a mix"},
		{r.Kind != Dataset && r.WholeFiles, "whole_files is for a dataset"},
		{r.Kind != Checkpoint && (r.Every > 0 || r.Duty > 0), "every and duty are for a checkpoint"},
		{r.Kind == Checkpoint && (r.Rate > 0 || r.Think > 0 || r.Fsync != AtEnd), "a checkpoint writes at full speed and ends in fsync; set its size, every and duty"},
		{r.Kind == Checkpoint && r.Every <= 0, "a checkpoint needs `every` when its phase has no length"},
		{r.Kind != Metadata && r.Operations != nil, "operations are for a metadata role"},
		{r.Kind == Metadata && (len(r.Operations) == 0 || r.Writes > 0), "a metadata role needs operations, and takes no writes"},
		{r.Verify && r.Kind != Metadata && (r.Block%page != 0 || r.Offset%page != 0 || r.Align > 0 || r.Skip > 0), "verify needs blocks and offsets in multiples of 4 KiB"},
		{r.Verify && r.Writes > 0 && (r.Access == Uniform || r.Sharing == Shared && r.Workers > 1), "verify cannot tell which of two overlapping writes came last; use `access: random` and files that workers do not share"},
	} {
		if rule.broken {
			return rule.problem
		}
	}
	return ""
}
