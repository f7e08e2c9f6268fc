package source

import (
	"encoding/binary"
	"io"
)

// Sizes is a distribution of sizes in bytes.
type Sizes struct {
	Count int64 `json:"count"`
	Total int64 `json:"total_bytes"`
	Min   int64 `json:"min_bytes"`
	Max   int64 `json:"max_bytes"`
	// Buckets run from the empty files, through powers of ten from 1 KB, to the largest size seen.
	Buckets []Bucket `json:"buckets"`
}

// Bucket counts the sizes below a bound that no earlier bucket took.
type Bucket struct {
	Below int64 `json:"below_bytes"`
	Count int64 `json:"count"`
}

// Add counts one size.
func (s *Sizes) Add(size int64) {
	if s.Count == 0 {
		s.Min, s.Buckets = size, []Bucket{{Below: 1}}
	}
	s.Count, s.Total, s.Min, s.Max = s.Count+1, s.Total+size, min(s.Min, size), max(s.Max, size)
	i := 0
	for ; size >= s.Buckets[i].Below; i++ {
		if i == len(s.Buckets)-1 {
			s.Buckets = append(s.Buckets, Bucket{Below: max(1000, 10*s.Buckets[i].Below)})
		}
	}
	s.Buckets[i].Count++
}

// Merge counts the sizes that other has counted.
func (s *Sizes) Merge(other Sizes) {
	if other.Count == 0 {
		return
	}
	if s.Count == 0 {
		s.Min = other.Min
	}
	s.Count, s.Total, s.Min, s.Max = s.Count+other.Count, s.Total+other.Total, min(s.Min, other.Min), max(s.Max, other.Max)
	for i, bucket := range other.Buckets {
		if i == len(s.Buckets) {
			s.Buckets = append(s.Buckets, Bucket{Below: bucket.Below})
		}
		s.Buckets[i].Count += bucket.Count
	}
}

// Identify writes all that the scan knows of a file to a hash. Work may be resumed while this stays the same.
func (f *File) Identify(hash io.Writer) {
	id := make([]byte, 0, len(f.Folder.Path)+len(f.Name)+18)
	id = append(append(append(id, f.Folder.Path...), f.Name...), 0)
	id = binary.LittleEndian.AppendUint64(id, uint64(f.Size))
	id = binary.LittleEndian.AppendUint64(id, uint64(f.ModTime))
	id, _ = binary.Append(id, binary.LittleEndian, f.Executable)
	_, _ = hash.Write(id)
}
