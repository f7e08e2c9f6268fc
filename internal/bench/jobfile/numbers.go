package jobfile

import (
	"errors"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var (
	sizeSyntax = regexp.MustCompile(`^(0x[0-9a-f]+|[0-9]+)\s*(?:([kmgtp])(ib|i|b)?|b)?$`)
	timeSyntax = regexp.MustCompile(`^([0-9]+)\s*(d|h|m|s|sec|ms|msec|us|usec)?$`)
)

// sizeParser reads sizes as fio does, which is not as the rest of the world
// does: with its default kb_base of 1024, "KB" is 1024 and "KiB" is 1000.
func sizeParser(kbBase int) func(string) (int64, error) {
	return func(s string) (int64, error) {
		parts := sizeSyntax.FindStringSubmatch(strings.ToLower(s))
		if parts == nil {
			return 0, errors.New("gpufeed takes one whole size such as 4k or 2G, not a fraction, range, percentage or sum")
		}
		digits, radix := parts[1], 10
		if hex, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, radix = hex, 16
		}
		n, err := strconv.ParseInt(digits, radix, 64)
		size, base := float64(n), float64(kbBase)
		if parts[3] == "ib" {
			base = 1000 + 1024 - base
		}
		if parts[2] != "" {
			size *= math.Pow(base, float64(strings.Index("kmgtp", parts[2])+1))
		}
		if err != nil || size > 1<<53 {
			return 0, errors.New("it is too large")
		}
		return int64(size), nil
	}
}

// duration reads a time, whose bare numbers count the unit.
func (j *job) duration(key string, unit time.Duration) time.Duration {
	return get(j, key, 0, func(s string) (time.Duration, error) {
		parts := timeSyntax.FindStringSubmatch(strings.ToLower(s))
		if parts == nil {
			return 0, errors.New("gpufeed takes one whole time such as 30 or 500ms, not a fraction or a range")
		}
		scale := map[string]time.Duration{
			"": unit, "d": 24 * time.Hour, "h": time.Hour, "m": time.Minute, "s": time.Second,
			"ms": time.Millisecond, "us": time.Microsecond,
		}[strings.TrimSuffix(parts[2], "ec")]
		n, err := strconv.ParseInt(parts[1], 10, 64)
		if err != nil || n > int64(365*24*time.Hour/scale) {
			return 0, errors.New("it is longer than a year")
		}
		return time.Duration(n) * scale, nil
	})
}

// pair reads fio's "READ,WRITE" form, in which one value stands for both.
func pair(parse func(string) (int64, error)) func(string) ([2]int64, error) {
	return func(s string) (values [2]int64, err error) {
		parts := strings.Split(s, ",")
		for i := range values {
			if part := strings.TrimSpace(parts[min(i, len(parts)-1)]); part != "" && err == nil {
				values[i], err = parse(part)
			}
		}
		return values, err
	}
}
