package scenario

import (
	"embed"
	"strings"
)

//go:embed builtin/*.yaml
var builtin embed.FS

// Builtins lists the scenarios that gpufeed carries.
func Builtins() (names []string) {
	entries, _ := builtin.ReadDir("builtin")
	for _, entry := range entries {
		names = append(names, strings.TrimSuffix(entry.Name(), ".yaml"))
	}
	return names
}

// Source returns the text of a built-in scenario.
func Source(name string) ([]byte, bool) {
	source, err := builtin.ReadFile("builtin/" + name + ".yaml")
	return source, err == nil
}
