package megatron

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// Piece is the staged tokens of every document from Start to End. It is saved as a note, for a later run.
type Piece struct {
	Outcome
	Name     string                         `json:"name"`
	Identity string                         `json:"identity"`
	Start    Mark                           `json:"start"`
	End      Mark                           `json:"end"`
	Streams  [streamCount]manifest.Artifact `json:"streams"`
}

// A piece's files are in a folder of its name.
const piecePrefix = "piece-"

func byStart(a, b Piece) int { return a.Start.Compare(b.Start.Position) }

// WritePieces makes a piece of each span that holds any documents.
func (j *Job) WritePieces(ctx context.Context, spans []Span) (pieces []Piece, err error) {
	for _, span := range spans {
		name := piecePrefix + rand.Text()
		w := j.newWriter(name)
		if w.streams, err = createStreams(j.stage, [streamCount]string{name + "/tokens", name + "/lengths", name + "/documents", name + "/omitted"}); err != nil {
			return nil, err
		}
		err = w.write(ctx, span)
		if w.streams.close(); err != nil {
			return nil, err
		}
		if w.begun {
			pieces = append(pieces, w.Piece)
		}
	}
	return pieces, nil
}

// take appends a piece that starts where the writer ends.
func (w *writer) take(ctx context.Context, piece Piece) error {
	for i, artifact := range piece.Streams {
		if err := w.job.stage.Read(artifact, func(r io.Reader) error { return w.takeStream(ctx, i, r) }); err != nil {
			return err
		}
	}
	w.Documents, w.Resumed, w.End = w.Documents+piece.Documents, w.Resumed+piece.Resumed, piece.End
	w.Tokens.Count, w.Tokens.Sequences = w.Tokens.Count+piece.Tokens.Count, w.Tokens.Sequences+piece.Tokens.Sequences
	w.Sizes.Merge(piece.Sizes)
	w.job.Progress(piece.Documents, piece.End.Offset-piece.Start.Offset)
	return w.save()
}

func (w *writer) takeStream(ctx context.Context, stream int, from io.Reader) (err error) {
	to := w.streams[stream]
	switch stream {
	case documentsStream: // a running count of sequences, which the piece began at zero
		for count := make([]byte, 8); err == nil; {
			if _, err = io.ReadFull(from, count); err == nil {
				_, err = to.Write(binary.LittleEndian.AppendUint64(count[:0], binary.LittleEndian.Uint64(count)+uint64(w.Tokens.Sequences)))
			}
		}
	case omittedStream:
		for lines := json.NewDecoder(from); err == nil; {
			var omission manifest.Omission
			if err = lines.Decode(&omission); err == nil {
				err = w.Omitted.Add(to, omission)
			}
		}
	default:
		_, err = stage.Copy(ctx, to, from, func(int64) {})
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
