package megatron

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/stage"
)

// dtype is the type of a token in the .bin file.
type dtype struct {
	name  string
	code  byte
	width int
}

// dtypeFor follows Megatron, whose bound is 65500 and not 65536. A size of zero is unknown.
func dtypeFor(vocabSize int64) dtype {
	if vocabSize > 0 && vocabSize < 65500 {
		return dtype{"uint16", 8, 2}
	}
	return dtype{"int32", 4, 4}
}

// The files that grow as documents arrive. The middle two are the arrays of the .idx, which can only be put together at the end.
const (
	tokensStream = iota
	lengthsStream
	documentsStream
	omittedStream
	streamCount
)

type streams [streamCount]*stage.File

func createStreams(st *stage.Stage, names [streamCount]string) (s streams, err error) {
	for i, name := range names {
		if s[i], err = st.Create(name); err != nil {
			s.close()
			return s, err
		}
	}
	return s, nil
}

func continueStreams(ctx context.Context, st *stage.Stage, saved [streamCount]manifest.Artifact) (s streams, err error) {
	for i, artifact := range saved {
		if s[i], err = st.Continue(ctx, artifact); err != nil {
			s.close()
			return s, err
		}
	}
	return s, nil
}

func (s *streams) sync() (saved [streamCount]manifest.Artifact, err error) {
	for i, stream := range s {
		if saved[i], err = stream.Flush(); err == nil {
			err = stream.Sync()
		}
		if err != nil {
			break
		}
	}
	return saved, err
}

func (s *streams) close() {
	for _, stream := range s {
		if stream != nil {
			stream.Close()
		}
	}
}

// writeIndex streams the .idx together from the flushed arrays.
func writeIndex(st *stage.Stage, name string, typ dtype, saved [streamCount]manifest.Artifact) (manifest.Artifact, error) {
	lengths, errLengths := os.Open(st.Path(saved[lengthsStream].Name))
	documents, errDocuments := os.Open(st.Path(saved[documentsStream].Name))
	defer lengths.Close()
	defer documents.Close()
	if err := errors.Join(errLengths, errDocuments); err != nil {
		return manifest.Artifact{}, err
	}
	idx, err := st.Create(name)
	if err != nil {
		return manifest.Artifact{}, err
	}
	defer idx.Close()

	// Write errors are sticky, and surface in Finish.
	put := func(n int64) { _, _ = idx.Write(binary.LittleEndian.AppendUint64(idx.AvailableBuffer(), uint64(n))) }
	sequences := saved[lengthsStream].Bytes / 4
	_, _ = idx.WriteString("MMIDIDX\x00\x00")
	put(1)
	_ = idx.WriteByte(typ.code)
	put(sequences)
	put(saved[documentsStream].Bytes/8 + 1)
	if _, err := io.Copy(idx, lengths); err != nil {
		return manifest.Artifact{}, err
	}
	again := bufio.NewReaderSize(io.NewSectionReader(lengths, 0, 4*sequences), 256<<10)
	var offset int64
	var length [4]byte
	for range sequences {
		if _, err := io.ReadFull(again, length[:]); err != nil {
			return manifest.Artifact{}, err
		}
		put(offset)
		offset += int64(binary.LittleEndian.Uint32(length[:])) * int64(typ.width)
	}
	put(0)
	if _, err := io.Copy(idx, documents); err != nil {
		return manifest.Artifact{}, err
	}
	return idx.Finish()
}
