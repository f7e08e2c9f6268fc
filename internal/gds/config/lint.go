package config

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/text"
)

var logLevels = []string{"NOTICE", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"}

// Lint finds what a release of libcufile would refuse (blockers) or silently ignore (warnings).
// The release may be unknown.
func (c Config) Lint(library gds.Version) []gds.Finding {
	var found []gds.Finding
	for _, file := range c.Files {
		found = append(found, file.lint(library)...)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		found = append(found, lintVariable(name, c.Env[name], library)...)
	}
	return found
}

func (f File) lint(library gds.Version) []gds.Finding {
	if f.Unreadable != "" {
		return ignored("config-unreadable", fmt.Sprintf("libcufile goes on without %s: %s", f.Path, f.Unreadable), "",
			"Correct the path in "+PathVariable+", or the file's permissions.")
	}
	entries, err := f.entries()
	if err != nil {
		return refused(f.Path+" does not parse, so libcufile will not start", err.Error(),
			"Mend that line. Comments with // or /* */ are fine.")
	}
	var found []gds.Finding
	lines := map[string]int{}
	for _, e := range entries {
		where := fmt.Sprintf("%s, line %d", f.Path, e.line)
		if first, again := lines[e.key]; again {
			found = append(found, ignored("config-repeated", fmt.Sprintf("%s is set twice; the value on line %d is lost", e.key, first), where, "Remove one.")...)
		}
		lines[e.key] = e.line
		found = append(found, e.lint(where, library)...)
	}
	return found
}

func (e entry) lint(where string, library gds.Version) []gds.Finding {
	k, known := find(e.key)
	switch {
	case !known && library.Known() && library.Compare(newestKnown+".999") > 0 && suggest(e.key) == "":
		return []gds.Finding{{
			Code: "config-key-unchecked", Severity: gds.Note, Evidence: where,
			Summary: fmt.Sprintf("%s is not a key of libcufile %s or older; yours is newer and may read it", e.key, newestKnown),
		}}
	case !known:
		remedy := "Remove it."
		if meant := suggest(e.key); meant != "" {
			remedy = "The real key is " + meant + "."
		}
		return ignored("config-key-ignored", "libcufile silently ignores "+e.key, where, remedy)
	case e.dotted:
		return ignored("config-key-ignored", "libcufile silently ignores "+e.key+" written as one dotted name", where, "Nest it: one object for each part.")
	case ignoredBy(library, k.since, k.until) != "":
		if e.value == false { // templates of other releases are full of these, and they change nothing
			return nil
		}
		return ignored("config-key-ignored", fmt.Sprintf("libcufile %s ignores %s", library, e.key), where, ignoredBy(library, k.since, k.until))
	case k.takes != unsure && k.takes != typeOf(e.value):
		return refused(fmt.Sprintf("%s must be %s, so libcufile will not start", e.key, k.takes), where, "Write switches and numbers with no quotes.")
	}
	if size, _ := e.value.(float64); e.key == "properties.max_direct_io_size_kb" && math.Mod(size, 64) != 0 {
		return refused(e.key+" must be a multiple of 64, so libcufile will not start", where, "Use 16384.")
	}
	if level, _ := e.value.(string); e.key == "logging.level" {
		return lintLevel(e.key, level, where)
	}
	return nil
}

func lintLevel(name, level, where string) []gds.Finding {
	switch {
	case !slices.Contains(logLevels, level):
		return ignored("config-value-ignored", fmt.Sprintf("%q is not a log level, so %s has no effect", level, name), where,
			"Use "+text.List("or", logLevels...)+", in capitals.")
	case level == "DEBUG" || level == "TRACE":
		return ignored("config-verbose", name+" is "+level+", which writes many lines for each transfer and slows small I/O", where, "Set it to ERROR.")
	}
	return nil
}

func lintVariable(name, value string, library gds.Version) []gds.Finding {
	i := slices.IndexFunc(variables, func(v variable) bool { return v.name == name })
	if i < 0 {
		names := make([]string, len(variables))
		for j, v := range variables {
			names[j] = strings.TrimPrefix(v.name, prefix)
		}
		// Build scripts use the prefix too (CUFILE_HOME), so only a near miss is worth a word.
		if meant := text.Closest(strings.TrimPrefix(strings.TrimPrefix(name, prefix), "ENV_"), names); meant != "" {
			return ignored("config-variable-ignored", "libcufile silently ignores "+name, "", "The real variable is "+prefix+meant+".")
		}
		return nil
	}
	v := variables[i]
	on, valid := parseSwitch(value)
	switch reason := ignoredBy(library, v.since, v.until); {
	case reason != "":
		return ignored("config-variable-ignored", fmt.Sprintf("libcufile %s ignores %s", library, name), "",
			reason+" Set "+cmp.Or(v.sets, "it")+" in cufile.json instead.")
	case v.sets != "" && !valid:
		return ignored("config-value-ignored", fmt.Sprintf("libcufile silently ignores %s=%s", name, value), "", "Use true or false.")
	case name == "CUFILE_FORCE_COMPAT_MODE" && !on:
		return []gds.Finding{{
			Code: "config-fallback-allowed", Severity: gds.Note, Summary: name + "=false does not forbid falling back",
			Remedy: "To forbid it, set properties.allow_compat_mode to false in cufile.json.",
		}}
	case name == "CUFILE_LOGGING_LEVEL":
		return lintLevel(name, value, "")
	}
	return nil
}

// ignoredBy says why a release does not read a setting, or "" if it does or is unknown.
func ignoredBy(library, since, until gds.Version) string {
	switch {
	case since != "" && library.Before(since):
		return "It needs libcufile " + string(since) + " or newer."
	case until != "" && library.AtLeast(until):
		return "It was dropped in libcufile " + string(until) + "."
	}
	return ""
}

// suggest returns the real key for a known mistake, a key in the wrong section, or a typo.
func suggest(name string) string {
	leaf := func(name string) string { return strings.ToLower(name[strings.LastIndexByte(name, '.')+1:]) }
	if meant, ok := mistaken[leaf(name)]; ok {
		return meant
	}
	var all, sameLeaf []string
	for _, k := range keys {
		all = append(all, k.name)
		if leaf(k.name) == leaf(name) {
			sameLeaf = append(sameLeaf, k.name)
		}
	}
	if len(sameLeaf) > 0 {
		return cmp.Or(text.Closest(name, sameLeaf), sameLeaf[0])
	}
	return text.Closest(name, all)
}

func typeOf(value any) string {
	switch value.(type) {
	case bool:
		return aSwitch
	case float64:
		return aNumber
	case string:
		return aString
	case []any:
		return aList
	case map[string]any:
		return aTable
	}
	return "null"
}

func ignored(code, summary, where, remedy string) []gds.Finding {
	return []gds.Finding{{Code: code, Severity: gds.Warning, Summary: summary, Evidence: where, Remedy: remedy, Source: gds.SourceLibrary}}
}

func refused(summary, where, remedy string) []gds.Finding {
	found := ignored(gds.BrokenConfig.Code, summary, where, remedy)
	found[0].Severity = gds.Blocker
	return found
}
