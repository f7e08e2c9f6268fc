package megatron

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/pack/rows"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/text"
)

// errNeedsTokenizer is a mistake in the command, so it is never skipped.
var errNeedsTokenizer = errors.New("holds text, which needs a tokenizer: pass --tokenizer path/to/tokenizer.json")

// document is a row or a text file on its way to being tokens.
type document struct {
	Mark // of the document's end
	file *source.File
	raw  []byte
	// sequences is how many of the batch's sequences are this document's.
	sequences int
	err       error
}

// fileNumber allows for a text file, or a fault that ends a file, which ends where the next file starts.
func (d *document) fileNumber() int {
	if d.Line == 0 {
		return d.File - 1
	}
	return d.File
}

// sequence is a text or its ids, which are little-endian int32s.
type sequence struct {
	data   []byte
	isText bool
}

// batch is consecutive documents that go to one tokeniser at once.
type batch struct {
	job       *Job
	documents []document
	sequences []sequence
	bytes     int64
	// start is the place before the first document. The last batch of a span has an end, which may lie past its documents.
	start, end Mark
	err        error
}

// batchDocuments keeps a batch of very short documents from growing without bound.
const batchDocuments = 4096

// batches yields the documents of a span. A text file is read later, beside others.
func (j *Job) batches(ctx context.Context, span Span) iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		at, end := later(span.After, j.fileAt(span.From)), span.Until
		b := &batch{job: j}
		for doc := range j.documents(at.Position) {
			at = later(at, j.fileStart(doc.fileNumber())) // the same place, whoever comes to it from where
			if !at.before(span.Until.Position) {
				break
			}
			if doc.Offset > span.To {
				end = at
				break
			}
			if len(b.documents) == 0 {
				b.start = at
			}
			moved := doc.Offset > at.Offset
			if at = doc.Mark; doc.Offset <= span.From {
				if moved {
					j.Progress(0, 0) // still alive, on the way to the span
				}
				if ctx.Err() != nil {
					return
				}
				continue
			}
			b.add(doc)
			// A bad row ends its batch, so that it stops the pack without more being read.
			if b.bytes >= j.batchBytes() || len(b.documents) == batchDocuments || doc.err != nil && !j.Skip {
				if !yield(b) {
					return
				}
				b = &batch{job: j}
			}
		}
		b.end = end
		yield(b)
	}
}

func (b *batch) add(doc document) {
	doc.raw = bytes.Clone(doc.raw)
	if b.documents, b.bytes = append(b.documents, doc), b.bytes+int64(len(doc.raw)); b.job.TextFiles {
		b.bytes += min(doc.file.Size, rows.MaxRow)
	}
}

// documents yields all that follows a position. A document's bytes are valid until the next.
func (j *Job) documents(start rows.Position) iter.Seq[document] {
	return func(yield func(document) bool) {
		if j.TextFiles {
			for i := start.File; i < len(j.Tree.Files); i++ {
				if !yield(document{Mark: j.fileStart(i + 1), file: &j.Tree.Files[i]}) {
					return
				}
			}
			return
		}
		reader, at := rows.Reader{Tree: j.Tree, Only: j.Field}, j.fileStart(start.File)
		for row := range reader.After(start) {
			if row.File != at.File {
				at = j.fileStart(row.File)
			}
			if row.Line > 0 {
				at = Mark{row.Position, at.Offset + row.Read}
			}
			doc := document{Mark: at, err: row.Err}
			if row.Err == nil {
				doc.file, doc.raw = &j.Tree.Files[row.File], row.JSON
			}
			if !yield(doc) {
				return
			}
		}
	}
}

// Weight allows for the text, its copy for the tokeniser and its ids.
func (b *batch) Weight() int64 { return 4 * b.bytes }

// Prepare leaves each document with its ids or its error.
func (b *batch) Prepare(ctx context.Context) {
	if b.job.TextFiles {
		b.readFiles()
	}
	var parser rows.Parser
	for i := range b.documents {
		doc := &b.documents[i]
		if doc.err != nil {
			continue
		}
		before := len(b.sequences)
		if err := b.parse(&parser, doc.raw); errors.Is(err, errNeedsTokenizer) {
			b.err = fmt.Errorf("%s %w", doc.file.Path(), err)
			return
		} else if err != nil {
			doc.err, b.sequences = b.job.Tree.Fault(doc.file, doc.Line, err), b.sequences[:before]
		}
		doc.sequences = len(b.sequences) - before
	}
	if b.job.tokenizer == nil {
		return
	}
	if err := b.job.tokenizer.encode(ctx, b.sequences); err != nil && ctx.Err() == nil {
		b.err = fmt.Errorf("tokenising %s: %w", b.where(), err)
	}
}

func (b *batch) where() string {
	for _, doc := range b.documents {
		if doc.err == nil {
			return fmt.Sprintf("the documents from %s, line %d", doc.file.Path(), max(1, doc.Line))
		}
	}
	return "a batch"
}

func (b *batch) readFiles() {
	var readers errgroup.Group
	readers.SetLimit(16)
	for i := range b.documents {
		doc := &b.documents[i]
		readers.Go(func() error {
			doc.raw, doc.err = readText(b.job.Tree, doc.file)
			return nil
		})
	}
	_ = readers.Wait() // each document has its own error
}

func readText(tree *source.Tree, file *source.File) ([]byte, error) {
	if file.Size > rows.MaxRow {
		return nil, tree.Fault(file, 0, rows.ErrTooLarge)
	}
	reader, err := tree.Open(file)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	content := make([]byte, file.Size)
	if err := reader.Fill(content); err != nil {
		return nil, err
	}
	if !utf8.Valid(content) {
		return nil, tree.Fault(file, 0, rows.ErrNotUTF8)
	}
	return bytes.TrimPrefix(content, []byte("\ufeff")), nil
}

func (b *batch) parse(parser *rows.Parser, raw []byte) error {
	if b.job.TextFiles {
		return b.addText(raw)
	}
	var value jsontext.Value
	err := parser.Fields(raw, func(name string, v jsontext.Value) {
		if name == b.job.Field {
			value = v
		}
	})
	switch {
	case err != nil:
		return err
	case value == nil:
		if names := parser.Names(raw); len(names) > 0 {
			return fmt.Errorf("no field %q; it has %s (choose with --field)", b.job.Field, text.List("and", names[:min(len(names), 12)]...))
		}
		return fmt.Errorf("no field %q; it is an empty object", b.job.Field)
	case value[0] != '[' || isIDs(value):
		return b.addSequence(value)
	}
	// A list of texts, or of lists of ids, is one document of several sequences.
	d := parser.Start(value)
	for _, err = d.ReadToken(); err == nil && d.PeekKind() != ']'; {
		if value, err = d.ReadValue(); err == nil {
			err = b.addSequence(value)
		}
	}
	return err
}

func isIDs(list jsontext.Value) bool {
	first := bytes.TrimSpace(list[1:])[0]
	return first != '"' && first != '['
}

func (b *batch) addSequence(value jsontext.Value) error {
	switch {
	case value[0] == '"':
		content, err := rows.AppendText(make([]byte, 0, len(value)), value)
		if err != nil {
			return err
		}
		return b.addText(content)
	case value[0] == '[' && isIDs(value):
		return b.addIDs(value)
	}
	return fmt.Errorf("the field %q is %.40s, where text or a list of token ids is needed", b.job.Field, []byte(value))
}

func (b *batch) addText(content []byte) error {
	if b.job.TokenizerPath == "" && !b.job.planning {
		return errNeedsTokenizer
	}
	b.sequences = append(b.sequences, sequence{data: content, isText: true})
	return nil
}

func (b *batch) addIDs(list jsontext.Value) error {
	items := bytes.TrimSpace(list[1 : len(list)-1])
	if len(items) == 0 {
		return nil
	}
	ids := make([]byte, 0, 4*(bytes.Count(items, []byte(","))+1))
	for item := range bytes.SplitSeq(items, []byte(",")) {
		item = bytes.TrimSpace(item)
		id, err := strconv.Atoi(string(item))
		if err != nil || id < 0 || id > math.MaxInt32 {
			return fmt.Errorf("%.40s is not a token id", item)
		}
		if vocab := b.job.VocabSize; vocab > 0 && int64(id) >= vocab {
			return fmt.Errorf("the token id %d is outside the vocabulary of %d", id, vocab)
		}
		ids = binary.LittleEndian.AppendUint32(ids, uint32(id))
	}
	b.sequences = append(b.sequences, sequence{data: ids})
	return nil
}
