package scenario

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// A decoder stores a node's value somewhere.
type decoder func(*yaml.Node) error

type fields map[string]decoder

// lineError is a mistake whose place is known.
type lineError struct {
	line    int
	message string
}

func (e *lineError) Error() string { return fmt.Sprintf("line %d: %s", e.line, e.message) }

func at(n *yaml.Node, format string, args ...any) error {
	return &lineError{n.Line, fmt.Sprintf(format, args...)}
}

func followAlias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func (f fields) decode(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return at(n, "expected lines of `key: value`")
	}
	// The library applies merge keys and refuses duplicates.
	var values map[string]yaml.Node
	if err := n.Decode(&values); err != nil {
		return at(n, "%s", strings.Join(strings.Fields(strings.TrimPrefix(err.Error(), "yaml: unmarshal errors:")), " "))
	}
	seen := map[string]bool{}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		key, value := strings.ReplaceAll(strings.ToLower(written), "-", "_"), values[written]
		decode, known := f[key]
		if !known {
			return at(&value, "unknown key %q; %s", written, suggest(key, slices.Sorted(maps.Keys(f))))
		}
		if seen[key] {
			return at(&value, "%s is given twice", key)
		}
		seen[key] = true
		var placed *lineError
		if err := decode(followAlias(&value)); errors.As(err, &placed) {
			return err
		} else if err != nil {
			return at(&value, "%s: %v", key, err)
		}
	}
	return nil
}

func suggest(typed string, known []string) string {
	if closest := text.Closest(typed, known); closest != "" {
		return fmt.Sprintf("did you mean %q?", closest)
	}
	return "choose from " + text.List("and", known...)
}

func list[T any](into *[]T, item func(*T) decoder) decoder {
	const longest = 256
	return func(n *yaml.Node) error {
		if n.Kind != yaml.SequenceNode {
			return errors.New("expected a list, with `- ` before each item")
		}
		if len(n.Content) > longest {
			return fmt.Errorf("a list holds at most %d items", longest)
		}
		*into = make([]T, len(n.Content))
		for i, node := range n.Content {
			if err := item(&(*into)[i])(followAlias(node)); err != nil {
				return err
			}
		}
		return nil
	}
}

func scalar[T any](into *T, parse func(string) (T, error)) decoder {
	return func(n *yaml.Node) (err error) {
		if n.Kind != yaml.ScalarNode || n.Value == "" {
			return errors.New("expected a single value")
		}
		*into, err = parse(strings.TrimSpace(n.Value))
		return err
	}
}

// positive refuses 0, which would otherwise silently mean the default.
func positive[T ~int | ~int64 | ~float64](into *T, parse func(string) (T, error)) decoder {
	return scalar(into, func(s string) (T, error) {
		v, err := parse(s)
		if err == nil && v <= 0 {
			err = errors.New("must be above 0; leave it out for the default")
		}
		return v, err
	})
}

func optional[T any](into **T, item func(*T) decoder) decoder {
	return func(n *yaml.Node) error {
		*into = new(T)
		return item(*into)(n)
	}
}

// orShare also accepts a percentage, which goes to share.
func orShare(share *float64, absolute decoder) decoder {
	return func(n *yaml.Node) error {
		if strings.HasSuffix(n.Value, "%") {
			return positive(share, units.ParseRatio)(n)
		}
		return absolute(n)
	}
}

func word(into *string) decoder {
	return scalar(into, func(s string) (string, error) { return s, nil })
}

func size(into *int64) decoder               { return positive(into, units.ParseBytes) }
func duration(into *time.Duration) decoder   { return positive(into, units.ParseDuration) }
func count[T ~int | ~int64](into *T) decoder { return positive(into, whole[T]) }
func index(into *int) decoder                { return scalar(into, whole[int]) }

func whole[T ~int | ~int64](s string) (T, error) {
	n, err := strconv.ParseUint(strings.ReplaceAll(s, "_", ""), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", s, math.MaxInt32)
	}
	return T(n), nil
}

func perSecond(s string) (float64, error) {
	v, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.ToLower(s), "/s")), 64)
	if err != nil || math.IsNaN(v) || math.IsInf(v, 0) {
		return 0, fmt.Errorf("%q is not a number of operations a second; for bytes a second, use bandwidth", s)
	}
	return v, nil
}

func flag(into *bool) decoder {
	return scalar(into, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", s)
	})
}

func choice[T ~string](into *T, choices ...T) decoder {
	return scalar(into, func(s string) (T, error) {
		plain := strings.NewReplacer("-", "", "_", "")
		words := make([]string, len(choices))
		for i, c := range choices {
			if words[i] = string(c); strings.EqualFold(plain.Replace(s), plain.Replace(words[i])) {
				return c, nil
			}
		}
		return "", fmt.Errorf("unknown value %q; %s", s, suggest(strings.ToLower(s), words))
	})
}
