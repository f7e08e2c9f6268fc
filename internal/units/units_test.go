package units

import (
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParseBytes(t *testing.T) {
	for in, want := range map[string]int64{"4096": 4096, "64k": 65536, " 1.5 GB": 15e8, "2MiB": 2 << 20, "1Gi": 1 << 30, "7b": 7} {
		if got, err := ParseBytes(in); err != nil || got != want {
			t.Errorf("ParseBytes(%q) = %d, %v; want %d", in, got, err, want)
		}
	}
	for _, in := range []string{"", "-1", "1,5GB", "GB", "1xb", "9999999PB", "1e3"} {
		if got, err := ParseBytes(in); err == nil {
			t.Errorf("ParseBytes(%q) = %d; want an error", in, got)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for in, want := range map[string]time.Duration{"30": 30 * time.Second, "2H": 2 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour, "500 ms": time.Second / 2} {
		if got, err := ParseDuration(in); err != nil || got != want {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", in, got, err, want)
		}
	}
	for _, in := range []string{"", "-1s", "d", "soon", "1d2"} {
		if got, err := ParseDuration(in); err == nil {
			t.Errorf("ParseDuration(%q) = %v; want an error", in, got)
		}
	}
}

func TestParseRatioRefusesToGuess(t *testing.T) {
	for in, want := range map[string]float64{"5%": 0.05, "0.05": 0.05, "100 %": 1} {
		if got, err := ParseRatio(in); err != nil || got != want {
			t.Errorf("ParseRatio(%q) = %v, %v; want %v", in, got, err, want)
		}
	}
	if got, err := ParseRatio("5"); err == nil {
		t.Errorf("ParseRatio(5) = %v; want an error", got)
	}
}

func TestPrinting(t *testing.T) {
	for _, c := range [][2]string{
		{Bytes(9200), "9.2 KB"}, {Bytes(999_900), "1 MB"}, {BinaryBytes(65536), "64 KiB"}, {Rate(1.25e9), "1.25 GB/s"},
		{Seconds(0.038), "38 ms"}, {Seconds(0.9999), "1 s"}, {Seconds(150), "2.5 min"}, {Seconds(21 * 86400), "21 days"},
		{Percent(0.414), "41%"}, {Percent(0.008), "0.8%"}, {Percent(0), "0%"},
		{Count(-123456), "-123,456"}, {Plural(1, "rank"), "1 rank"}, {Plural(2000, "batch"), "2,000 batches"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestPrintedSizesReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.Int64Range(0, 1e17).Draw(t, "n")
		got, err := ParseBytes(Bytes(n))
		if err != nil || math.Abs(float64(got-n)) > 0.006*float64(n) {
			t.Fatalf("%d printed as %q reads as %d, %v", n, Bytes(n), got, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add("1.5GiB/s")
	f.Add("36500d2562047h")
	f.Fuzz(func(t *testing.T, s string) {
		n, _ := ParseBytes(s)
		d, _ := ParseDuration(s)
		r, _ := ParseRatio(s)
		if n < 0 || d < 0 || r < 0 || r > 1 {
			t.Fatalf("%q gave %d, %v, %v", strings.ToValidUTF8(s, "?"), n, d, r)
		}
	})
}
