package pack

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// Result is what Pack made or, in a dry run, would make.
type Result struct {
	Schema int    `json:"schema"`
	Format string `json:"format"`
	From   string `json:"from"`
	Source string `json:"source"`
	// Root is the folder that the paths of a list are stored relative to.
	Root   string `json:"root,omitempty"`
	Dir    string `json:"dir"`
	DryRun bool   `json:"dry_run"`
	// Ranks is how many processes shared the work.
	Ranks int `json:"ranks"`
	// Samples counts documents in a Megatron pack.
	Samples int64 `json:"samples"`
	// Resumed counts the samples that an interrupted run had already packed.
	Resumed     int64 `json:"resumed_samples"`
	Files       int64 `json:"files"`
	SourceBytes int64 `json:"source_bytes"`
	// Bytes is the size of the pack, which a dry run does not know.
	Bytes   int64   `json:"bytes,omitempty"`
	Seconds float64 `json:"seconds"`
	Seed    *uint64 `json:"seed,omitempty"`
	// Sizes are those of the files or the rows.
	Sizes   source.Sizes       `json:"sizes"`
	Groups  []shard.Group      `json:"groups,omitempty"`
	Classes []shard.Class      `json:"classes,omitempty"`
	Shards  []shard.Summary    `json:"shards,omitempty"`
	Tokens  *manifest.Tokens   `json:"tokens,omitempty"`
	Omitted manifest.Omissions `json:"omitted"`
	Notes   []string           `json:"notes,omitempty"`
	Load    []Snippet          `json:"load"`
}

func looksLikeSplits(classes []shard.Class) bool {
	splits := []string{"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
	return !slices.ContainsFunc(classes, func(c shard.Class) bool { return !slices.Contains(splits, strings.ToLower(string(c.Name))) })
}

// Progress is how far a stage has come.
type Progress struct {
	Stage string
	// Noun is what Items counts.
	Noun         string
	Items, Bytes int64
	// Share runs from 0 to 1, and is negative when the total is unknown.
	Share float64
}

// itemCost is about how many bytes could be copied in the time that it takes to open a file.
const itemCost = 32 << 10

type meter struct {
	report       func(Progress)
	stage, noun  string
	total        int64
	perItem      int64
	items, bytes atomic.Int64
}

// newMeter starts a stage. A total of zero is unknown.
func newMeter(report func(Progress), stage, noun string, items, bytes int64) *meter {
	m := &meter{report: report, stage: stage, noun: noun, total: bytes + items*itemCost}
	if items > 0 {
		m.perItem = itemCost
	}
	return m
}

func (m *meter) add(items, bytes int64) {
	p := Progress{Stage: m.stage, Noun: m.noun, Items: m.items.Add(items), Bytes: m.bytes.Add(bytes), Share: -1}
	if m.total > 0 {
		p.Share = float64(p.Bytes+p.Items*m.perItem) / float64(m.total)
	}
	if m.report != nil {
		m.report(p)
	}
}
