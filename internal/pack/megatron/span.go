package megatron

import (
	"math"
	"slices"

	"github.com/gpufeed/gpufeed/internal/pack/rows"
)

// Mark is a place between two documents.
type Mark struct {
	rows.Position
	// Offset is about how many of the input's bytes lie before it. It serves to divide work and show progress.
	Offset int64 `json:"offset"`
}

func (m Mark) before(other rows.Position) bool { return m.Compare(other) < 0 }

func later(a, b Mark) Mark {
	if a.before(b.Position) {
		return b
	}
	return a
}

func (j *Job) fileStart(file int) Mark { return Mark{rows.Position{File: file}, j.starts[file]} }

func (j *Job) end() Mark { return j.fileStart(len(j.Tree.Files)) }

// fileAt is the start of the first file that reaches past an offset.
func (j *Job) fileAt(offset int64) Mark {
	file, _ := slices.BinarySearch(j.starts[1:], offset+1)
	return j.fileStart(file)
}

// Span is the documents between two marks whose offsets are above From and at most To.
// A compressed file can only be read from its start, so a cut in one is known by its offset alone.
type Span struct {
	After, Until Mark
	From, To     int64
}

func all(after, until Mark) Span { return Span{after, until, -1, math.MaxInt64} }

// Bytes is about how much of the input a span covers.
func (s Span) Bytes() int64 { return min(s.To, s.Until.Offset) - max(s.From, s.After.Offset) }

// Deal divides what no earlier run has done into an equal share for each rank.
func (j *Job) Deal(ranks int) [][]Span {
	var gaps []Span
	var total int64
	at := j.whole.End
	for _, piece := range append(slices.Clip(j.earlier), Piece{Start: j.end()}) {
		if gap := all(at, piece.Start); at.before(piece.Start.Position) {
			gaps, total = append(gaps, gap), total+gap.Bytes()
		}
		at = later(at, piece.End)
	}

	shares := make([][]Span, ranks)
	var rank int
	var dealt int64
	for _, rest := range gaps {
		for ; rank < ranks-1; rank++ {
			room := total*int64(rank+1)/int64(ranks) - dealt
			if room >= rest.Bytes() {
				break
			}
			if room > 0 {
				first := rest
				first.To = max(rest.From, rest.After.Offset) + room
				shares[rank], dealt, rest.From = append(shares[rank], first), dealt+room, first.To
			}
		}
		shares[rank], dealt = append(shares[rank], rest), dealt+rest.Bytes()
	}
	return shares
}
