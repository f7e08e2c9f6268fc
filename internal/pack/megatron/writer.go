package megatron

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/gpufeed/gpufeed/internal/pack/pipeline"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

const (
	wholeName    = "megatron"
	saveInterval = 5 * time.Second
)

// writer adds documents to a piece. The pack's own files are the piece that starts at the beginning.
type writer struct {
	Piece
	job     *Job
	streams streams
	begun   bool // Start is known
}

func (j *Job) newWriter(name string) *writer {
	return &writer{job: j, begun: name == wholeName, Piece: Piece{Name: name, Identity: j.identity, Outcome: Outcome{Tokens: j.settings}}}
}

// reopen returns nil unless an earlier run left a piece of this name that is intact and still applies.
func (j *Job) reopen(ctx context.Context, name string) *writer {
	w := &writer{job: j, begun: true}
	// What was skipped before may not be skipped now.
	if !j.stage.Noted(name, &w.Piece) || w.Identity != j.identity || !j.Skip && w.Omitted.Skipped > 0 {
		return nil
	}
	var err error
	if w.streams, err = continueStreams(ctx, j.stage, w.Streams); err != nil {
		return nil
	}
	w.Resumed = w.Documents
	return w
}

// write adds the documents of a span, and saves its place as it goes.
func (w *writer) write(ctx context.Context, span Span) error {
	if !span.After.before(span.Until.Position) {
		return nil
	}
	saved := time.Now()
	err := pipeline.Run(ctx, w.job.batches(ctx, span), w.job.limit(), func(b *batch) error {
		err := w.use(b, w.streams[omittedStream], w.writeDocument)
		if err == nil && time.Since(saved) > saveInterval {
			saved, err = time.Now(), w.save()
		}
		return err
	})
	// After a failed write the streams refuse to flush, so a half-written document is never saved.
	if w.Documents > 0 || err == nil && w.begun {
		err = cmp.Or(err, w.save())
	}
	return err
}

func (w *writer) save() (err error) {
	if w.Streams, err = w.streams.sync(); err != nil {
		return err
	}
	return w.job.stage.Note(w.Name, w.Piece)
}

// use takes a batch's documents in order. The piece grows only by whole documents.
func (w *writer) use(b *batch, omitted io.Writer, write func([]sequence) error) error {
	if b.err != nil {
		return b.err
	}
	if !w.begun && len(b.documents) > 0 {
		w.Start, w.End, w.begun = b.start, b.start, true
	}
	documents, offset := w.Documents, w.End.Offset
	for _, doc := range b.documents {
		fault, isFault := errors.AsType[*source.Fault](doc.err)
		switch {
		case isFault && w.job.Skip:
			if err := w.Omitted.Add(omitted, fault.Omission()); err != nil {
				return err
			}
		case doc.err != nil:
			return doc.err
		default:
			if err := write(b.sequences[:doc.sequences]); err != nil {
				return err
			}
			w.Documents++
			w.Sizes.Add(int64(len(doc.raw)))
		}
		b.sequences, w.End = b.sequences[doc.sequences:], doc.Mark
	}
	if w.begun {
		w.End = later(w.End, b.end)
	}
	w.job.Progress(w.Documents-documents, w.End.Offset-offset)
	return nil
}

// writeDocument does as Megatron's preprocess_data.py does: an empty sequence is
// dropped, and an empty document is counted but gets no end-of-document token.
func (w *writer) writeDocument(document []sequence) error {
	typ := dtypeFor(w.Tokens.VocabSize)
	document = slices.DeleteFunc(document, func(s sequence) bool { return len(s.data) == 0 })
	tokens, lengths, documents := w.streams[tokensStream], w.streams[lengthsStream], w.streams[documentsStream]
	for i, s := range document {
		count := len(s.data) / 4
		_, err := tokens.Write(narrow(s.data, typ))
		if i == len(document)-1 && w.Tokens.EOD != nil && err == nil {
			count++
			_, err = tokens.Write(binary.LittleEndian.AppendUint32(tokens.AvailableBuffer(), uint32(*w.Tokens.EOD))[:typ.width])
		}
		if err == nil {
			_, err = lengths.Write(binary.LittleEndian.AppendUint32(lengths.AvailableBuffer(), uint32(count)))
		}
		if err != nil {
			return err
		}
		w.Tokens.Count += int64(count)
		w.Tokens.Sequences++
	}
	_, err := documents.Write(binary.LittleEndian.AppendUint64(documents.AvailableBuffer(), uint64(w.Tokens.Sequences)))
	return err
}

// narrow converts int32 ids to typ in place.
func narrow(ids []byte, typ dtype) []byte {
	if typ.width == 4 {
		return ids
	}
	for i := range len(ids) / 4 {
		ids[2*i], ids[2*i+1] = ids[4*i], ids[4*i+1]
	}
	return ids[:len(ids)/2]
}
