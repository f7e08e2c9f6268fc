package format

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"slices"
	"strings"
)

// archive/zip does not say where a CRC is stored, which sealing needs, and reads one
// archive to a file, while a distributed checkpoint's part is many end to end.

const (
	zipLocalMagic   = "PK\x03\x04"
	zipCentralMagic = "PK\x01\x02"
	zipEndMagic     = "PK\x05\x06"
	zipEnd64Magic   = "PK\x06\x06"

	zipLocalSize   = 30
	zipCentralSize = 46
	zipEndSize     = 22
	zipEnd64Size   = 56 + 20 // the record and its locator
)

func u16(b []byte) int64 { return int64(binary.LittleEndian.Uint16(b)) }
func u32(b []byte) int64 { return int64(binary.LittleEndian.Uint32(b)) }

// u64 saturates, so that sums of a few fields cannot overflow.
func u64(b []byte) int64 { return int64(min(binary.LittleEndian.Uint64(b), 1<<60)) }

// parseZips walks from the last archive in the file back to the first.
func parseZips(r *io.SectionReader) (Layout, error) {
	layout := Layout{Kind: Torch}
	tail, err := readAt(r, max(0, r.Size()-zipEndSize-math.MaxUint16), min(r.Size(), zipEndSize+math.MaxUint16))
	if err != nil {
		return Layout{}, err
	}
	at := bytes.LastIndex(tail, []byte(zipEndMagic))
	if at < 0 || len(tail)-at < zipEndSize || u16(tail[at+20:]) != int64(len(tail)-at-zipEndSize) {
		return Layout{}, damaged("the zip directory is missing, so the file was cut short")
	}
	if u16(tail[at+20:]) == StampSize {
		layout.stampAt = r.Size() - StampSize
	}
	for end := r.Size() - int64(len(tail)-at); ; {
		sections, start, err := parseZip(r, end)
		if err != nil {
			return Layout{}, err
		}
		if !slices.ContainsFunc(sections, func(s Section) bool { return strings.HasSuffix(s.Name, "/data.pkl") }) {
			return Layout{}, ErrUnknown
		}
		layout.Sections = append(layout.Sections, sections...)
		if start == 0 {
			return layout, nil
		}
		end = start - zipEndSize
	}
}

// parseZip reads the archive whose end record is at end, and says where it starts.
func parseZip(r *io.SectionReader, end int64) (sections []Section, start int64, err error) {
	record, err := readAt(r, max(0, end-zipEnd64Size), min(end, zipEnd64Size)+zipEndSize)
	if err != nil {
		return nil, 0, err
	}
	if end < 0 || !bytes.HasPrefix(record[len(record)-zipEndSize:], []byte(zipEndMagic)) {
		return nil, 0, damaged("a zip end record is missing")
	}
	size, offset := u32(record[len(record)-10:]), u32(record[len(record)-6:])
	if end >= zipEnd64Size && bytes.HasPrefix(record, []byte(zipEnd64Magic)) {
		size, offset, end = u64(record[40:]), u64(record[48:]), end-zipEnd64Size
	}
	at := end - size
	start = at - offset
	if start < 0 || size > maxIndex {
		return nil, 0, damaged("the zip directory has an impossible size or place")
	}
	directory, err := readAt(r, at, size)
	if err != nil {
		return nil, 0, err
	}
	var total int64
	for len(directory) > 0 {
		section, n, err := parseEntry(r, directory, at, start)
		if err != nil {
			return nil, 0, err
		}
		if total += section.Size; total > offset {
			return nil, 0, damaged("the zip's entries overlap")
		}
		sections = append(sections, section)
		directory, at = directory[n:], at+n
	}
	return sections, start, nil
}

// parseEntry reads the directory record that begins entry and lies at offset at in the file.
func parseEntry(r *io.SectionReader, entry []byte, at, start int64) (Section, int64, error) {
	if len(entry) < zipCentralSize || !bytes.HasPrefix(entry, []byte(zipCentralMagic)) {
		return Section{}, 0, damaged("the zip directory is garbled")
	}
	nameEnd := zipCentralSize + u16(entry[28:])
	extraEnd := nameEnd + u16(entry[30:])
	length := extraEnd + u16(entry[32:])
	if length > int64(len(entry)) {
		return Section{}, 0, damaged("the zip directory is garbled")
	}
	name := string(entry[zipCentralSize:nameEnd])
	plainSize, size, header := u32(entry[24:]), u32(entry[20:]), u32(entry[42:])
	wide := zip64Extra(entry[nameEnd:extraEnd])
	for _, field := range []*int64{&plainSize, &size, &header} {
		if *field == math.MaxUint32 && len(wide) >= 8 {
			*field, wide = u64(wide), wide[8:]
		}
	}
	local, err := readAt(r, start+header, zipLocalSize)
	if err != nil {
		return Section{}, 0, err
	}
	offset := start + header + zipLocalSize + u16(local[26:]) + u16(local[28:])
	if !bytes.HasPrefix(local, []byte(zipLocalMagic)) || offset+size > at {
		return Section{}, 0, damaged("the header of %q is garbled", name)
	}
	crc := binary.LittleEndian.Uint32(entry[16:])
	stored := u16(entry[10:]) == 0
	return Section{
		Name: name, Offset: offset, Size: size, CRC: crc,
		// torch writes zero when told to skip checksums; a compressed entry's CRC is of other bytes.
		HasCRC: stored && (crc != 0 || size == 0),
		crcAt:  []int64{start + header + 14, at + 16},
	}, length, nil
}

func zip64Extra(extra []byte) []byte {
	for len(extra) >= 4 {
		end := min(4+u16(extra[2:]), int64(len(extra)))
		if u16(extra) == 1 {
			return extra[4:end]
		}
		extra = extra[end:]
	}
	return nil
}
