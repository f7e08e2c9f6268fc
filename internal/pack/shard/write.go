package shard

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"iter"
	"math/bits"
	"runtime"
	"sync"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/pipeline"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

const (
	// readAhead is the memory for samples that are read but not yet written.
	readAhead = 48 << 20
	// A chunk is what one reader takes at a time.
	chunkReads = 16
	chunkBytes = 512 << 10
)

// Writer writes the shards of a plan.
type Writer struct {
	Plan  *Plan
	Stage *stage.Stage
	Tree  *source.Tree
	// Skip leaves out a sample with an unreadable file, where otherwise that ends the pack.
	Skip bool
	// Readers is how many reads are in flight at once.
	Readers int
	// Progress is told of samples and payload bytes as they are written, from several goroutines.
	Progress func(samples, bytes int64)

	buffers [bits.UintSize]sync.Pool // by power of two
}

// Receipt describes a written shard.
type Receipt struct {
	// Identity is a hash of everything that decided the shard's bytes.
	Identity string         `json:"identity"`
	Shard    manifest.Shard `json:"shard"`
	// Artifacts are the shard itself and then its indexes.
	Artifacts []manifest.Artifact `json:"artifacts"`
	Files     int64               `json:"files"`
	FileBytes int64               `json:"file_bytes"`
	// Repaired counts the text files whose Arrow strings differ from them.
	Repaired int64               `json:"repaired"`
	Skipped  []manifest.Omission `json:"skipped,omitempty"`
	Reused   bool                `json:"reused,omitempty"`
}

// Write writes those of the numbered shards that an earlier run has not.
func (w *Writer) Write(ctx context.Context, shards []int) ([]Receipt, error) {
	receipts := make([]Receipt, len(shards))
	lanes := max(1, min(len(receipts), w.Readers, max(4, min(8, runtime.GOMAXPROCS(0)))))
	limit := pipeline.Limit{Jobs: w.Readers / lanes, Bytes: readAhead / int64(lanes)}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(lanes)
	for i := range receipts {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				receipts[i], err = w.write(ctx, shards[i], limit)
			}
			return err
		})
	}
	return receipts, group.Wait()
}

// write writes shard i, unless it is already staged and intact.
func (w *Writer) write(ctx context.Context, i int, limit pipeline.Limit) (Receipt, error) {
	name, identity := w.Plan.Name(i), w.Plan.identity(i)
	var receipt Receipt
	if w.Stage.Noted(name, &receipt) && receipt.Identity == identity && w.Stage.Holds(ctx, receipt.Artifacts, func(int64) { w.Progress(0, 0) }) {
		planned := w.Plan.Summary(i)
		w.Progress(planned.Samples, planned.Bytes)
		receipt.Reused = true
		return receipt, nil
	}
	// A streamed file fails only once part of it is in the shard. To skip it, the shard is begun again.
	for failed := map[string]error{}; ctx.Err() == nil; {
		receipt, err := w.attempt(ctx, i, limit, failed)
		if fault, ok := errors.AsType[*source.Fault](err); ok && w.Skip {
			failed[fault.Path] = fault
			continue
		}
		if receipt.Identity = identity; err == nil && len(receipt.Skipped) == 0 { // a later run retries what was skipped
			err = w.Stage.Note(name, receipt)
		}
		return receipt, err
	}
	return Receipt{}, ctx.Err()
}

func (p *Plan) identity(i int) string {
	hash := xxh3.New()
	from, to := p.span(i)
	fmt.Fprintln(hash, manifest.Schema, p.Name(i), from, to)
	p.data.identifyAll(hash)
	for _, id := range p.order[from:to] {
		p.data.identify(int(id), hash)
	}
	sum := hash.Sum128().Bytes()
	return hex.EncodeToString(sum[:])
}

// encoder turns samples into one format. A sample's bytes are valid only during add.
type encoder interface {
	add(s *sample) error
	// finish ends the shard and returns any index that the format has of its own.
	finish() ([]manifest.Artifact, error)
}

func (w *Writer) attempt(ctx context.Context, i int, limit pipeline.Limit, failed map[string]error) (_ Receipt, err error) {
	out, err := w.newOutput(ctx, i)
	if err != nil {
		return Receipt{}, err
	}
	defer func() { out.close(err) }()
	var enc encoder = &tarEncoder{out: out}
	if w.Plan.Format == manifest.Arrow {
		enc = w.Plan.data.newArrowEncoder(out)
	}
	err = pipeline.Run(ctx, w.chunks(i, limit.Jobs), limit, func(c *chunk) error {
		defer w.buffers[c.class].Put(c.buffer)
		for n := range c.samples {
			s := &c.samples[n]
			for _, m := range s.members {
				if m.streamed && s.err == nil {
					s.err = failed[m.file.Path()]
				}
			}
			if fault, ok := errors.AsType[*source.Fault](s.err); ok && w.Skip {
				out.skip(s, fault)
			} else if s.err != nil {
				return s.err
			} else if err := enc.add(s); err != nil {
				return err
			} else {
				out.receipt.Shard.Samples++
			}
		}
		out.report(int64(len(c.samples)), c.memory)
		return nil
	})
	if err != nil {
		return Receipt{}, err
	}
	return out.finish(enc)
}

// chunk is consecutive samples that are loaded together.
type chunk struct {
	writer     *Writer
	samples    []sample
	memory     int64
	openAtOnce int
	class      int
	buffer     *[]byte
}

func (c *chunk) Weight() int64 { return 1 << c.class }

func (c *chunk) Prepare(context.Context) {
	if c.buffer, _ = c.writer.buffers[c.class].Get().(*[]byte); c.buffer == nil {
		c.buffer = new(make([]byte, 1<<c.class))
	}
	c.writer.Plan.data.load(c.samples, *c.buffer, c.openAtOnce)
}

func (w *Writer) chunks(i, readers int) iter.Seq[*chunk] {
	const otherDescriptors = 384
	openAtOnce := chunkReads
	if limit := new(unix.Rlimit); unix.Getrlimit(unix.RLIMIT_NOFILE, limit) == nil && limit.Cur < 1<<20 {
		openAtOnce = max(1, min(openAtOnce, (int(limit.Cur)-otherDescriptors)/w.Readers))
	}
	return func(yield func(*chunk) bool) {
		at, end := w.Plan.span(i)
		most := max(1, min(chunkReads, (end-at)/(4*readers))) // even a short shard keeps every reader busy
		for at < end {
			c := &chunk{writer: w, openAtOnce: openAtOnce, samples: make([]sample, 0, most)}
			for total := 0; at < end && total < most; at++ {
				id := int(w.Plan.order[at])
				reads, memory := w.Plan.data.weigh(id)
				if total > 0 && c.memory+memory > chunkBytes {
					break
				}
				total, c.memory = total+reads, c.memory+memory
				c.samples = append(c.samples, sample{id: id, key: fmt.Sprintf("%09d", at), label: noLabel})
			}
			if c.class = bits.Len64(uint64(c.memory)); !yield(c) {
				return
			}
		}
	}
}
