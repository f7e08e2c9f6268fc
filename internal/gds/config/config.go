// Package config reads cufile.json and its environment overrides as libcufile does, says what
// libcufile would ignore or refuse, and derives the file that prove runs a job under.
package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

// Where libcufile looks. It reads the system's file and then, over it, the one the variable names.
const (
	SystemPath   = "/etc/cufile.json"
	PathVariable = "CUFILE_ENV_PATH_JSON"
)

// MaxSize bounds a configuration file. NVIDIA's template is a hundredth of it.
const MaxSize = 1 << 20

// File is one configuration file, byte for byte.
type File struct {
	Path string `json:"path"`
	Text string `json:"text,omitempty"`
	// Unreadable says why there is no text.
	Unreadable string `json:"unreadable,omitempty"`
}

// Config is everything outside a program that configures libcufile. Later files override earlier
// ones, and the environment overrides both. A program can still change settings in code.
type Config struct {
	Files []File            `json:"files,omitempty"`
	Env   map[string]string `json:"environment,omitempty"`
}

// Settings are the values in force, by dotted key.
type Settings map[string]any

// Settings resolves the files and the environment. A file that does not parse adds nothing.
func (c Config) Settings() Settings {
	settings := Settings{}
	for _, file := range c.Files {
		entries, _ := file.entries()
		for _, e := range entries {
			if !e.dotted {
				settings[e.key] = e.value
			}
		}
	}
	for _, v := range variables {
		if on, valid := parseSwitch(c.Env[v.name]); valid && v.sets != "" {
			settings[v.sets] = on
		}
	}
	return settings
}

// Recognised reports whether the files set any real key, and so are cufile.json files.
func (c Config) Recognised() bool {
	for name := range c.Settings() {
		if _, known := find(name); known {
			return true
		}
	}
	return false
}

// parseSwitch reads a variable as libcufile does: "1" and "yes" mean nothing to it.
func parseSwitch(value string) (on, valid bool) {
	on = strings.EqualFold(value, "true")
	return on, on || strings.EqualFold(value, "false")
}

// Bool returns a switch, or fallback if it is not set.
func (s Settings) Bool(key string, fallback bool) bool {
	if on, ok := s[key].(bool); ok {
		return on
	}
	return fallback
}

// Number returns a count, or 0.
func (s Settings) Number(key string) float64 {
	n, _ := s[key].(float64)
	return n
}

// List returns the strings of a list.
func (s Settings) List(key string) []string {
	items, _ := s[key].([]any)
	var list []string
	for _, item := range items {
		if word, ok := item.(string); ok {
			list = append(list, word)
		}
	}
	return list
}

// entry is one setting as written.
type entry struct {
	key    string
	value  any
	line   int
	dotted bool // written as "a.b", which libcufile does not split
}

func (f File) entries() ([]entry, error) {
	root, err := f.parse()
	if err != nil {
		return nil, err
	}
	var entries []entry
	var walk func(prefix string, object *hujson.Object, dotted bool)
	walk = func(prefix string, object *hujson.Object, dotted bool) {
		for _, m := range object.Members {
			name := m.Name.Value.(hujson.Literal).String()
			e := entry{key: prefix + name, line: f.lineAt(m.Name.StartOffset), dotted: dotted || strings.Contains(name, ".")}
			if inner, ok := m.Value.Value.(*hujson.Object); ok && !isTable(e.key) {
				walk(e.key+".", inner, e.dotted)
				continue
			}
			value := m.Value.Clone()
			value.Standardize()
			_ = json.Unmarshal(value.Pack(), &e.value) // a number too large to hold stays nil, and so has the wrong type
			entries = append(entries, e)
		}
	}
	walk("", root.Value.(*hujson.Object), false)
	return entries, nil
}

// parse accepts what libcufile accepts: JSON with comments, but no trailing comma and no byte-order mark.
func (f File) parse() (hujson.Value, error) {
	isMark := func(mark string) bool { return strings.HasPrefix(f.Text, mark) }
	if slices.ContainsFunc([]string{"\ufeff", "\xff\xfe", "\xfe\xff", "\ufffd\ufffd"}, isMark) {
		return hujson.Value{}, errors.New("line 1: the file starts with a byte-order mark; save it as plain UTF-8")
	}
	if strings.Count(f.Text, "{")+strings.Count(f.Text, "[") > 5000 {
		return hujson.Value{}, errors.New("it holds more than 5,000 objects and lists")
	}
	root, err := hujson.Parse([]byte(f.Text + "\n")) // a comment on the last line needs its newline
	if err != nil {
		return root, errors.New(strings.TrimPrefix(err.Error(), "hujson: "))
	}
	if root.Value.Kind() != '{' {
		return root, errors.New("line 1: the file must hold one JSON object")
	}
	for v := range root.All() {
		var last *hujson.Value
		switch c := v.Value.(type) {
		case *hujson.Object:
			if len(c.Members) > 0 {
				last = &c.Members[len(c.Members)-1].Value
			}
		case *hujson.Array:
			if len(c.Elements) > 0 {
				last = &c.Elements[len(c.Elements)-1]
			}
		}
		if last != nil && last.AfterExtra != nil {
			return root, fmt.Errorf("line %d: remove the comma after the last item", f.lineAt(last.EndOffset))
		}
	}
	return root, nil
}

func (f File) lineAt(offset int) int {
	return 1 + strings.Count(f.Text[:min(offset, len(f.Text))], "\n")
}

// Derive returns the user's own file with some dotted keys set. Comments are dropped.
func (c Config) Derive(set map[string]any) ([]byte, error) {
	tree := map[string]any{}
	for _, file := range c.Files {
		if file.Unreadable != "" {
			continue
		}
		root, err := file.parse()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
		root.Standardize()
		decoder := json.NewDecoder(bytes.NewReader(root.Pack()))
		decoder.UseNumber() // sizes in KiB reach past what a float holds exactly
		tree = map[string]any{}
		if err := decoder.Decode(&tree); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Path, err)
		}
	}
	for key, value := range set {
		section, name, _ := strings.Cut(key, ".")
		if _, ok := tree[section].(map[string]any); !ok {
			tree[section] = map[string]any{}
		}
		tree[section].(map[string]any)[name] = value
	}
	return json.MarshalIndent(tree, "", "  ")
}
