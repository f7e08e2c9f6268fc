package payload

import (
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
	"pgregory.net/rapid"
)

func filled(size int, at Place) []byte {
	b := make([]byte, size)
	Fill(b, at)
	return b
}

func TestDataIsIncompressibleAndUnique(t *testing.T) {
	data := slices.Concat(
		filled(8<<20, Place{File: 1}), filled(4<<20, Place{File: 2}), filled(4<<20, Place{File: 1, Generation: 1}))
	encoder, err := zstd.NewWriter(nil, zstd.WithWindowSize(32<<20), zstd.WithEncoderLevel(zstd.SpeedBetterCompression))
	if err != nil {
		t.Fatal(err)
	}
	if ratio := float64(len(encoder.EncodeAll(data, nil))) / float64(len(data)); ratio < 0.995 {
		t.Errorf("compressed to %.3f of its size", ratio)
	}

	restamped := filled(1<<20, Place{File: 1})
	Restamp(restamped, Place{File: 1, Offset: 1 << 30})
	seen := map[[Sector]byte]bool{}
	for sector := range slices.Chunk(append(data, restamped...), Sector) {
		if seen[[Sector]byte(sector)] {
			t.Fatal("two sectors are equal")
		}
		seen[[Sector]byte(sector)] = true
	}
}

func TestAnyFlippedBitIsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		at := Place{File: rapid.Uint64().Draw(t, "file"), Offset: Sector * rapid.Int64Range(0, 1<<40).Draw(t, "sector")}
		b := filled(Sector*rapid.IntRange(0, 3).Draw(t, "sectors")+rapid.IntRange(headerSize, Sector).Draw(t, "tail"), at)
		if rapid.Bool().Draw(t, "restamp") {
			at.Offset, at.Generation = at.Offset+Sector, 7
			Restamp(b, at)
		}
		at.Generation = AnyGeneration
		if err := Check(b, at); err != nil {
			t.Fatal(err)
		}
		i := rapid.IntRange(0, len(b)-1).Draw(t, "byte")
		b[i] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		var wrong *Mismatch
		if err := Check(b, at); !errors.As(err, &wrong) || wrong.Offset != at.Offset+int64(i/Sector*Sector) {
			t.Fatalf("flipping byte %d gave %v", i, err)
		}
	})
}

func TestCheckSaysWhatItFound(t *testing.T) {
	want := Place{File: 1, Offset: 8192, Generation: 2}
	for found, b := range map[string][]byte{
		"zeros":                      make([]byte, Sector),
		"a block of another file":    filled(Sector, Place{File: 2, Offset: 8192, Generation: 2}),
		"the block from offset 4096": filled(Sector, Place{File: 1, Offset: 4096, Generation: 2}),
		"an earlier write":           filled(Sector, Place{File: 1, Offset: 8192, Generation: 1}),
	} {
		if err := Check(b, want); err == nil || err.Error() != "wrong data at offset 8192: found "+found {
			t.Errorf("%s: got %v", found, err)
		}
	}
}

func BenchmarkFill(b *testing.B)    { measure(b, Fill) }
func BenchmarkRestamp(b *testing.B) { measure(b, Restamp) }

func measure(b *testing.B, generate func([]byte, Place)) {
	const block, blocks = 1 << 20, 32
	buffers := filled(block*blocks, Place{})
	b.SetBytes(block)
	for i := 0; b.Loop(); i++ {
		generate(buffers[i%blocks*block:][:block], Place{Offset: int64(i) * block})
	}
}
