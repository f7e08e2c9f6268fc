package shard

import (
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
)

// Settle fixes the Arrow schema, once every row has been added. known holds the features of Parquet columns.
func (s *Spool) Settle(known map[string]rows.Feature) error {
	if s.format != manifest.Arrow {
		return nil
	}
	if s.shape.Kind == kindMixed {
		return fmt.Errorf("the rows have over %d different fields, too many for Arrow columns; use --to webdataset", maxKeys)
	}
	fields := s.shape.arrowFields()
	for _, column := range s.blobs {
		if _, clash := s.shape.Index[column.Name]; clash {
			return fmt.Errorf("the column %q is binary in some files only; pack those files apart", column.Name)
		}
		field := arrow.Field{Name: column.Name, Type: arrow.BinaryTypes.Binary, Nullable: true}
		if column.Named {
			field.Type = namedBytes
		}
		fields = append(fields, field)
	}
	if len(fields) == 0 {
		return errors.New("the rows have no fields to make Arrow columns of")
	}
	// Hugging Face infers the other features from the columns' types.
	features := map[string]feature{}
	for _, field := range fields {
		f := known[field.Name]
		if f.Type == "ClassLabel" && field.Type.ID() == arrow.INT64 || f.Type != "" && arrow.TypeEqual(field.Type, namedBytes) {
			features[field.Name] = f
		}
	}
	s.schema, s.known = newSchema(fields, features), known
	return nil
}

func (*Spool) features() map[string]feature { return nil }

type rowEncoder struct {
	spool       *Spool
	stream      *ipc.Writer
	builder     *array.RecordBuilder
	parsers     parsers
	rows, bytes int64
}

func (s *Spool) newArrowEncoder(out *output) encoder {
	return &rowEncoder{
		spool:   s,
		stream:  ipc.NewWriter(out, ipc.WithSchema(s.schema)),
		builder: array.NewRecordBuilder(memory.DefaultAllocator, s.schema),
	}
}

func (e *rowEncoder) add(s *sample) error {
	e.spool.shape.appendFields(e.builder.Field, &e.parsers, s.row.json, 0)
	for i := range e.spool.blobs {
		appendBlob(e.builder.Field(len(e.spool.shape.Keys)+i), s.row.blobs[i])
	}
	if e.rows, e.bytes = e.rows+1, e.bytes+e.spool.Size(s.id); e.rows == batchRows || e.bytes >= batchBytes {
		return e.flush()
	}
	return nil
}

func appendBlob(builder array.Builder, blob rows.Blob) {
	pair, named := builder.(*array.StructBuilder)
	switch {
	case named && (blob.Data != nil || blob.Path != ""):
		pair.Append(true)
		appendBlob(pair.FieldBuilder(0), blob)
		if path := pair.FieldBuilder(1).(*array.StringBuilder); blob.Path == "" {
			path.AppendNull()
		} else {
			path.Append(readable(blob.Path))
		}
	case blob.Data == nil:
		builder.AppendNull()
	default:
		builder.(*array.BinaryBuilder).Append(blob.Data)
	}
}

func (e *rowEncoder) flush() error {
	if e.rows == 0 {
		return nil
	}
	e.rows, e.bytes = 0, 0
	batch := e.builder.NewRecordBatch()
	defer batch.Release()
	return e.stream.Write(batch)
}

func (e *rowEncoder) finish() ([]manifest.Artifact, error) {
	if err := e.flush(); err != nil {
		return nil, err
	}
	return nil, e.stream.Close()
}
