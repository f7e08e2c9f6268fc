// Package product_test checks what every command has in common, and the ways to install them.
package product_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
	"github.com/gpufeed/gpufeed/internal/version"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// helps returns the help of every command, by its words.
func helps(t *testing.T, words ...string) map[string]string {
	help := testkit.Gpufeed(t, append(slices.Clone(words), "--help")...).Want(t, 0).Stdout
	all := map[string]string{strings.Join(words, " "): help}
	_, listed, _ := strings.Cut(help, "Available Commands:\n")
	listed, _, _ = strings.Cut(listed, "\n\n")
	for line := range strings.Lines(listed) {
		if name := strings.Fields(line)[0]; name != "help" && name != "completion" {
			for words, help := range helps(t, append(slices.Clone(words), name)...) {
				all[words] = help
			}
		}
	}
	return all
}

func TestEveryCommandHasAnExampleAndRefusesAnUnknownFlag(t *testing.T) {
	for words, help := range helps(t) {
		if !strings.Contains(help, "Examples:") {
			t.Errorf("gpufeed %s has no example", words)
		}
		if !strings.Contains(help, "Available Commands:") && !strings.Contains(help, "--format") {
			t.Errorf("gpufeed %s has no --format", words)
		}
		testkit.Gpufeed(t, append(strings.Fields(words), "--no-such-flag")...).Want(t, 2)
	}
}

func TestTheDocsShowOnlyRealCommandsFlagsAndLinks(t *testing.T) {
	all := helps(t)
	pages, _ := filepath.Glob(testkit.Repo("docs", "*.md"))
	command := regexp.MustCompile("(?m)^(?:\\$ |sudo |srun )?gpufeed ([a-z][^#|>\n]*)")
	link := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	for _, page := range append(pages, testkit.Repo("README.md")) {
		text, err := os.ReadFile(page)
		testkit.Must(t, err)
		for _, m := range link.FindAllSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), string(m[1]))); err != nil {
				t.Errorf("%s links to %s", page, m[1])
			}
		}
		for i, block := range strings.Split(string(text), "```") {
			for _, m := range command.FindAllStringSubmatch(block, -(i % 2)) { // code blocks alone
				own, _, _ := strings.Cut(m[1], " -- ")
				words := strings.Fields(own)
				help := all[words[0]]
				if len(words) > 1 {
					help += all[words[0]+" "+words[1]]
				}
				for _, word := range words {
					if flag, _, _ := strings.Cut(word, "="); help == "" || strings.HasPrefix(flag, "--") && !strings.Contains(help, flag+" ") {
						t.Errorf("%s shows %q, but there is no %s", page, m[0], flag)
					}
				}
			}
		}
	}
}

func TestThePackageAndTheBinaryHaveOneVersion(t *testing.T) {
	project, err := os.ReadFile(testkit.Repo("pyproject.toml"))
	if err != nil || !strings.Contains(string(project), `version = "`+version.Number+`"`) {
		t.Errorf("pyproject.toml is not at %s (%v)", version.Number, err)
	}
}
