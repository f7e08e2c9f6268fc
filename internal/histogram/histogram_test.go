package histogram

import (
	"encoding/json"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestMergedAndStoredQuantilesMatchThePooledSamples(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Range(0, math.MaxInt64), 1, 200).Draw(t, "samples")
		var parts [3]Histogram
		for i, s := range samples {
			parts[i%3].Record(time.Duration(s))
		}
		var all Histogram
		for _, part := range parts {
			data, _ := json.Marshal(part)
			var read Histogram
			if err := json.Unmarshal(data, &read); err != nil {
				t.Fatal(err)
			}
			all.Merge(&read)
		}
		slices.Sort(samples)
		for _, q := range []float64{0.01, 0.5, 0.99, 1} {
			want := float64(samples[int(math.Ceil(q*float64(len(samples))))-1])
			if got := float64(all.Quantile(q)); math.Abs(got-want) > 0.008*want {
				t.Fatalf("quantile %v is %v, want %v", q, got, want)
			}
		}
	})
}

func TestRecordDoesNotAllocateWithinItsReserve(t *testing.T) {
	var h Histogram
	h.Reserve(time.Hour)
	d := time.Nanosecond
	if n := testing.AllocsPerRun(40, func() { h.Record(d); d *= 2 }); n != 0 {
		t.Errorf("%v allocations a record", n)
	}
}

func FuzzUnmarshal(f *testing.F) {
	f.Add([]byte(`{"sum":1,"max_ns":900,"buckets":[300,2,18446744073709551615,1]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var h Histogram
		if json.Unmarshal(data, &h) == nil && h.Quantile(0.5) > h.Max() {
			t.Fatal("the median is above the maximum")
		}
	})
}
