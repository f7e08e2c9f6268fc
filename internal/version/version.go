// Package version says which build of gpufeed this is.
package version

import "runtime/debug"

// Number is the release. pyproject.toml carries the same one.
const Number = "0.1.0"

// commit is set by the Makefile, for builds where Go does not record it.
var commit string

// Commit is the revision that this binary was built from, or "" if the build did not record it.
func Commit() string {
	if info, ok := debug.ReadBuildInfo(); ok && commit == "" {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return s.Value[:min(len(s.Value), 12)]
			}
		}
	}
	return commit
}

// String is the release with its commit.
func String() string {
	if c := Commit(); c != "" {
		return Number + " (" + c + ")"
	}
	return Number
}
