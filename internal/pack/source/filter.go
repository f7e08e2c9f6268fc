package source

import (
	"fmt"
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Filter chooses files by glob. A pattern with no slash matches a name at any
// depth, one with a slash matches from the root, and a match on a folder covers
// all that is in it.
type Filter struct {
	Include, Exclude []string
	// KeepLitter packs the files that desktops leave behind.
	KeepLitter bool
}

// Check refuses a malformed pattern.
func (f Filter) Check() error {
	for _, patterns := range [][]string{f.Include, f.Exclude} {
		for _, pattern := range patterns {
			if pattern == "" || !doublestar.ValidatePattern(pattern) {
				return fmt.Errorf("%q is not a valid pattern; write it like '*.jpg' or 'train/**/*.png'", pattern)
			}
		}
	}
	return nil
}

func (f Filter) excludes(rel string) bool { return matches(f.Exclude, rel) }

func (f Filter) includes(rel string) bool { return len(f.Include) == 0 || matches(f.Include, rel) }

func matches(patterns []string, rel string) bool {
	for _, pattern := range patterns {
		pattern = strings.TrimSuffix(pattern, "/")
		anchored := strings.Contains(pattern, "/")
		pattern = strings.TrimPrefix(strings.TrimPrefix(pattern, "./"), "/")
		for at := rel; at != "."; at = path.Dir(at) {
			subject := at
			if !anchored {
				subject = path.Base(at)
			}
			if doublestar.MatchUnvalidated(pattern, subject) {
				return true
			}
		}
	}
	return false
}

// Reasons for ignoring a path.
const (
	reasonLitter  = "desktop litter"
	reasonLoop    = "symbolic link loop"
	reasonSpecial = "not a regular file"
	reasonPack    = "another pack"
)

func (f Filter) litter(name string) bool {
	return !f.KeepLitter && (name == ".DS_Store" || name == "__MACOSX" || strings.HasPrefix(name, "._") ||
		strings.EqualFold(name, "Thumbs.db") || strings.EqualFold(name, "desktop.ini"))
}
