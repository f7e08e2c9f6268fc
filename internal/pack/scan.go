package pack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/rows"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// The kinds of source.
const (
	FromTree    = "tree"
	FromList    = "list"
	FromJSONL   = rows.JSONL
	FromParquet = rows.Parquet
)

// IsRows reports whether a kind of source holds rows rather than files.
func IsRows(from string) bool { return from == FromJSONL || from == FromParquet }

// refuseURLs keeps s3://bucket from becoming a local folder named "s3:".
func (o *Options) refuseURLs() error {
	for _, path := range []string{o.Source, o.Dir} {
		if scheme, _, isURL := strings.Cut(path, "://"); isURL && !strings.Contains(scheme, "/") {
			return fmt.Errorf("pack works on a filesystem and not on %s:// URLs; mount the storage, or copy the data before and after", scheme)
		}
	}
	return nil
}

// scan finds the source's files and settles what kind of source it is.
func (p *packer) scan(ctx context.Context) (err error) {
	found := p.newMeter("Scanning", "file", 0, 0)
	opts := source.Options{Filter: p.Filter, Skip: p.Skip, Output: p.Dir, Workers: p.Workers, Found: func(n int64) { found.add(n, 0) }}
	info, statErr := os.Stat(p.Source)
	switch {
	case p.Source == "-" && cmp.Or(p.From, FromList) != FromList:
		return errors.New("only a list of files can come from standard input; save the rows to a file, so that the pack can resume")
	case p.Source == "-":
		err = p.scanList(ctx, source.List{Name: "standard input", Reader: p.Stdin}, opts)
	case statErr != nil && strings.ContainsAny(p.Source, "*?"):
		return fmt.Errorf("%w; give the folder, and choose its files with --include", statErr)
	case statErr != nil:
		return statErr
	case p.Root != "" && (info.IsDir() || cmp.Or(p.From, kindOfFile(p.Source)) != FromList):
		return fmt.Errorf("--root is for a list of files, and %s is not one", p.Source)
	case info.IsDir():
		err = p.scanFolder(ctx, opts)
	default:
		err = p.scanFile(ctx, opts)
	}
	switch {
	case err != nil:
		return err
	case len(p.tree.Files) == 0 && len(p.Filter.Include)+len(p.Filter.Exclude) > 0:
		return fmt.Errorf("no file in %s passes --include and --exclude; patterns match letter case, and need quotes in a shell", p.Source)
	case len(p.tree.Files) == 0:
		return fmt.Errorf("%s holds no readable files to pack", p.Source)
	case p.Megatron.Field != "" && !IsRows(p.From):
		return fmt.Errorf("--field is for rows, and %s looks like plain files; if they are JSON Lines, pass --from jsonl", p.Source)
	}
	return nil
}

func (p *packer) scanFile(ctx context.Context, opts source.Options) (err error) {
	switch kind := cmp.Or(p.From, kindOfFile(p.Source)); kind {
	case "":
		return fmt.Errorf("cannot tell from its name what %s holds; pass --from list, jsonl or parquet, or --from tree to pack it as it is", p.Source)
	case FromList:
		file, err := os.Open(p.Source)
		if err != nil {
			return err
		}
		defer file.Close()
		return p.scanList(ctx, source.List{Name: p.Source, Reader: file}, opts)
	default:
		p.From = kind
		p.tree, err = source.Single(p.Source)
		return err
	}
}

func kindOfFile(path string) string {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".txt", ".lst", ".list":
		return FromList
	case ".json":
		return FromJSONL
	}
	return rows.Kind(path)
}

func (p *packer) scanList(ctx context.Context, list source.List, opts source.Options) (err error) {
	list.Root = p.Root
	p.tree, err = source.ReadList(ctx, list, opts)
	if fault, ok := errors.AsType[*source.Fault](err); ok && fault.Line == 1 { // not wrapped, since skipping is no remedy
		return fmt.Errorf("%s\nA list has one path a line and nothing else, not even a label; --root says where the paths start. "+
			"If this file is itself the data, pass --from tree", fault.Error())
	} else if err != nil {
		return err
	}
	if p.From != "" && p.Layout.Format != manifest.Megatron { // nobody wants the JSON itself tokenised
		return nil
	}
	return p.guessKind(FromList)
}

func (p *packer) scanFolder(ctx context.Context, opts source.Options) (err error) {
	if p.From == FromList {
		return fmt.Errorf("%s is a folder, and --from list takes a file of paths", p.Source)
	}
	if inside(p.Source, p.Dir) {
		return fmt.Errorf("the pack needs a folder of its own, not %s, which holds the source", p.Dir)
	}
	if p.tree, err = source.Walk(ctx, p.Source, opts); err != nil {
		return err
	}
	if p.From == "" {
		return p.guessKind(FromTree)
	}
	if IsRows(p.From) {
		p.tree.Keep(func(name string) bool { return kindOfFile(name) == p.From }, notRows)
	}
	return nil
}

const notRows = "not a file of rows"

// guessKind settles whether the files found hold rows, or else are to be packed as they are.
func (p *packer) guessKind(otherwise string) error {
	if p.From = cmp.Or(kindOfRows(p.tree, p.Layout.Format), otherwise); IsRows(p.From) {
		p.tree.Keep(func(name string) bool { return rows.Kind(name) != "" }, notRows)
		return nil
	}
	isJSON := func(f source.File) bool { return kindOfFile(f.Name) == FromJSONL }
	if at := slices.IndexFunc(p.tree.Files, isJSON); at >= 0 && p.From == FromTree && p.Layout.Format == manifest.Megatron {
		return fmt.Errorf("%s has JSON files, such as %s; pass --from jsonl to read their rows, --from tree to take every file for a text, "+
			"or choose files with --include", p.Source, p.tree.Files[at].Path())
	}
	return nil
}

// kindOfRows takes files for a corpus of rows when most of their bytes are
// in files of rows. Shards can hold such files as they are, so for those most
// of the files must be too: a few thumbnails beside a metadata.jsonl are a tree.
func kindOfRows(tree *source.Tree, format string) string {
	bytes := map[string]int64{}
	var rowFiles, otherFiles int
	for i := range tree.Files {
		file := &tree.Files[i]
		kind := rows.Kind(file.Name)
		switch bytes[kind] += file.Size; {
		case kind != "":
			rowFiles++
		case !isPaperwork(file):
			otherFiles++
		}
	}
	switch {
	case rowFiles == 0, otherFiles > 0 && bytes[FromJSONL]+bytes[FromParquet] <= bytes[""],
		otherFiles >= rowFiles && format != manifest.Megatron:
		return ""
	case bytes[FromParquet] > bytes[FromJSONL]:
		return FromParquet
	}
	return FromJSONL
}

// isPaperwork recognises what comes with a downloaded data set besides the data.
func isPaperwork(file *source.File) bool {
	stem, _, _ := strings.Cut(strings.ToLower(file.Name), ".")
	return strings.HasPrefix(file.Folder.Path, ".") ||
		slices.Contains([]string{"", "readme", "license", "_success", "_metadata", "_common_metadata", "dataset_info", "dataset_infos"}, stem)
}

// inside reports whether path is the folder dir or lies below it. Path need not exist.
func inside(path, dir string) bool {
	outer, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for path, _ = filepath.Abs(path); ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}
