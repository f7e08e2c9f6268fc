package rows

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/gpufeed/gpufeed/internal/text"
)

// parquetTable rebuilds rows from the pages of their columns, holding one page of each at a time.
type parquetTable struct {
	columns          []*column
	size, rows, done int64
	json             []byte
	only             bool
}

// column is a node of the schema.
type column struct {
	*parquet.Column
	children []*column
	leaves   []*cursor
	format   formatter // of a leaf
	// wrapper marks the groups that Parquet puts around a list's items, which mean nothing themselves.
	wrapper bool
}

func openParquet(file io.ReaderAt, size int64, r *Reader) (_ table, err error) {
	defer recoverDamage(&err)
	f, err := parquet.OpenFile(file, size, parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true), parquet.ReadBufferSize(256<<10))
	if err != nil {
		return nil, fmt.Errorf("not a whole Parquet file: %w", err)
	}
	t := &parquetTable{size: size, rows: f.NumRows(), only: r.Only != ""}
	// The file's own annotations are more complete than those of the library's types.
	var annotations []format.LogicalTypeValue
	for _, element := range f.Metadata().Schema {
		if element.Type.Valid {
			annotations = append(annotations, element.LogicalType.Value)
		}
	}
	formatOf := func(leaf *parquet.Column) formatter {
		return formatterFor(leaf.Type().Kind(), cmp.Or(annotations[leaf.Index()], logicalType(leaf.Type())), t.only)
	}
	var names []string
	for _, c := range f.Root().Columns() {
		if names = append(names, c.Name()); !t.only || c.Name() == r.Only {
			t.columns = append(t.columns, newColumn(c, false, formatOf))
		}
	}
	if len(t.columns) == 0 {
		return nil, fmt.Errorf("no column %q; it has %s", r.Only, text.List("and", names...))
	}
	if metadata, ok := f.Lookup("huggingface"); ok && r.Features != nil {
		readFeatures(metadata, r.Features)
	}
	return t, nil
}

// recoverDamage turns the panics that a corrupt page can cause in the decoders into an error.
func recoverDamage(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("damaged Parquet data: %v", cause)
	}
}

func readFeatures(metadata string, into map[string]Feature) {
	var parsed struct {
		Info struct{ Features map[string]json.RawMessage }
	}
	_ = json.Unmarshal([]byte(metadata), &parsed) // without features the columns are still whole
	for name, raw := range parsed.Info.Features {
		var feature Feature
		if _, seen := into[name]; !seen && json.Unmarshal(raw, &feature) == nil {
			into[name] = feature
		}
	}
}

func newColumn(c *parquet.Column, inList bool, formatOf func(*parquet.Column) formatter) *column {
	col := &column{Column: c}
	if c.Leaf() {
		col.leaves = []*cursor{{pages: c.Pages()}}
		col.format = formatOf(c)
		return col
	}
	var isList, isMap bool
	if logical := c.Type().LogicalType(); logical != nil {
		_, isList = logical.Value.(*format.ListType)
		_, isMap = logical.Value.(*format.MapType)
	}
	// In the two-level lists of old writers, the repeated group is the item itself.
	holdsItem := inList && c.Repeated() && c.Name() != "array"
	col.wrapper = len(c.Columns()) == 1 && (isList || isMap || holdsItem)
	for _, child := range c.Columns() {
		next := newColumn(child, isList, formatOf)
		col.children, col.leaves = append(col.children, next), append(col.leaves, next.leaves...)
	}
	return col
}

func (t *parquetTable) next() (row Row, err error) {
	if t.done == t.rows {
		return row, io.EOF
	}
	defer recoverDamage(&err)
	t.done++
	row.Line = t.done
	t.json = append(t.json[:0], '{')
	size := 0
	for _, c := range t.columns {
		if !t.only && c.isBlob() {
			if blob, ok := c.blob(); ok {
				row.Blobs, size = append(row.Blobs, blob), size+len(blob.Data)
			}
		} else {
			t.json = c.appendField(t.json)
		}
		for _, leaf := range c.leaves {
			if leaf.err != nil {
				return row, fmt.Errorf("column %q: %w", c.Name(), leaf.err)
			}
		}
	}
	t.json = append(t.json, '}')
	if row.JSON = t.json; size+len(t.json) > MaxRow {
		row.Err = ErrTooLarge
	}
	return row, nil
}

func (t *parquetTable) consumed() int64 {
	return int64(float64(t.size) * float64(t.done) / float64(t.rows))
}

func (t *parquetTable) close() {
	for _, c := range t.columns {
		for _, leaf := range c.leaves {
			parquet.Release(leaf.page)
			_ = leaf.pages.Close()
		}
	}
}

// isBlob recognises a binary column and Hugging Face's {bytes, path} pair.
func (c *column) isBlob() bool {
	binary := func(c *column) bool {
		return c.Leaf() && !c.Repeated() && c.Type().Kind() == parquet.ByteArray && logicalType(c.Type()) == nil
	}
	return binary(c) || !c.Repeated() && len(c.children) == 2 && binary(c.children[0]) && c.children[0].Name() == "bytes" &&
		c.children[1].Name() == "path" && c.children[1].Leaf() && !c.children[1].Repeated()
}

func (c *column) blob() (blob Blob, present bool) {
	data := c.leaves[0].take()
	blob = Blob{Column: c.Name(), Named: !c.Leaf()}
	if !data.IsNull() {
		blob.Data = append([]byte{}, data.ByteArray()...)
	}
	if blob.Named {
		if path := c.leaves[1].take(); !path.IsNull() {
			blob.Path = string(path.ByteArray())
		}
	}
	return blob, blob.Data != nil || blob.Path != ""
}

func (c *column) appendField(out []byte) []byte {
	if !bytes.HasSuffix(out, []byte("{")) {
		out = append(out, ',')
	}
	return c.appendValue(append(appendString(out, []byte(c.Name())), ':'))
}

// appendValue follows the definition and repetition levels of the column's first leaf.
func (c *column) appendValue(out []byte) []byte {
	if len(c.leaves) == 0 {
		return append(out, "null"...)
	}
	first := c.leaves[0]
	if value, _ := first.peek(); value.DefinitionLevel() < c.MaxDefinitionLevel() {
		for _, leaf := range c.leaves {
			leaf.take()
		}
		if c.Repeated() {
			return append(out, "[]"...)
		}
		return append(out, "null"...)
	}
	if !c.Repeated() {
		return c.appendItem(out)
	}
	for out = c.appendItem(append(out, '[')); ; out = c.appendItem(append(out, ',')) {
		if value, ok := first.peek(); !ok || value.RepetitionLevel() < c.MaxRepetitionLevel() {
			return append(out, ']')
		}
	}
}

func (c *column) appendItem(out []byte) []byte {
	switch {
	case c.Leaf():
		return c.format(out, c.leaves[0].take())
	case c.wrapper:
		return c.children[0].appendValue(out)
	}
	out = append(out, '{')
	for _, child := range c.children {
		out = child.appendField(out)
	}
	return append(out, '}')
}

// cursor reads a leaf column's values. One is valid until the next is looked at.
type cursor struct {
	pages  parquet.Pages
	page   parquet.Page
	reader parquet.ValueReader
	buffer [256]parquet.Value
	unread []parquet.Value
	ended  bool
	err    error
}

func (c *cursor) peek() (parquet.Value, bool) {
	for len(c.unread) == 0 && !c.ended {
		if err := c.refill(); err != nil {
			if c.ended = true; !errors.Is(err, io.EOF) {
				c.err = err
			}
		}
	}
	if c.ended {
		return parquet.Value{}, false
	}
	return c.unread[0], true
}

func (c *cursor) refill() (err error) {
	if c.reader == nil {
		parquet.Release(c.page)
		if c.page, err = c.pages.ReadPage(); err != nil {
			c.page = nil
			return err
		}
		c.reader = c.page.Values()
	}
	n, err := c.reader.ReadValues(c.buffer[:])
	if c.unread = c.buffer[:n]; errors.Is(err, io.EOF) {
		c.reader, err = nil, nil
	}
	return err
}

func (c *cursor) take() parquet.Value {
	value, ok := c.peek()
	if ok {
		c.unread = c.unread[1:]
	} else if c.err == nil {
		c.err = errors.New("it has fewer values than the file has rows")
	}
	return value
}
