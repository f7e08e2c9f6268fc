// Package shard deals samples into WebDataset or Arrow shards.
//
// A Plan fixes everything about every shard before a byte is read: shard i is a
// function of the plan alone, whoever writes it and in whatever order.
package shard

import (
	"fmt"
	"io"
	"math/bits"
	"math/rand/v2"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// Dataset is samples in their input order: Files or a Spool.
type Dataset interface {
	Len() int
	// Size is the payload of a sample in bytes.
	Size(id int) int64
	// Groups counts the samples by the fields they have.
	Groups() []Group

	// weigh tells how many reads and how much memory loading a sample takes.
	weigh(id int) (reads int, memory int64)
	// load fills in the samples, whose ids are set, using buffer for their bytes.
	load(samples []sample, buffer []byte, openAtOnce int)
	// identify writes to a hash all that decides a sample's bytes, and identifyAll what they share.
	identify(id int, hash io.Writer)
	identifyAll(hash io.Writer)
	newArrowEncoder(out *output) encoder
	features() map[string]feature
}

// Group is the samples that have the same fields.
type Group struct {
	Fields  []string `json:"fields"`
	Samples int64    `json:"samples"`
	// Example lists the files of the first such sample.
	Example []manifest.Path `json:"example,omitempty"`
}

const noLabel = -1

type sample struct {
	id      int
	key     string
	label   int
	members []member
	row     record // in a Spool
	err     error
}

type member struct {
	field string
	file  *source.File // nil for a part of a row
	data  []byte
	// streamed says that the file is too large to hold, and is read as it is written.
	streamed bool
}

func (m *member) size() int64 {
	if m.streamed {
		return m.file.Size
	}
	return int64(len(m.data))
}

// DefaultSize is the size that shards stay under, unless asked otherwise.
const DefaultSize = 512 << 20

// Layout says how to deal the samples.
type Layout struct {
	Format string
	// Seed is nil to keep the input order.
	Seed *uint64
	// Count or else Size chooses the number of shards. With neither, it suits common numbers of workers.
	Count int
	Size  int64
}

// Plan assigns each sample its shard and its place there.
type Plan struct {
	Layout
	data  Dataset
	order []int32
}

// NewPlan shuffles the samples and cuts them into shards whose counts differ by one at most.
func NewPlan(data Dataset, layout Layout) (*Plan, error) {
	p := &Plan{Layout: layout, data: data, order: make([]int32, data.Len())}
	var total int64
	for id := range p.order {
		p.order[id] = int32(id)
		total += data.Size(id)
	}
	if p.Count > len(p.order) {
		return nil, fmt.Errorf("%d samples cannot fill %d shards; lower --shards", len(p.order), p.Count)
	}
	if p.Count == 0 {
		p.Count = min(shardCount(len(p.order), total, p.Size), len(p.order))
	}
	if p.Seed != nil {
		rand.New(rand.NewPCG(*p.Seed, 0)).Shuffle(len(p.order), func(i, j int) {
			p.order[i], p.order[j] = p.order[j], p.order[i]
		})
	}
	return p, nil
}

// shardCount by default gives even a small data set enough shards to keep every
// loader worker busy, in a number that ranks and workers divide evenly.
func shardCount(samples int, bytes, size int64) int {
	const plenty, fewestSamples = 64, 100
	if size > 0 {
		return int(max(1, (bytes+size-1)/size))
	}
	needed := shardCount(samples, bytes, DefaultSize)
	if needed > plenty {
		return (needed + plenty - 1) / plenty * plenty
	}
	afforded := 1 << (bits.Len(uint(max(1, samples/fewestSamples))) - 1)
	return max(min(afforded, plenty), 1<<bits.Len(uint(needed-1)))
}

// Share lists the shards that a rank writes. They are dealt in turn, so that what an interrupted run leaves is spread evenly too.
func (p *Plan) Share(rank, ranks int) (shards []int) {
	for i := rank; i < p.Count; i += ranks {
		shards = append(shards, i)
	}
	return shards
}

// span is the part of the order that shard i holds.
func (p *Plan) span(i int) (from, to int) {
	return i * len(p.order) / p.Count, (i + 1) * len(p.order) / p.Count
}

// Name is the file name of shard i.
func (p *Plan) Name(i int) string {
	if p.Format == manifest.Arrow {
		return fmt.Sprintf("data-%05d-of-%05d.arrow", i, p.Count)
	}
	return fmt.Sprintf("shard-%06d.tar", i)
}

// Summary is the name, sample count and size of a shard.
type Summary struct {
	Name    string `json:"name"`
	Samples int64  `json:"samples"`
	// Bytes is the payload in a plan, and the file's size once it is written.
	Bytes int64 `json:"bytes"`
}

// Summary describes shard i as planned.
func (p *Plan) Summary(i int) Summary {
	from, to := p.span(i)
	s := Summary{Name: p.Name(i), Samples: int64(to - from)}
	for _, id := range p.order[from:to] {
		s.Bytes += p.data.Size(int(id))
	}
	return s
}
