// Package form reads the short YAML files that users write. Keys and words may be
// in any letter case, and every mistake is reported with its line and a remedy.
package form

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/units"
)

// A Decoder stores a node's value somewhere.
type Decoder func(*yaml.Node) error

// Fields is a mapping: a Decoder for each key.
type Fields map[string]Decoder

// ErrEmpty means that a file holds nothing but comments.
var ErrEmpty = errors.New("the file is empty")

// Parse reads a file of one mapping.
func (f Fields) Parse(source []byte) error {
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(source))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return ErrEmpty
	} else if err != nil {
		return fmt.Errorf("not valid YAML: %s", cmp.Or(pasteDamage(source), strings.TrimPrefix(err.Error(), "yaml: ")))
	}
	if decoder.Decode(&extra) == nil && extra.Content[0].Tag != "!!null" {
		return fmt.Errorf("line %d: a second document; a file holds one", extra.Line)
	}
	return f.Decode(document.Content[0])
}

// pasteDamage names what editors and web pages put into text, for which the parser's own messages are obscure.
func pasteDamage(source []byte) string {
	for i, line := range strings.Split(string(source), "\n") {
		switch {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
			return fmt.Sprintf("line %d is indented with a tab; use spaces", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf("line %d has a non-breaking space; type it again", i+1)
		case strings.HasPrefix(line, "```"), strings.HasPrefix(line, "$ "):
			return fmt.Sprintf("line %d is a code fence or a prompt; remove it", i+1)
		}
	}
	return ""
}

// Then adds a check of what a Decoder has read.
func (d Decoder) Then(check func() error) Decoder {
	return func(n *yaml.Node) error {
		if err := d(n); err != nil {
			return err
		}
		if err := check(); err != nil {
			return at(n, "%v", err)
		}
		return nil
	}
}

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

// Decode refuses an unknown key, since ignoring it would do something other than was meant.
func (f Fields) Decode(n *yaml.Node) error {
	if n.Tag == "!!null" { // a section whose keys are all commented out
		return nil
	}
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

// List reads a sequence.
func List[T any](into *[]T, item func(*T) Decoder) Decoder {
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

// Scalar reads one value with a parser.
func Scalar[T any](into *T, parse func(string) (T, error)) Decoder {
	return func(n *yaml.Node) (err error) {
		if n.Kind != yaml.ScalarNode || n.Value == "" {
			return errors.New("expected a single value")
		}
		*into, err = parse(strings.TrimSpace(n.Value))
		return err
	}
}

// Positive refuses 0, which would otherwise silently mean the default.
func Positive[T ~int | ~int64 | ~float64](into *T, parse func(string) (T, error)) Decoder {
	return Scalar(into, func(s string) (T, error) {
		v, err := parse(s)
		if err == nil && v <= 0 {
			err = errors.New("must be above 0; leave it out for the default")
		}
		return v, err
	})
}

// Optional allocates its value only if the key is given.
func Optional[T any](into **T, item func(*T) Decoder) Decoder {
	return func(n *yaml.Node) error {
		*into = new(T)
		return item(*into)(n)
	}
}

// OrShare also accepts a percentage, which goes to share.
func OrShare(share *float64, absolute Decoder) Decoder {
	return func(n *yaml.Node) error {
		if strings.HasSuffix(n.Value, "%") {
			return Share(share)(n)
		}
		return absolute(n)
	}
}

// Word reads any text.
func Word(into *string) Decoder {
	return Scalar(into, func(s string) (string, error) { return s, nil })
}

// Size reads a number of bytes above 0.
func Size(into *int64) Decoder { return Positive(into, units.ParseBytes) }

// Rate reads bytes a second above 0.
func Rate(into *float64) Decoder { return Positive(into, units.ParseRate) }

// Share reads a percentage or a ratio above 0.
func Share(into *float64) Decoder { return Positive(into, units.ParseRatio) }

// Duration reads a time above 0.
func Duration(into *time.Duration) Decoder { return Positive(into, units.ParseDuration) }

// Count reads a whole number from 1.
func Count[T ~int | ~int64](into *T) Decoder { return Positive(into, whole[T]) }

// Index reads a whole number from 0.
func Index(into *int) Decoder { return Scalar(into, whole[int]) }

// URL reads a web address. The error leaves it out, since it may hold a password.
func URL(into *string) Decoder {
	return Scalar(into, func(s string) (string, error) {
		if u, err := url.Parse(s); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			return "", errors.New("expected an address such as http://HOST:9090")
		}
		return s, nil
	})
}

// Version refuses any version of a format but this one.
func Version(known int) Decoder {
	return Scalar(new(int), func(s string) (int, error) {
		if s != strconv.Itoa(known) {
			return 0, fmt.Errorf("this gpufeed reads version %d, not %s; a newer one may", known, s)
		}
		return known, nil
	})
}

func whole[T ~int | ~int64](s string) (T, error) {
	n, err := strconv.ParseUint(strings.ReplaceAll(s, "_", ""), 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%q is not a whole number from 0 to %d", s, math.MaxInt32)
	}
	return T(n), nil
}

// Flag reads true or false, in the usual spellings.
func Flag(into *bool) Decoder {
	return Scalar(into, func(s string) (bool, error) {
		switch strings.ToLower(s) {
		case "true", "yes", "on", "1":
			return true, nil
		case "false", "no", "off", "0":
			return false, nil
		}
		return false, fmt.Errorf("%q is neither true nor false", s)
	})
}

// Choice reads one of some words, whatever their dashes and underscores.
func Choice[T ~string](into *T, choices ...T) Decoder {
	return Scalar(into, func(s string) (T, error) {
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
