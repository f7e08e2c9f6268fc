package shard

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/zeebo/xxh3"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
)

// Spool is rows copied to a scratch file. Compressed and columnar input can only
// be read in order, and a true shuffle needs any row at any time.
type Spool struct {
	format  string
	file    *os.File // nil when only planning
	writer  *bufio.Writer
	offsets []int64 // of each record, and of the end
	content *xxh3.Hasher
	sum     xxh3.Uint128 // of the content, once it is flushed
	scratch []byte

	blobs   []blobColumn
	groups  []Group
	shape   shape // for Arrow only, as is schema
	schema  *arrow.Schema
	known   map[string]rows.Feature
	parsers parsers
}

type blobColumn struct {
	Name, Field string
	Named       bool
}

// record is a row read back. It has a blob for every binary column, with nil data for a null.
type record struct {
	json  []byte
	blobs []rows.Blob
}

// NewSpool keeps rows in file. With a nil file the spool can be planned but not written.
func NewSpool(file *os.File, format string) *Spool {
	s := &Spool{format: format, file: file, offsets: []int64{0}, content: xxh3.New()}
	if s.writer = bufio.NewWriterSize(file, 256<<10); file == nil {
		s.writer.Reset(io.Discard)
	}
	return s
}

// Check returns what is wrong with a row, if anything.
func (s *Spool) Check(row rows.Row) error {
	if err := s.parsers[0].Fields(row.JSON, func(string, jsontext.Value) {}); err != nil {
		return err
	}
	if !jsontext.Value(row.JSON).IsValid(jsontext.AllowDuplicateNames(true)) {
		return rows.ErrNotUTF8
	}
	return nil
}

// Add appends a row that passed Check.
func (s *Spool) Add(row rows.Row) error {
	if s.Len() == math.MaxInt32 {
		return errors.New("there are over two billion rows; pack the corpus in parts")
	}
	if s.format == manifest.Arrow {
		s.shape.widen(&s.parsers, row.JSON, 0)
	}
	out := appendPart(s.scratch[:0], row.JSON)
	fields := []string{"json"}
	for _, blob := range row.Blobs {
		column := s.blobColumn(blob)
		out = appendPart(binary.AppendUvarint(out, uint64(column)), []byte(blob.Path))
		if out = appendPart(out, blob.Data); blob.Data != nil {
			fields = append(fields, s.blobField(column, blob))
		}
	}
	at := slices.IndexFunc(s.groups, func(g Group) bool { return slices.Equal(g.Fields, fields) })
	if at < 0 {
		at, s.groups = len(s.groups), append(s.groups, Group{Fields: fields})
	}
	s.groups[at].Samples++
	s.scratch, s.offsets = out, append(s.offsets, s.offsets[s.Len()]+int64(len(out)))
	_, _ = s.content.Write(out)
	_, err := s.writer.Write(out)
	return err
}

// Flush makes the rows readable.
func (s *Spool) Flush() error {
	s.sum = s.content.Sum128()
	return s.writer.Flush()
}

type savedSpool struct {
	Offsets []int64
	Sum     xxh3.Uint128
	Blobs   []blobColumn
	Shape   shape
	Known   map[string]rows.Feature
}

// Save writes what another rank needs in order to make shards from a settled spool's file.
func (s *Spool) Save(to *gob.Encoder) error {
	if err := s.file.Sync(); err != nil { // NFS shows other hosts only what has been sent
		return err
	}
	return to.Encode(savedSpool{s.offsets, s.sum, s.blobs, s.shape, s.known})
}

// LoadSpool reads what Save wrote.
func LoadSpool(file *os.File, format string, from *gob.Decoder) (*Spool, error) {
	var saved savedSpool
	if err := from.Decode(&saved); err != nil {
		return nil, err
	}
	s := &Spool{format: format, file: file, offsets: saved.Offsets, sum: saved.Sum, blobs: saved.Blobs, shape: saved.Shape}
	return s, s.Settle(saved.Known)
}

// A part is its length plus one and then its bytes; zero stands for nil.
func appendPart(out, part []byte) []byte {
	if part == nil {
		return append(out, 0)
	}
	return append(binary.AppendUvarint(out, uint64(len(part))+1), part...)
}

func cutPart(in []byte) (part, rest []byte) {
	length, n := binary.Uvarint(in)
	if length == 0 {
		return nil, in[n:]
	}
	return in[n : n+int(length)-1], in[n+int(length)-1:]
}

func (s *Spool) blobColumn(blob rows.Blob) int {
	at := slices.IndexFunc(s.blobs, func(c blobColumn) bool { return c.Name == blob.Column })
	if at < 0 {
		field := strings.Map(func(c rune) rune {
			if c >= 'a' && c <= 'z' || c >= '0' && c <= '9' {
				return c
			}
			return '_'
		}, strings.ToLower(blob.Column))
		field = strings.Trim(field[:min(len(field), 48)], "_")
		for field == "" || slices.ContainsFunc(s.blobs, func(c blobColumn) bool { return c.Field == field }) {
			field += fmt.Sprint(len(s.blobs))
		}
		at, s.blobs = len(s.blobs), append(s.blobs, blobColumn{Name: blob.Column, Field: field})
	}
	s.blobs[at].Named = s.blobs[at].Named || blob.Named
	return at
}

// blobField ends in the extension by which WebDataset picks a decoder, as in "image.png".
func (s *Spool) blobField(column int, blob rows.Blob) string {
	ext := extension(blob.Path)
	_, subtype, _ := strings.Cut(http.DetectContentType(blob.Data), "/")
	switch subtype {
	case "png", "webp", "gif", "mp4", "webm", "ogg", "pdf":
		ext = subtype
	case "jpeg":
		ext = "jpg"
	case "wave":
		ext = "wav"
	}
	if ext == noExtension {
		ext = "bin"
	}
	return s.blobs[column].Field + "." + ext
}

// Len is the number of rows.
func (s *Spool) Len() int { return len(s.offsets) - 1 }

// Size is the size of a row.
func (s *Spool) Size(id int) int64 { return s.offsets[id+1] - s.offsets[id] }

// Groups counts the rows by the fields they have in a WebDataset.
func (s *Spool) Groups() []Group {
	if s.schema == nil {
		return commonestFirst(s.groups)
	}
	columns := Group{Samples: int64(s.Len())}
	for _, field := range s.schema.Fields() {
		columns.Fields = append(columns.Fields, field.Name)
	}
	return []Group{columns}
}

func (s *Spool) weigh(id int) (reads int, memory int64) { return 1, s.Size(id) }

func (s *Spool) load(samples []sample, buffer []byte, _ int) {
	for i := range samples {
		sample := &samples[i]
		data := buffer[:s.Size(sample.id)]
		buffer = buffer[len(data):]
		if _, sample.err = s.file.ReadAt(data, s.offsets[sample.id]); sample.err != nil {
			return
		}
		sample.row.blobs = make([]rows.Blob, len(s.blobs))
		for sample.row.json, data = cutPart(data); len(data) > 0; {
			column, n := binary.Uvarint(data)
			path, rest := cutPart(data[n:])
			blob := &sample.row.blobs[column]
			blob.Path = string(path)
			blob.Data, data = cutPart(rest)
		}
		if s.format == manifest.WebDataset {
			sample.members = s.members(sample.row)
		}
	}
}

// members puts each binary value in a member of its own, and the rest, with those values' paths, in a JSON one.
func (s *Spool) members(row record) []member {
	members := []member{{field: "json", data: row.json}}
	for column, blob := range row.blobs {
		if blob.Data != nil {
			members = append(members, member{field: s.blobField(column, blob), data: blob.Data})
		}
		if blob.Path != "" {
			pair, _ := json.Marshal(map[string]string{s.blobs[column].Name: blob.Path})
			if object := members[0].data; !bytes.Equal(object, []byte("{}")) {
				pair = slices.Concat(object[:len(object)-1], []byte(","), pair[1:])
			}
			members[0].data = pair
		}
	}
	return members
}

func (*Spool) identify(id int, hash io.Writer) { fmt.Fprintln(hash, id) }

func (s *Spool) identifyAll(hash io.Writer) {
	fmt.Fprintln(hash, s.sum, s.blobs, s.schema)
}
