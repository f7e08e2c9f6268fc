package load

import (
	"math/bits"

	"github.com/gpufeed/gpufeed/internal/bench/payload"
	"github.com/gpufeed/gpufeed/internal/bench/scenario"
)

// order yields a worker's share of a number of items, round after round, in
// constant memory however many there are.
type order struct {
	access       scenario.Access
	count, at    uint64
	base, stride uint64
	key          uint64
}

// newOrder gives worker index of workers its part of total items.
func newOrder(access scenario.Access, total uint64, index, workers int, key uint64) order {
	i, n := uint64(index), uint64(workers)
	o := order{access: access, key: key}
	if access == scenario.Sequential { // a contiguous run
		o.base, o.stride, o.count = total/n*i+min(i, total%n), 1, (total+n-1-i)/n
	} else { // spread over all the files
		o.base, o.stride, o.count = i, n, (total+n-1-i)/n
	}
	return o
}

func (o *order) next() uint64 {
	if o.at == o.count {
		o.at, o.key = 0, payload.Mix(o.key+1)
	}
	i := o.at
	o.at++
	switch o.access {
	case scenario.Random:
		i = o.shuffle(i)
	case scenario.Uniform:
		i, _ = bits.Mul64(payload.Mix(o.key+i), o.count)
	}
	return o.base + i*o.stride
}

// shuffle is a permutation of the numbers below count. It permutes those below
// the next power of two, and goes on from any result that is too large.
func (o *order) shuffle(x uint64) uint64 {
	width := bits.Len64(o.count - 1)
	mask, shift := uint64(1)<<width-1, width/2+1
	for {
		x = (x*0x9e3779b97f4a7c15 + o.key) & mask
		x = ((x^x>>shift)*0xbf58476d1ce4e5b9 + o.key>>32) & mask
		x = (x ^ x>>shift) * 0x94d049bb133111eb & mask
		if x ^= x >> shift; x < o.count {
			return x
		}
	}
}
