package shard

import (
	"context"
	"encoding/json"
	"io"
	"path"
	"strings"

	"github.com/zeebo/xxh3"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// output is a shard being written, with its index of original files.
type output struct {
	*stage.File
	ctx     context.Context
	writer  *Writer
	receipt Receipt
	index   *stage.File
	entries *json.Encoder
	// samples and bytes are the progress reported so far.
	samples, bytes int64
}

func (w *Writer) newOutput(ctx context.Context, i int) (_ *output, err error) {
	out := &output{ctx: ctx, writer: w, receipt: Receipt{Shard: manifest.Shard{Name: w.Plan.Name(i)}}}
	if out.File, err = w.Stage.Create(out.receipt.Shard.Name); err != nil {
		return nil, err
	}
	if _, hasOriginals := w.Plan.data.(*Files); hasOriginals {
		out.receipt.Shard.Index = out.indexName(".jsonl")
		if out.index, err = w.Stage.Create(out.receipt.Shard.Index); err != nil {
			out.Close()
			return nil, err
		}
		out.entries = json.NewEncoder(out.index)
	}
	return out, nil
}

func (o *output) indexName(extension string) string {
	name := o.receipt.Shard.Name
	return "index/" + strings.TrimSuffix(name, path.Ext(name)) + extension
}

func (o *output) report(samples, bytes int64) {
	o.samples, o.bytes = o.samples+samples, o.bytes+bytes
	o.writer.Progress(samples, bytes)
}

// put writes a member's bytes and records where they went. original is the file's content, if the member's is not.
func (o *output) put(key string, m *member, original []byte) (err error) {
	entry := manifest.Entry{Key: key, Field: m.field, Offset: o.Offset(), Size: m.size(), Original: original}
	var hash uint64
	if m.streamed {
		hash, err = o.stream(m.file)
	} else {
		hash = xxh3.Hash(m.data)
		_, err = o.Write(m.data)
	}
	if err != nil || m.file == nil {
		return err
	}
	if original != nil {
		hash = xxh3.Hash(original)
		o.receipt.Repaired++
	}
	o.receipt.Files, o.receipt.FileBytes = o.receipt.Files+1, o.receipt.FileBytes+m.file.Size
	entry.Path, entry.XXH3, entry.Executable = manifest.Path(m.file.Path()), manifest.Digest(hash), m.file.Executable
	return o.entries.Encode(&entry)
}

func (o *output) stream(file *source.File) (uint64, error) {
	reader, err := o.writer.Tree.Open(file)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	hash := xxh3.New()
	_, err = stage.Copy(o.ctx, io.MultiWriter(o.File, hash), reader, func(n int64) { o.report(0, n) })
	return hash.Sum64(), err
}

// skip lists every file of a sample, since half a sample would mislead a trainer.
func (o *output) skip(s *sample, fault *source.Fault) {
	for _, m := range s.members {
		omission := fault.Omission()
		if path := m.file.Path(); path != fault.Path {
			omission.Path, omission.Reason = manifest.Path(path), "in one sample with "+fault.Path
		}
		o.receipt.Skipped = append(o.receipt.Skipped, omission)
	}
}

func (o *output) finish(enc encoder) (Receipt, error) {
	own, err := enc.finish()
	if err != nil {
		return Receipt{}, err
	}
	for _, file := range []*stage.File{o.File, o.index} {
		if file == nil {
			continue
		}
		artifact, err := file.Finish()
		if err != nil {
			return Receipt{}, err
		}
		o.receipt.Artifacts = append(o.receipt.Artifacts, artifact)
	}
	o.receipt.Artifacts = append(o.receipt.Artifacts, own...)
	return o.receipt, nil
}

func (o *output) close(outcome error) {
	if o.Close(); o.index != nil {
		o.index.Close()
	}
	if outcome != nil {
		o.report(-o.samples, -o.bytes)
	}
}
