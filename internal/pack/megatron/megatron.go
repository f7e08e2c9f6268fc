package megatron

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/pipeline"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// Options say how documents become tokens.
type Options struct {
	// Field is the field to take. If empty, it is "text", or with no tokenizer the usual name for ids that the rows have.
	Field string
	// TokenizerPath names a tokenizer.json or its folder.
	TokenizerPath string
	// Python is the interpreter that has the tokenizers library.
	Python          string
	NoSpecialTokens bool
	// AppendEOD ends each document with EODID, or else EODToken, or else the tokenizer's eos_token.
	AppendEOD bool
	EODToken  string
	EODID     *int64
	// VocabSize sets the width of a token when there is no tokenizer.
	VocabSize int64
}

// Job is one conversion.
type Job struct {
	Options
	Tree *source.Tree
	// TextFiles makes each file a document, where otherwise each row is.
	TextFiles bool
	Skip      bool
	// Progress is told of documents and of the input's bytes as they are done.
	Progress func(documents, bytes int64)

	planning  bool
	tokenizer *tokenizer
	streams   streams
	state     state
}

// Outcome is what a job made, or would make.
type Outcome struct {
	Documents int64              `json:"documents"`
	Tokens    manifest.Tokens    `json:"tokens"`
	Sizes     source.Sizes       `json:"sizes"`
	Omitted   manifest.Omissions `json:"omitted"`
	// Resumed is the number of documents that an earlier run had done.
	Resumed   int64               `json:"-"`
	Artifacts []manifest.Artifact `json:"-"`
	Notes     []string            `json:"-"`
}

// state is all that a later run needs in order to carry on.
type state struct {
	Outcome
	Identity string                         `json:"identity"`
	Position rows.Position                  `json:"position"`
	Streams  [streamCount]manifest.Artifact `json:"streams"`
}

const (
	stateNote    = "megatron"
	saveInterval = 5 * time.Second
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

func (j *Job) begin() {
	if j.Field == "" && j.TokenizerPath == "" && !j.TextFiles {
		columns := (&rows.Reader{Tree: j.Tree}).Columns()
		usual := []string{"input_ids", "token_ids", "tokens", "ids"}
		if at := slices.IndexFunc(usual, func(name string) bool { return slices.Contains(columns, name) }); at >= 0 {
			j.Field = usual[at]
		}
	}
	j.Field = cmp.Or(j.Field, "text")
	j.state.Tokens = manifest.Tokens{Field: j.Field, Prefix: fmt.Sprintf("data_%.100s_document", unsafeInName.ReplaceAllString(j.Field, "_"))}
}

// Plan reads and checks every document, but tokenises and writes nothing.
func (j *Job) Plan(ctx context.Context) (Outcome, error) {
	j.planning = true
	j.begin()
	if j.TokenizerPath != "" {
		path, sum, err := findTokenizer(j.TokenizerPath)
		if err != nil {
			return Outcome{}, err
		}
		j.TokenizerPath, j.state.Tokens.Tokenizer = path, &manifest.Tokenizer{SHA256: sum, SpecialTokens: !j.NoSpecialTokens}
	}
	if err := j.listOmitted(io.Discard); err != nil {
		return Outcome{}, err
	}
	err := pipeline.Run(ctx, j.batches(rows.Position{}), j.limit(), func(b *batch) error {
		return j.use(b, io.Discard, func([]sequence) error { return nil })
	})
	return j.state.Outcome, err
}

// Write stages the .bin and .idx, carrying on from an earlier run if the input and options are the same.
func (j *Job) Write(ctx context.Context, st *stage.Stage) (_ Outcome, err error) {
	j.begin()
	if j.TokenizerPath != "" {
		if j.tokenizer, err = startTokenizer(ctx, j.Options, j.Tree.Bytes()); err != nil {
			return Outcome{}, err
		}
		defer j.tokenizer.stop()
		j.VocabSize, j.state.Tokens.Tokenizer = j.tokenizer.vocabSize, &j.tokenizer.identity
		j.EODID = cmp.Or(j.EODID, j.tokenizer.eod)
	}
	if j.AppendEOD {
		if j.VocabSize > 0 && *j.EODID >= j.VocabSize {
			return Outcome{}, fmt.Errorf("--eod-id %d is outside the vocabulary of %d", *j.EODID, j.VocabSize)
		}
		j.state.Tokens.EOD = j.EODID
	}
	typ := dtypeFor(j.VocabSize)
	j.state.Tokens.DType, j.state.Tokens.VocabSize = typ.name, j.VocabSize
	if err := j.open(ctx, st); err != nil {
		return Outcome{}, err
	}
	defer j.streams.close()

	saved := time.Now()
	err = pipeline.Run(ctx, j.batches(j.state.Position), j.limit(), func(b *batch) error {
		err := j.use(b, j.streams[omittedStream], func(document []sequence) error { return j.writeDocument(document, typ) })
		if err == nil && time.Since(saved) > saveInterval {
			saved, err = time.Now(), j.save(st)
		}
		return err
	})
	// After a failed write the streams refuse to flush, so a half-written document is never saved.
	if j.state.Documents > 0 || err == nil {
		err = cmp.Or(err, j.save(st))
	}
	if err != nil {
		return Outcome{}, err
	}
	return j.finish(st, typ)
}

func (j *Job) finish(st *stage.Stage, typ dtype) (Outcome, error) {
	idx, err := writeIndex(st, j.state.Tokens.Prefix+".idx", typ, j.state.Streams)
	outcome := j.state.Outcome
	outcome.Artifacts = []manifest.Artifact{j.state.Streams[tokensStream], idx}
	if omitted := j.state.Streams[omittedStream]; omitted.Bytes > 0 {
		outcome.Artifacts = append(outcome.Artifacts, omitted)
	}
	if j.tokenizer != nil {
		outcome.Notes = j.tokenizer.notes
	}
	return outcome, err
}

// open continues the streams of an earlier run, or starts them afresh.
func (j *Job) open(ctx context.Context, st *stage.Stage) (err error) {
	j.state.Identity = j.identity()
	var earlier state
	// What was skipped before may not be skipped now.
	if st.Noted(stateNote, &earlier) && earlier.Identity == j.state.Identity && (j.Skip || earlier.Omitted.Skipped == 0) {
		if j.streams, err = continueStreams(ctx, st, earlier.Streams); err == nil {
			j.state, j.state.Resumed = earlier, earlier.Documents
			done := source.Tree{Files: j.Tree.Files[:earlier.Position.File]}
			j.Progress(earlier.Documents, done.Bytes())
			return nil
		} else if ctx.Err() != nil {
			return err
		}
	}
	if j.streams, err = createStreams(st, j.state.Tokens.Prefix); err != nil {
		return err
	}
	return j.listOmitted(j.streams[omittedStream])
}

func (j *Job) identity() string {
	hash := xxh3.New()
	settings, _ := manifest.Manifest{Tokens: &j.state.Tokens}.Encode()
	fmt.Fprintln(hash, string(settings), j.TextFiles, j.Tree.Omitted)
	for i := range j.Tree.Files {
		j.Tree.Files[i].Identify(hash)
	}
	return fmt.Sprintf("%x", hash.Sum128().Bytes())
}

func (j *Job) listOmitted(list io.Writer) error {
	for _, omission := range j.Tree.Omitted {
		if err := j.state.Omitted.Add(list, omission); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) save(st *stage.Stage) (err error) {
	if j.state.Streams, err = j.streams.sync(); err != nil {
		return err
	}
	return st.Note(stateNote, j.state)
}

func (j *Job) batchBytes() int64 {
	if j.tokenizer == nil {
		return threadBytes
	}
	return threadBytes * int64(j.tokenizer.threads)
}

// limit keeps enough batches ahead that no tokeniser waits behind one long document.
func (j *Job) limit() pipeline.Limit {
	jobs := 4 * min(runtime.GOMAXPROCS(0), maxProcesses)
	return pipeline.Limit{Jobs: jobs, Bytes: 8 * int64(jobs) * j.batchBytes()}
}

// use takes a batch's documents in order. The state moves on only by whole documents.
func (j *Job) use(b *batch, omitted io.Writer, write func([]sequence) error) error {
	if b.err != nil {
		return b.err
	}
	var read int64
	before := j.state.Documents
	for _, doc := range b.documents {
		fault, isFault := errors.AsType[*source.Fault](doc.err)
		switch {
		case isFault && j.Skip:
			if err := j.state.Omitted.Add(omitted, fault.Omission()); err != nil {
				return err
			}
		case doc.err != nil:
			return doc.err
		default:
			if err := write(b.sequences[:doc.sequences]); err != nil {
				return err
			}
			j.state.Documents++
			j.state.Sizes.Add(int64(len(doc.raw)))
		}
		b.sequences, j.state.Position, read = b.sequences[doc.sequences:], doc.Position, read+doc.read
	}
	j.Progress(j.state.Documents-before, read)
	return nil
}

// writeDocument does as Megatron's preprocess_data.py does: an empty sequence is
// dropped, and an empty document is counted but gets no end-of-document token.
func (j *Job) writeDocument(document []sequence, typ dtype) error {
	document = slices.DeleteFunc(document, func(s sequence) bool { return len(s.data) == 0 })
	tokens, lengths, documents := j.streams[tokensStream], j.streams[lengthsStream], j.streams[documentsStream]
	for i, s := range document {
		count := len(s.data) / 4
		_, err := tokens.Write(narrow(s.data, typ))
		if i == len(document)-1 && j.AppendEOD && err == nil {
			count++
			_, err = tokens.Write(binary.LittleEndian.AppendUint32(tokens.AvailableBuffer(), uint32(*j.EODID))[:typ.width])
		}
		if err == nil {
			_, err = lengths.Write(binary.LittleEndian.AppendUint32(lengths.AvailableBuffer(), uint32(count)))
		}
		if err != nil {
			return err
		}
		j.state.Tokens.Count += int64(count)
		j.state.Tokens.Sequences++
	}
	_, err := documents.Write(binary.LittleEndian.AppendUint64(documents.AvailableBuffer(), uint64(j.state.Tokens.Sequences)))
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
