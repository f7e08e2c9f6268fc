// Package format knows the bytes of checkpoint files: where the checksums lie in
// torch.save and safetensors files, the stamp that marks a file as gpufeed's, and
// the index of a PyTorch distributed checkpoint.
package format

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
	"strings"
)

// StampSize is the room that a file reserves for its stamp.
const StampSize = 256

const stampMagic = "gpufeed=1 "

// ErrNoStamp means that gpufeed did not write the file, or that its length has changed since.
var ErrNoStamp = errors.New("not written by gpufeed")

// Stamp says which save a file came from. It lives inside the file, so it is
// committed with it, follows it through renames and needs no index beside it.
type Stamp struct {
	ID     string // the save, or for a sharded checkpoint the attempt
	Time   int64  // when the job asked for the save, in Unix nanoseconds
	Name   string // a digest of the name it was saved under
	Series string // a digest of its retention series; empty if it is to be kept
	Ranks  int    // how many parts a sharded checkpoint has
	CRC    uint32 // of the bytes before an appended stamp; other files have their own checksums
}

// After orders saves by time.
func (s Stamp) After(other Stamp) bool {
	return s.Time > other.Time || s.Time == other.Time && s.ID > other.ID
}

// encode uses no character that JSON escapes, since safetensors holds it in a string.
func (s Stamp) encode(fileSize int64) ([]byte, error) {
	text := fmt.Sprintf("%sid=%s time=%d size=%d name=%s series=%s ranks=%d crc=%08x",
		stampMagic, s.ID, s.Time, fileSize, s.Name, s.Series, s.Ranks, s.CRC)
	if len(text) > StampSize || !IsToken(s.ID) {
		return nil, fmt.Errorf("the save's identifier %q does not fit in a stamp", s.ID)
	}
	return fmt.Appendf(nil, "%-*s", StampSize, text), nil
}

// IsToken reports whether s can be used as an identifier in stamps and file names.
func IsToken(s string) bool {
	return s != "" && len(s) <= 80 && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'z') && r != '-'
	})
}

// AppendStamp ends data with a stamp, for files whose readers ignore trailing bytes.
func AppendStamp(data []byte, s Stamp) ([]byte, error) {
	s.CRC = crc32.ChecksumIEEE(data)
	stamp, err := s.encode(int64(len(data)) + StampSize)
	return append(data, stamp...), err
}

// Appended describes a file that ends in this stamp, so that it can be checked like the others.
func (s Stamp) Appended(fileSize int64) Layout {
	return Layout{Kind: Index, Sections: []Section{{Name: "index", Size: fileSize - StampSize, CRC: s.CRC, HasCRC: true}}}
}

// ReadStamp finds the stamp at the end of a file or at the start of a safetensors header.
func ReadStamp(r *io.SectionReader) (Stamp, error) {
	for _, offset := range []int64{r.Size() - StampSize, safetensorsStampAt} {
		if offset < 0 || offset+StampSize > r.Size() {
			continue
		}
		text, err := readAt(r, offset, StampSize)
		if err != nil {
			return Stamp{}, err
		}
		if stamp, size, ok := parseStamp(text); ok && size == r.Size() {
			return stamp, nil
		}
	}
	return Stamp{}, ErrNoStamp
}

func parseStamp(text []byte) (s Stamp, fileSize int64, ok bool) {
	if !bytes.HasPrefix(text, []byte(stampMagic)) {
		return Stamp{}, 0, false
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(string(text)) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	when, errTime := strconv.ParseInt(fields["time"], 10, 64)
	fileSize, errSize := strconv.ParseInt(fields["size"], 10, 64)
	ranks, errRanks := strconv.Atoi(fields["ranks"])
	crc, errCRC := strconv.ParseUint(fields["crc"], 16, 32)
	s = Stamp{ID: fields["id"], Time: when, Name: fields["name"], Series: fields["series"], Ranks: ranks, CRC: uint32(crc)}
	return s, fileSize, errors.Join(errTime, errSize, errRanks, errCRC) == nil && IsToken(s.ID) && ranks >= 0 && ranks <= MaxRanks
}

// MaxRanks bounds the parts of one checkpoint.
const MaxRanks = 1 << 20

// readAt reads exactly n bytes; a range outside the file is damage, not an I/O error.
func readAt(r *io.SectionReader, offset, n int64) ([]byte, error) {
	if offset < 0 || n < 0 || n > r.Size()-offset {
		return nil, damaged("it points outside the file")
	}
	data := make([]byte, n)
	if got, err := r.ReadAt(data, offset); got < len(data) {
		return nil, err
	}
	return data, nil
}
