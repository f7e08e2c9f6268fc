package pack

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/shard"
	"github.com/gpufeed/gpufeed/internal/text"
)

// Snippet is code that loads a pack.
type Snippet struct {
	// Reader is packedfolder, webdataset, datasets, megatron or megatron-args.
	Reader  string `json:"reader"`
	Purpose string `json:"purpose"`
	Code    string `json:"code"`
}

func loadLines(r *Result) (snippets []Snippet) {
	dir, _ := filepath.Abs(r.Dir) // the job may start elsewhere
	add := func(reader, purpose, format string, args ...any) {
		snippets = append(snippets, Snippet{reader, purpose, fmt.Sprintf(format, args...)})
	}
	if slices.ContainsFunc(r.Groups, isLabelledImage) && !IsRows(r.From) {
		root := dir
		if len(r.Classes) > 0 && looksLikeSplits(r.Classes) {
			split := slices.MaxFunc(r.Classes, func(a, b shard.Class) int { return int(a.Samples - b.Samples) })
			root = filepath.Join(dir, string(split.Name))
		}
		add("packedfolder", "In place of torchvision's ImageFolder", "import gpufeed\ndataset = gpufeed.PackedFolder(%s, transform=transform)", pythonString(root))
	}
	switch r.Format {
	case manifest.WebDataset:
		add("webdataset", "Streamed with WebDataset", "import webdataset as wds\nshards = %s\n%s", shardList(dir, len(r.Shards)), pipelineFor(r))
	case manifest.Arrow:
		add("datasets", "With Hugging Face datasets", "import datasets\ndataset = datasets.load_from_disk(%s)", pythonString(dir))
	case manifest.Megatron:
		prefix := filepath.Join(dir, r.Tokens.Prefix)
		add("megatron-args", "On Megatron-LM's command line", "--data-path %s", text.Quote(prefix))
		add("megatron", "In Python", "from megatron.core.datasets.indexed_dataset import IndexedDataset\ndataset = IndexedDataset(%s)", pythonString(prefix))
	}
	return snippets
}

func isLabelledImage(g shard.Group) bool {
	return slices.ContainsFunc(g.Fields, shard.IsImage) && slices.Contains(g.Fields, shard.LabelField)
}

var plainPath = regexp.MustCompile(`^[\pL\pN _./+=@-]*$`)

// shardList uses WebDataset's braces, unless the folder's name holds something that it would expand too.
func shardList(dir string, count int) string {
	if plainPath.MatchString(dir) {
		return pythonString(fmt.Sprintf("%s/shard-{000000..%06d}.tar", dir, count-1))
	}
	return fmt.Sprintf(`[%s + f"/shard-{i:06}.tar" for i in range(%d)]`, pythonString(dir), count)
}

// pipelineFor yields the commonest kind of sample as a tuple, taking any image format for its image.
func pipelineFor(r *Result) string {
	wanted := make([][]string, len(r.Groups[0].Fields))
	for i, field := range r.Groups[0].Fields {
		wanted[i] = []string{field}
	}
	image := slices.IndexFunc(r.Groups[0].Fields, shard.IsImage)
	oneImage := image >= 0 && !slices.ContainsFunc(r.Groups[0].Fields[image+1:], shard.IsImage)
	for _, g := range r.Groups {
		for _, field := range g.Fields {
			if oneImage && shard.IsImage(field) && !slices.Contains(wanted[image], field) {
				wanted[image] = append(wanted[image], field)
			}
		}
	}
	if image >= 0 {
		wanted = slices.Concat(wanted[image:image+1], wanted[:image], wanted[image+1:])
	}

	var names, tests []string
	for _, choices := range wanted {
		names = append(names, strconv.Quote(strings.Join(choices, ";")))
		lacks := func(g shard.Group) bool {
			return !slices.ContainsFunc(choices, func(field string) bool { return slices.Contains(g.Fields, field) })
		}
		if !slices.ContainsFunc(r.Groups, lacks) {
			continue
		}
		test := `"` + strings.Join(choices, `" in s or "`) + `" in s`
		if len(choices) > 1 {
			test = "(" + test + ")"
		}
		tests = append(tests, test)
	}
	steps := ""
	if len(tests) > 0 {
		steps = ".select(lambda s: " + strings.Join(tests, " and ") + ")"
	}
	decoder := ""
	if image >= 0 {
		decoder = `"pil"`
	}
	return fmt.Sprintf("dataset = wds.WebDataset(shards, shardshuffle=100, nodesplitter=wds.split_by_node)\n"+
		"dataset = dataset%s.shuffle(1000).decode(%s).to_tuple(%s)", steps, decoder, strings.Join(names, ", "))
}

// pythonString spells a path as a Python literal. Go's escapes are all Python's
// too; a byte that is not UTF-8 becomes the surrogate that os.fsencode turns back.
func pythonString(path string) string {
	var literal strings.Builder
	for len(path) > 0 {
		c, size := utf8.DecodeRuneInString(path)
		if c == utf8.RuneError && size == 1 {
			fmt.Fprintf(&literal, `\udc%02x`, path[0])
		} else {
			quoted := strconv.Quote(path[:size])
			literal.WriteString(quoted[1 : len(quoted)-1])
		}
		path = path[size:]
	}
	return `"` + literal.String() + `"`
}
