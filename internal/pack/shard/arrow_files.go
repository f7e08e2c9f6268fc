package shard

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
)

// fileEncoder writes files as an Arrow stream without putting them in Arrow's buffers.
//
// Each column's values are stood in for by address space that is never touched.
// When the Arrow writer sends such a range, Write sends the files instead. That
// tells each file's offset for the index, and lets one of any size stream.
type fileEncoder struct {
	*fileColumns
	out    *output
	stream *ipc.Writer

	cells    [][]cell // by column, then row
	labels   []int
	paths    []string
	held     []byte // the batch's small files
	bytes    int64
	standIns map[*byte][]cell
	failure  error // of a file, kept apart from the Arrow writer's wrapping
}

type cell struct {
	key      string
	member   member // with no file for a null
	original []byte
}

func (d *Files) newArrowEncoder(out *output) encoder {
	e := &fileEncoder{fileColumns: d.columns, out: out, cells: make([][]cell, d.columns.schema.NumFields())}
	e.stream = ipc.NewWriter(e, ipc.WithSchema(e.schema))
	return e
}

func (e *fileEncoder) add(s *sample) error {
	row := len(e.labels)
	e.labels, e.paths = append(e.labels, s.label), append(e.paths, readable(s.members[0].file.Path()))
	for column := range e.cells {
		e.cells[column] = append(e.cells[column], cell{})
	}
	for _, m := range s.members {
		column := e.columnOf[m.field]
		c := cell{key: s.key, member: m}
		start := len(e.held)
		e.held = append(e.held, m.data...)
		c.member.data = e.held[start:]
		if e.schema.Field(column).Type.ID() == arrow.STRING && !utf8.Valid(m.data) {
			c.original, c.member.data = c.member.data, bytes.ToValidUTF8(m.data, []byte("\ufffd"))
		}
		e.cells[column][row] = c
		e.bytes += c.member.size()
	}
	if len(e.labels) == batchRows || e.bytes >= batchBytes {
		return e.flush()
	}
	return nil
}

func (e *fileEncoder) flush() error {
	if len(e.labels) == 0 {
		return nil
	}
	space, err := unix.Mmap(-1, 0, int(e.bytes)+1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return fmt.Errorf("reserving address space for an Arrow batch: %w", err)
	}
	defer unix.Munmap(space) //nolint:errcheck // it cannot fail for a range that was just mapped
	e.standIns = map[*byte][]cell{}
	columns := make([]arrow.Array, len(e.cells))
	for i, free := 0, space; i < len(columns); i++ {
		switch i {
		case e.label:
			columns[i] = labelArray(e.labels)
		case e.path:
			columns[i] = stringArray(e.paths)
		default:
			if columns[i], free, err = e.fileArray(e.schema.Field(i).Type, e.cells[i], free); err != nil {
				return err
			}
		}
	}
	err = e.stream.Write(array.NewRecordBatch(e.schema, columns, int64(len(e.labels))))
	switch {
	case e.failure != nil:
		return e.failure
	case err != nil:
		return err
	case len(e.standIns) > 0:
		return errors.New("the Arrow writer copied a buffer that it was expected to pass on; this is a bug in gpufeed")
	}
	for column := range e.cells {
		e.cells[column] = e.cells[column][:0]
	}
	e.labels, e.paths, e.held, e.bytes = e.labels[:0], e.paths[:0], e.held[:0], 0
	return nil
}

// fileArray builds a column whose values stand at the start of free, and returns the rest of free.
func (e *fileEncoder) fileArray(typ arrow.DataType, cells []cell, free []byte) (arrow.Array, []byte, error) {
	valid := make([]byte, bitutil.BytesForBits(int64(len(cells))))
	wide, narrow := make([]int64, len(cells)+1), make([]int32, len(cells)+1)
	paths := make([]string, len(cells))
	nulls := len(cells)
	for row, c := range cells {
		wide[row+1] = wide[row] + c.member.size()
		narrow[row+1] = int32(wide[row+1])
		if c.member.file != nil {
			bitutil.SetBit(valid, row)
			paths[row], nulls = readable(c.member.file.Path()), nulls-1
		}
	}
	values := free[:wide[len(cells)]]
	if len(values) > 0 {
		e.standIns[&values[0]] = cells
	} else if err := e.put(cells); err != nil { // empty files still belong in the index
		return nil, nil, err
	}

	offsets := arrow.Int32Traits.CastToBytes(narrow)
	if typ.ID() == arrow.LARGE_BINARY {
		offsets = arrow.Int64Traits.CastToBytes(wide)
	}
	buffers := []*memory.Buffer{memory.NewBufferBytes(valid), memory.NewBufferBytes(offsets), memory.NewBufferBytes(values)}
	if typ.ID() != arrow.STRUCT {
		return array.MakeFromData(array.NewData(typ, len(cells), buffers, nil, nulls, 0)), free[len(values):], nil
	}
	children := []arrow.ArrayData{array.NewData(arrow.BinaryTypes.Binary, len(cells), buffers, nil, nulls, 0), stringArray(paths).Data()}
	return array.MakeFromData(array.NewData(typ, len(cells), buffers[:1], children, nulls, 0)), free[len(values):], nil
}

// Write receives the Arrow writer's output.
func (e *fileEncoder) Write(p []byte) (int, error) {
	if len(p) == 0 || e.standIns[&p[0]] == nil {
		return e.out.Write(p)
	}
	e.failure = e.put(e.standIns[&p[0]])
	delete(e.standIns, &p[0])
	return len(p), e.failure
}

func (e *fileEncoder) put(cells []cell) error {
	for i := range cells {
		if c := &cells[i]; c.member.file != nil {
			if err := e.out.put(c.key, &c.member, c.original); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *fileEncoder) finish() ([]manifest.Artifact, error) {
	if err := e.flush(); err != nil {
		return nil, err
	}
	return nil, e.stream.Close()
}

func labelArray(labels []int) arrow.Array {
	builder := array.NewInt64Builder(memory.DefaultAllocator)
	for _, label := range labels {
		if label == noLabel {
			builder.AppendNull()
		} else {
			builder.Append(int64(label))
		}
	}
	return builder.NewArray()
}

func stringArray(values []string) arrow.Array {
	builder := array.NewStringBuilder(memory.DefaultAllocator)
	builder.AppendValues(values, nil)
	return builder.NewArray()
}
