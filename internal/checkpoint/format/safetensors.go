package format

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"slices"
	"strconv"
)

// gpufeed's safetensors headers open with two metadata strings at fixed places: the
// stamp, then eight hex digits of CRC for the rest of the header and for each tensor.
const (
	safetensorsOpening = `{"__metadata__":{"gpufeed":"`
	safetensorsCRCKey  = `","gpufeed.crc32":"`
	safetensorsStampAt = 8 + int64(len(safetensorsOpening))
	safetensorsCRCsAt  = safetensorsStampAt + StampSize + int64(len(safetensorsCRCKey))
)

func parseSafetensors(r *io.SectionReader) (Layout, error) {
	prefix, err := readAt(r, 0, 8)
	if err != nil {
		return Layout{}, err
	}
	dataAt := 8 + u64(prefix)
	if dataAt > r.Size() {
		return Layout{}, damaged("the safetensors header is cut short")
	}
	head, err := readAt(r, 0, dataAt)
	if err != nil {
		return Layout{}, err
	}
	tensors, err := safetensorsSections(head[8:], dataAt, r.Size())
	if err != nil {
		return Layout{}, err
	}
	restAt := safetensorsCRCsAt + 8*int64(len(tensors)+1)
	if restAt >= dataAt || head[restAt] != '"' || !bytes.HasPrefix(head[8:], []byte(safetensorsOpening)) ||
		!bytes.HasSuffix(head[:safetensorsCRCsAt], []byte(safetensorsCRCKey)) {
		return Layout{Kind: Safetensors, Sections: tensors}, nil
	}
	sections := append([]Section{{Name: "header", Offset: restAt, Size: dataAt - restAt}}, tensors...)
	for i := range sections {
		at := safetensorsCRCsAt + 8*int64(i)
		crc, err := strconv.ParseUint(string(head[at:at+8]), 16, 32)
		if err != nil {
			return Layout{}, damaged("the checksum of %q is garbled", sections[i].Name)
		}
		sections[i].CRC, sections[i].HasCRC, sections[i].crcAt = uint32(crc), true, []int64{at}
	}
	return Layout{Kind: Safetensors, Sections: sections, stampAt: safetensorsStampAt}, nil
}

// safetensorsSections lists the tensors in file order; they must fill the data exactly.
func safetensorsSections(header []byte, dataAt, fileSize int64) ([]Section, error) {
	var entries map[string]json.RawMessage
	if err := json.Unmarshal(header, &entries); err != nil {
		return nil, damaged("the safetensors header is not JSON: %v", err)
	}
	delete(entries, "__metadata__")
	sections := make([]Section, 0, len(entries))
	for name, raw := range entries {
		var entry struct {
			Offsets []int64 `json:"data_offsets"`
		}
		err := json.Unmarshal(raw, &entry)
		if err != nil || len(entry.Offsets) != 2 || entry.Offsets[0] < 0 || entry.Offsets[1] < entry.Offsets[0] {
			return nil, damaged("tensor %q has no valid data_offsets", name)
		}
		if entry.Offsets[1] > fileSize-dataAt {
			return nil, damaged("a tensor ends past the end of the file, so the file was cut short")
		}
		sections = append(sections, Section{Name: name, Offset: dataAt + entry.Offsets[0], Size: entry.Offsets[1] - entry.Offsets[0]})
	}
	slices.SortFunc(sections, func(a, b Section) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size), cmp.Compare(a.Name, b.Name))
	})
	at := dataAt
	for _, section := range sections {
		if section.Offset != at {
			return nil, damaged("tensor %q overlaps its neighbour or leaves a gap", section.Name)
		}
		at += section.Size
	}
	if at != fileSize {
		return nil, damaged("%d stray bytes follow the last tensor", fileSize-at)
	}
	return sections, nil
}
