package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Number is any integer or floating-point quantity.
type Number interface {
	~int | ~int32 | ~int64 | ~uint | ~uint32 | ~uint64 | ~float64
}

// Bytes prints a size in decimal units: "9.2 KB".
func Bytes[N Number](n N) string {
	return scaled(float64(n), 1000, "B", "KB", "MB", "GB", "TB", "PB")
}

// BinaryBytes prints a size in binary units, for block and memory sizes: "64 KiB".
func BinaryBytes[N Number](n N) string {
	return scaled(float64(n), 1024, "B", "KiB", "MiB", "GiB", "TiB", "PiB")
}

// Rate prints bytes a second: "1.25 GB/s".
func Rate(bytesPerSecond float64) string { return Bytes(bytesPerSecond) + "/s" }

// Seconds prints a duration in the unit that suits it: "38 ms", "2.5 min".
func Seconds(s float64) string {
	switch a := math.Abs(s); {
	case a == 0:
		return "0 s"
	case a < 0.9995:
		return scaled(s*1e9, 1000, "ns", "µs", "ms")
	case a < 120:
		return Digits(s) + " s"
	case a < 2*3600:
		return Digits(s/60) + " min"
	case a < 48*3600:
		return Digits(s/3600) + " h"
	}
	return Digits(s/86400) + " days"
}

// Percent prints a ratio, with a decimal only below 10%: "41%", "0.8%".
func Percent(ratio float64) string {
	if p := ratio * 100; math.Abs(p) < 9.95 {
		return trim(strconv.FormatFloat(p, 'f', 1, 64)) + "%"
	}
	return fmt.Sprintf("%.0f%%", ratio*100)
}

// Count prints a whole number with thousands separators: "70,000".
func Count[N Number](n N) string {
	s := strconv.FormatFloat(math.Round(float64(n)), 'f', 0, 64)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

// Plural counts a noun: "1 rank", "8 ranks", "2 batches".
func Plural[N Number](n N, noun string) string {
	switch {
	case n == 1:
	case strings.HasSuffix(noun, "ch"), strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "x"):
		noun += "es"
	default:
		noun += "s"
	}
	return Count(n) + " " + noun
}

// Digits prints a number to about three significant digits.
func Digits(v float64) string {
	switch a := math.Abs(v); {
	case a >= 99.95:
		return Count(v)
	case a >= 9.995:
		return trim(strconv.FormatFloat(v, 'f', 1, 64))
	}
	return trim(strconv.FormatFloat(v, 'f', 2, 64))
}

func scaled(v, base float64, names ...string) string {
	i := 0
	for ; math.Abs(v) >= base-0.5 && i < len(names)-1; i++ {
		v /= base
	}
	return Digits(v) + " " + names[i]
}

func trim(decimal string) string {
	s := strings.TrimSuffix(strings.TrimRight(decimal, "0"), ".")
	if s == "-0" {
		return "0"
	}
	return s
}
