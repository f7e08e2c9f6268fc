// Package units parses and prints sizes, rates, durations and ratios, so that
// every command reads and writes them the same way.
package units

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseBytes reads a size such as "64KiB", "1.5 GB" or "4096". KB, MB and so on
// are decimal; KiB, MiB and the bare K, M, G, T and P are binary, as in fio.
func ParseBytes(s string) (int64, error) {
	number, unit, ok := split(s)
	scale, known := byteScale(unit)
	if !ok || !known {
		return 0, fmt.Errorf("%q is not a size: write it like 4096, 64KiB or 1.5GB", s)
	}
	if number*scale >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is too large: sizes end at 8 EiB", s)
	}
	return int64(math.Round(number * scale)), nil
}

// ParseRate reads bytes a second, such as "200MB/s". The "/s" is optional.
func ParseRate(s string) (float64, error) {
	n, err := ParseBytes(strings.TrimSuffix(strings.ToLower(strings.TrimSpace(s)), "/s"))
	if err != nil {
		return 0, fmt.Errorf("%q is not a rate: write it like 200MB/s or 2GiB/s", s)
	}
	return float64(n), nil
}

// ParseDuration reads Go's durations, days ("3d", "1d12h") and bare seconds.
func ParseDuration(s string) (time.Duration, error) {
	bad := fmt.Errorf("%q is not a duration: write it like 500ms, 30s, 2h or 3d", s)
	rest := strings.ToLower(strings.Join(strings.Fields(s), ""))
	if _, unit, ok := split(rest); ok && unit == "" {
		rest += "s"
	}
	var days float64
	if before, after, found := strings.Cut(rest, "d"); found {
		n, unit, ok := split(before)
		if !ok || unit != "" || n > 36500 {
			return 0, bad
		}
		days, rest = n, "0s"+after
	}
	d, err := time.ParseDuration(rest)
	d += time.Duration(days * 24 * float64(time.Hour))
	if err != nil || d < 0 {
		return 0, bad
	}
	return d, nil
}

// ParseRatio reads "5%" or "0.05". A bare number above 1 is refused rather than
// guessed to be a percentage.
func ParseRatio(s string) (float64, error) {
	number, unit, ok := split(s)
	if unit == "%" {
		number, unit = number/100, ""
	}
	if !ok || unit != "" || number > 1 {
		return 0, fmt.Errorf("%q is not a share from 0 to 100%%: write it like 5%% or 0.05", s)
	}
	return number, nil
}

// split separates a non-negative number from the lower-cased unit after it.
func split(s string) (number float64, unit string, ok bool) {
	s = strings.TrimSpace(s)
	end := strings.IndexFunc(s, func(r rune) bool { return (r < '0' || r > '9') && r != '.' })
	if end < 0 {
		end = len(s)
	}
	number, err := strconv.ParseFloat(s[:end], 64)
	return number, strings.ToLower(strings.TrimSpace(s[end:])), err == nil
}

func byteScale(unit string) (float64, bool) {
	if unit == "" || unit == "b" {
		return 1, true
	}
	power := float64(strings.IndexByte("kmgtp", unit[0]) + 1)
	switch unit[1:] {
	case "", "i", "ib":
		return math.Pow(1024, power), power > 0
	case "b":
		return math.Pow(1000, power), power > 0
	}
	return 0, false
}
