// Package rows reads JSON Lines and Parquet files as one stream of JSON objects.
package rows

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/units"
)

// MaxRow is the size of the largest row or document.
const MaxRow = 256 << 20

// ErrTooLarge refuses a row of more than MaxRow bytes.
var ErrTooLarge = fmt.Errorf("longer than the limit of %s for one row or document", units.BinaryBytes(MaxRow))

// The kinds of file that hold rows.
const (
	JSONL   = "jsonl"
	Parquet = "parquet"
)

// Kind tells from a file's name what rows it holds, or returns "".
// A plain .json is not assumed to: it is far more often a sidecar.
func Kind(name string) string {
	name = strings.ToLower(name)
	bare := name
	for _, suffix := range []string{".gz", ".gzip", ".zst", ".zstd"} {
		bare = strings.TrimSuffix(bare, suffix)
	}
	switch {
	case strings.HasSuffix(name, ".parquet"):
		return Parquet
	case strings.HasSuffix(bare, ".jsonl"), strings.HasSuffix(bare, ".ndjson"), bare != name && strings.HasSuffix(bare, ".json"):
		return JSONL
	}
	return ""
}

// Position is a place in a tree's rows: just after line Line of file number File.
type Position struct {
	File int   `json:"file"`
	Line int64 `json:"line"`
}

// Compare orders positions as the rows are read.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.File, other.File), cmp.Compare(p.Line, other.Line))
}

// Row is one row, or the fault that took its place. Its bytes are valid until the next is read.
type Row struct {
	Position
	// JSON is an object, unless the input is bad: it has not been parsed yet.
	JSON []byte
	// Blobs are a Parquet row's top-level binary values, which JSON leaves out.
	Blobs []Blob
	// Read is how many bytes of the files lie between the previous row and the end of this one.
	Read int64
	// Err is a *source.Fault if reading can go on after it.
	Err error
}

// Blob is a binary value, such as an image.
type Blob struct {
	Column string
	Data   []byte
	// Named says that the column is a Hugging Face {bytes, path} pair.
	Named bool
	Path  string
}

// Reader reads the rows of every file in a tree.
type Reader struct {
	Tree *source.Tree
	// Only, if set, spares reading a Parquet file's other columns.
	Only string
	// Features receives the Hugging Face description of each Parquet column that has one.
	Features map[string]Feature
}

// Feature is the part of a Hugging Face feature that packing carries over.
type Feature struct {
	Type  string   `json:"_type"`
	DType string   `json:"dtype,omitempty"`
	Names []string `json:"names,omitempty"`
}

// table is one open file.
type table interface {
	// next returns io.EOF after the last row. Row.Err is for a bad row, the error for a bad file.
	next() (Row, error)
	// consumed is about how many of the file's bytes have been read.
	consumed() int64
	close()
}

// After yields the rows that follow a position, in order.
func (r *Reader) After(start Position) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for ; start.File < len(r.Tree.Files); start = (Position{File: start.File + 1}) {
			if !r.readFile(start, yield) {
				return
			}
		}
	}
}

func (r *Reader) readFile(start Position, yield func(Row) bool) bool {
	file := &r.Tree.Files[start.File]
	var line, reported int64
	abandon := func(err error) bool {
		if line > 0 {
			err = r.Tree.Fault(file, line+1, restError{err})
		}
		return yield(Row{Position: Position{File: start.File + 1}, Read: file.Size - reported, Err: err})
	}
	reader, err := r.Tree.Open(file)
	if err != nil {
		return abandon(err)
	}
	defer reader.Close()
	t, err := r.open(reader, file)
	if err != nil {
		return abandon(r.Tree.Fault(file, 0, err))
	}
	defer t.close()
	for {
		row, err := t.next()
		if errors.Is(err, io.EOF) {
			if err = reader.Unchanged(); err == nil {
				return true
			}
		}
		if err != nil {
			return abandon(r.Tree.Fault(file, 0, err))
		}
		if line = row.Line; line <= start.Line {
			continue
		}
		if row.Err != nil {
			row.Err = r.Tree.Fault(file, line, row.Err)
		}
		row.File, row.Read = start.File, t.consumed()-reported
		if reported += row.Read; !yield(row) {
			return false
		}
	}
}

// restError is a fault that ended the reading of a file part-way. It does not
// unwrap, so that the line it is reported at stays the outermost fault.
type restError struct{ cause error }

func (e restError) Error() string {
	reason := e.cause.Error()
	if fault, ok := errors.AsType[*source.Fault](e.cause); ok {
		reason = fault.Omission().Reason
	}
	return reason + " (nothing from here on could be read)"
}

// open goes by a file's first bytes, since its name may mislead.
func (r *Reader) open(reader *source.Reader, file *source.File) (table, error) {
	head := make([]byte, min(4, file.Size))
	if _, err := reader.ReadAt(head, 0); err != nil {
		return nil, err
	}
	if bytes.Equal(head, []byte("PAR1")) || Kind(file.Name) == Parquet {
		return openParquet(reader, file.Size, r)
	}
	return openLines(reader, head)
}

// Columns names the fields of the first row that can be read.
func (r *Reader) Columns() (names []string) {
	whole := Reader{Tree: r.Tree}
	for row := range whole.After(Position{}) {
		if row.Err != nil {
			continue
		}
		var parser Parser
		if names = parser.Names(row.JSON); len(names)+len(row.Blobs) > 0 {
			for _, blob := range row.Blobs {
				names = append(names, blob.Column)
			}
			return slices.Clip(names)
		}
	}
	return nil
}
