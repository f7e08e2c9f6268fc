package shard

import (
	"encoding/binary"
	"fmt"
	"strconv"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

const blockSize = 512

// tarEncoder writes a WebDataset shard and its DALI index. Its headers are plain
// USTAR with short ASCII names, which is all that some readers understand, and
// hold no owner or time. archive/tar would add PAX records for a large file.
type tarEncoder struct {
	out   *output
	dali  []byte
	block [blockSize]byte
}

var zeroBlock [blockSize]byte

func (t *tarEncoder) add(s *sample) error {
	for i := range s.members {
		if err := t.addMember(s.key, &s.members[i]); err != nil {
			return err
		}
	}
	if s.label != noLabel {
		if err := t.addMember(s.key, &member{field: LabelField, data: strconv.AppendInt(nil, int64(s.label), 10)}); err != nil {
			return err
		}
	}
	t.dali[len(t.dali)-1] = '\n'
	return nil
}

func (t *tarEncoder) addMember(key string, m *member) error {
	name := key + "." + m.field
	fillHeader(&t.block, name, m.size())
	if _, err := t.out.Write(t.block[:]); err != nil {
		return err
	}
	t.dali = fmt.Appendf(t.dali, "%s %d %d %s ", m.field, t.out.Offset(), m.size(), name)
	if err := t.out.put(key, m, nil); err != nil {
		return err
	}
	_, err := t.out.Write(zeroBlock[:-m.size()&(blockSize-1)])
	return err
}

func fillHeader(block *[blockSize]byte, name string, size int64) {
	*block = zeroBlock
	copy(block[:100], name)
	copy(block[100:], "0000644\x000000000\x000000000\x00") // mode, owner, group
	switch {
	case size < 1<<33:
		putOctal(block[124:135], size)
	case size < 1<<36: // using the terminator's place, which even octal-only readers accept
		putOctal(block[124:136], size)
	default: // GNU's base 256
		block[124] = 0x80
		binary.BigEndian.PutUint64(block[128:136], uint64(size))
	}
	copy(block[136:], "00000000000\x00        0") // time, a blank checksum, and the type: a regular file
	copy(block[257:], "ustar\x0000")
	var sum int64
	for _, c := range block[:265] {
		sum += int64(c)
	}
	putOctal(block[148:154], sum)
	block[154] = 0
}

func putOctal(field []byte, n int64) {
	for i := len(field) - 1; i >= 0; i, n = i-1, n>>3 {
		field[i] = '0' + byte(n&7)
	}
}

func (t *tarEncoder) finish() ([]manifest.Artifact, error) {
	if _, err := t.out.Write(make([]byte, 2*blockSize)); err != nil {
		return nil, err
	}
	index, err := t.out.writer.Stage.Create(t.out.indexName(".idx"))
	if err != nil {
		return nil, err
	}
	defer index.Close()
	fmt.Fprintf(index, "v1.2 %d\n", t.out.receipt.Shard.Samples)
	_, _ = index.Write(t.dali) // Finish returns the error
	artifact, err := index.Finish()
	return []manifest.Artifact{artifact}, err
}

// WidsIndex names the file that opens a WebDataset pack for random access with wids.
const WidsIndex = "wids-index.json"

func writeWidsIndex(st *stage.Stage, receipts []Receipt) ([]manifest.Artifact, error) {
	type entry struct {
		URL      string `json:"url"`
		Samples  int64  `json:"nsamples"`
		FileSize int64  `json:"filesize"`
	}
	shards := make([]entry, len(receipts))
	for i, r := range receipts {
		shards[i] = entry{r.Shard.Name, r.Shard.Samples, r.Artifacts[0].Bytes}
	}
	artifact, err := st.WriteJSON(WidsIndex, map[string]any{"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": shards})
	return []manifest.Artifact{artifact}, err
}
