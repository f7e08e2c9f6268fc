// Package payload makes the data that a benchmark writes, and recognises it when
// it comes back.
//
// Every 4 KiB sector is a header that says where it belongs, followed by a
// random body that the header's key determines. So no two sectors are equal,
// nothing compresses, and a sector can be checked with no record of what was written.
package payload

import (
	"bytes"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"sync"
)

// Sector is the unit that is stamped and checked.
const Sector = 4096

// AnyGeneration makes Check accept a sector from any write to its place.
const AnyGeneration = ^uint32(0)

const (
	headerSize = 32
	// A body is the XOR of a window from each half of a random pool. That runs
	// at memory speed, which a random number generator does not, and the pool
	// stays in the CPU's cache.
	windowBits = 18
	half       = 1<<windowBits + Sector
)

var pool = sync.OnceValue(func() *[2 * half]byte {
	var p [2 * half]byte
	_, _ = rand.NewChaCha8([32]byte{}).Read(p[:])
	return &p
})

// Prepare does now what would otherwise delay the first Fill or Check.
func Prepare() { pool() }

// Place says where data belongs.
type Place struct {
	File       uint64 // differs between files and between runs
	Offset     int64
	Generation uint32 // tells apart writes to the same offset
}

// Fill writes the data for a place into b.
func Fill(b []byte, at Place) {
	for ; len(b) >= headerSize; at.Offset += Sector {
		sector := b[:min(Sector, len(b))]
		key := at.hash()
		stamp(sector, key, at)
		body(sector[headerSize:], key)
		b = b[len(sector):]
	}
	body(b, at.hash())
}

// Restamp gives data from Fill a new place and keeps its bodies, at about a
// hundredth of Fill's cost. The sectors stay unique, but a compressor that sees
// both copies in one window would shrink the second.
func Restamp(b []byte, at Place) {
	for i := 0; i+headerSize <= len(b); i += Sector {
		stamp(b[i:], binary.LittleEndian.Uint64(b[i:]), at)
		at.Offset += Sector
	}
}

func (p Place) hash() uint64 {
	return Mix(Mix(p.File+uint64(p.Generation)<<32) + uint64(p.Offset))
}

// stamp writes a header. Its fields are masked with the key so that they too
// look random.
func stamp(sector []byte, key uint64, at Place) {
	header := sector[:headerSize]
	binary.LittleEndian.PutUint64(header, key)
	binary.LittleEndian.PutUint64(header[8:], at.File^bits.RotateLeft64(key, 13))
	binary.LittleEndian.PutUint64(header[16:], uint64(at.Offset)^bits.RotateLeft64(key, 29))
	binary.LittleEndian.PutUint64(header[24:], (uint64(at.Generation)|Mix(at.hash()^key)<<32)^bits.RotateLeft64(key, 43))
}

func body(b []byte, key uint64) {
	const mask = 1<<windowBits - 1
	p := pool()
	subtle.XORBytes(b, p[key&mask:][:len(b)], p[half+key>>32&mask:][:len(b)])
}

// Mix scrambles a number, one to one.
func Mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Mismatch is a sector that does not hold what was written there.
type Mismatch struct {
	Offset int64
	Found  string
}

func (m *Mismatch) Error() string {
	return fmt.Sprintf("wrong data at offset %d: found %s", m.Offset, m.Found)
}

// Check returns a *Mismatch for the first sector of b that does not belong at
// the place. The offset must be a multiple of Sector.
func Check(b []byte, at Place) error {
	for ; len(b) >= headerSize; at.Offset += Sector {
		sector := b[:min(Sector, len(b))]
		if found := examine(sector, at); found != "" {
			return &Mismatch{Offset: at.Offset, Found: found}
		}
		b = b[len(sector):]
	}
	return nil
}

// examine describes what is wrong with a sector, or returns "".
func examine(sector []byte, want Place) string {
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(sector[8*i:]) }
	key := word(0)
	got := Place{
		File:       word(1) ^ bits.RotateLeft64(key, 13),
		Offset:     int64(word(2) ^ bits.RotateLeft64(key, 29)),
		Generation: uint32(word(3) ^ bits.RotateLeft64(key, 43)),
	}
	var expected [Sector]byte
	if bytes.Equal(sector, expected[:len(sector)]) {
		return "zeros"
	}
	stamp(expected[:], key, got)
	body(expected[headerSize:len(sector)], key)
	switch {
	case !bytes.Equal(sector, expected[:len(sector)]):
		return "damaged bytes"
	case got.File != want.File:
		return "a block of another file"
	case got.Offset != want.Offset:
		return fmt.Sprintf("the block from offset %d", got.Offset)
	case want.Generation != AnyGeneration && got.Generation != want.Generation:
		return "an earlier write"
	}
	return ""
}
