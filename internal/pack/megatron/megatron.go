// Package megatron writes Megatron-LM's .bin and .idx files from rows or text files.
//
// One process writes the documents in order. Other ranks may first turn stretches
// of the input into pieces, which that process takes in where they fit exactly and
// otherwise does without. So the bytes never depend on who helped.
package megatron

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"runtime"
	"slices"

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
	starts    []int64         // the offset of each file in the input, and of the end
	settings  manifest.Tokens // with no counts
	identity  string          // a hash of the input and the settings
	tokenizer *tokenizer
	stage     *stage.Stage
	whole     *writer // of the pack's own files
	earlier   []Piece // what an interrupted run left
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
	j.settings = manifest.Tokens{Field: j.Field, Prefix: fmt.Sprintf("data_%.100s_document", unsafeInName.ReplaceAllString(j.Field, "_"))}
	j.starts = make([]int64, len(j.Tree.Files)+1)
	for i, file := range j.Tree.Files {
		j.starts[i+1] = j.starts[i] + file.Size
	}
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
		j.TokenizerPath, j.settings.Tokenizer = path, &manifest.Tokenizer{SHA256: sum, SpecialTokens: !j.NoSpecialTokens}
	}
	w := j.newWriter("")
	if err := w.Omitted.Add(io.Discard, j.Tree.Omitted...); err != nil {
		return Outcome{}, err
	}
	err := pipeline.Run(ctx, j.batches(ctx, all(Mark{}, j.end())), j.limit(), func(b *batch) error {
		return w.use(b, io.Discard, func([]sequence) error { return nil })
	})
	return w.Outcome, err
}

// Start loads the tokenizer and returns the settings that every rank must share. Stop must follow, even after an error.
func (j *Job) Start(ctx context.Context, st *stage.Stage) (_ manifest.Tokens, err error) {
	j.stage = st
	j.begin()
	if j.TokenizerPath != "" {
		if j.tokenizer, err = startTokenizer(ctx, j.Options, j.Tree.Bytes()); err != nil {
			return j.settings, err
		}
		j.VocabSize, j.settings.Tokenizer = j.tokenizer.vocabSize, &j.tokenizer.identity
		j.EODID = cmp.Or(j.EODID, j.tokenizer.eod)
	}
	if j.AppendEOD {
		if j.VocabSize > 0 && *j.EODID >= j.VocabSize {
			return j.settings, fmt.Errorf("--eod-id %d is outside the vocabulary of %d", *j.EODID, j.VocabSize)
		}
		j.settings.EOD = j.EODID
	}
	j.settings.DType, j.settings.VocabSize = dtypeFor(j.VocabSize).name, j.VocabSize

	hash := xxh3.New()
	settings, err := manifest.Manifest{Tokens: &j.settings}.Encode()
	fmt.Fprintln(hash, string(settings), j.TextFiles, j.Tree.Omitted)
	for i := range j.Tree.Files {
		j.Tree.Files[i].Identify(hash)
	}
	j.identity = fmt.Sprintf("%x", hash.Sum128().Bytes())
	return j.settings, err
}

// Stop ends the tokenizer and closes what is open.
func (j *Job) Stop() {
	if j.tokenizer != nil {
		j.tokenizer.stop()
	}
	if j.whole != nil {
		j.whole.streams.close()
	}
}

// Open begins the pack's own files, or carries on from an earlier run with the same input and options.
func (j *Job) Open(ctx context.Context) (err error) {
	for _, name := range j.stage.Notes(piecePrefix) {
		if w := j.reopen(ctx, name); w != nil {
			w.streams.close()
			j.earlier = append(j.earlier, w.Piece)
		} else if ctx.Err() == nil {
			j.stage.Drop(name)
		}
	}
	slices.SortFunc(j.earlier, byStart)
	j.whole = j.reopen(ctx, wholeName)
	if j.whole != nil || ctx.Err() != nil {
		return ctx.Err()
	}
	j.whole = j.newWriter(wholeName)
	if j.whole.streams, err = createStreams(j.stage, [streamCount]string{j.settings.Prefix + ".bin", "lengths", "documents", manifest.OmittedName}); err != nil {
		return err
	}
	return j.whole.Omitted.Add(j.whole.streams[omittedStream], j.Tree.Omitted...)
}

// Finish takes in the pieces, tokenises whatever they leave, and stages the .bin and .idx.
func (j *Job) Finish(ctx context.Context, pieces []Piece) (Outcome, error) {
	w := j.whole
	j.Progress(w.Documents, w.End.Offset)
	for _, piece := range slices.SortedFunc(slices.Values(slices.Concat(j.earlier, pieces)), byStart) {
		err := w.write(ctx, all(w.End, piece.Start))
		if err == nil && w.End.Position == piece.Start.Position {
			err = w.take(ctx, piece)
		}
		if err != nil {
			return Outcome{}, err
		}
		j.stage.Drop(piece.Name)
	}
	if err := w.write(ctx, all(w.End, j.end())); err != nil {
		return Outcome{}, err
	}

	idx, err := writeIndex(j.stage, j.settings.Prefix+".idx", dtypeFor(j.VocabSize), w.Streams)
	outcome := w.Outcome
	outcome.Artifacts = []manifest.Artifact{w.Streams[tokensStream], idx}
	if omitted := w.Streams[omittedStream]; omitted.Bytes > 0 {
		outcome.Artifacts = append(outcome.Artifacts, omitted)
	}
	if j.tokenizer != nil {
		outcome.Notes = j.tokenizer.notes
	}
	return outcome, err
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
