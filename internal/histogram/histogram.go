// Package histogram holds distributions of durations. Buckets are the same in
// every histogram, so merging loses nothing, and only used ones are stored.
package histogram

import (
	"iter"
	"math"
	"math/bits"
	"slices"
	"time"
)

// Each power of two has 64 buckets, so a quantile is within 0.8% of its sample.
const (
	precision  = 6
	lastBucket = (64-precision)<<precision - 1
)

// Histogram counts durations from 1 ns to centuries. The zero value is empty and
// ready. It is not safe for concurrent use: keep one for each worker and merge.
type Histogram struct {
	first  int // the bucket that counts[0] stands for
	counts []uint64
	count  uint64
	sum    float64 // seconds: an int64 of nanoseconds overflows across ranks
	max    time.Duration
}

// Record adds one duration. It allocates only to reach a bucket outside the span seen so far.
func (h *Histogram) Record(d time.Duration) {
	d = max(d, 0)
	b := bucket(d)
	if b < h.first || b >= h.first+len(h.counts) {
		h.cover(b, b)
	}
	h.counts[b-h.first]++
	h.count++
	h.sum += float64(d) * 1e-9
	h.max = max(h.max, d)
}

// Reserve makes Record allocation-free for durations up to limit.
func (h *Histogram) Reserve(limit time.Duration) { h.cover(0, bucket(limit)) }

// Merge adds all of other's durations.
func (h *Histogram) Merge(other *Histogram) {
	if other.count == 0 {
		return
	}
	h.cover(other.first, other.first+len(other.counts)-1)
	into := h.counts[other.first-h.first:]
	for i, n := range other.counts {
		into[i] += n
	}
	h.count += other.count
	h.sum += other.sum
	h.max = max(h.max, other.max)
}

// Reset empties the histogram and keeps its memory.
func (h *Histogram) Reset() {
	clear(h.counts)
	h.count, h.sum, h.max = 0, 0, 0
}

// Count is the number of durations recorded.
func (h *Histogram) Count() uint64 { return h.count }

// Sum is their total in seconds.
func (h *Histogram) Sum() float64 { return h.sum }

// Mean is their average in seconds, or 0 when there are none.
func (h *Histogram) Mean() float64 { return h.sum / float64(max(h.count, 1)) }

// Max is the exact longest duration.
func (h *Histogram) Max() time.Duration { return h.max }

// IsZero lets encoding/json omit an empty histogram.
func (h Histogram) IsZero() bool { return h.count == 0 }

// Quantile returns the duration that a share q of the samples do not exceed.
func (h *Histogram) Quantile(q float64) time.Duration {
	rank := max(uint64(math.Ceil(q*float64(h.count))), 1)
	if rank < h.count {
		var seen uint64
		for d, n := range h.Buckets() {
			if seen += n; seen >= rank {
				return d
			}
		}
	}
	return h.max
}

// Buckets yields the midpoint and count of each used bucket, shortest first.
func (h *Histogram) Buckets() iter.Seq2[time.Duration, uint64] {
	return func(yield func(time.Duration, uint64) bool) {
		for i, n := range h.counts {
			if n > 0 && !yield(min(midpoint(h.first+i), h.max), n) {
				return
			}
		}
	}
}

// Summary is a distribution as results show it, in seconds.
type Summary struct {
	P50  float64 `json:"p50"`
	P95  float64 `json:"p95"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

// Summary returns the usual percentiles.
func (h *Histogram) Summary() Summary {
	at := func(q float64) float64 { return h.Quantile(q).Seconds() }
	return Summary{P50: at(0.5), P95: at(0.95), P99: at(0.99), P999: at(0.999), Max: at(1)}
}

func (h *Histogram) cover(low, high int) {
	if len(h.counts) == 0 {
		h.first = low
	}
	if low < h.first {
		h.counts = slices.Insert(h.counts, 0, make([]uint64, h.first-low)...)
		h.first = low
	}
	if missing := high + 1 - h.first - len(h.counts); missing > 0 {
		h.counts = append(h.counts, make([]uint64, missing)...)
	}
}

func bucket(d time.Duration) int {
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	return shift<<precision + int(d>>shift)
}

func midpoint(bucket int) time.Duration {
	shift := max(bucket>>precision-1, 0)
	return time.Duration(bucket-shift<<precision)<<shift + 1<<shift/2
}
