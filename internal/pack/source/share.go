package source

import (
	"encoding/gob"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/units"
)

// A saved tree is a head and then runs of files, so that it is never all in memory twice.
type (
	treeHead struct {
		Root    string
		Files   int
		Empty   []string
		Omitted []manifest.Omission
	}
	fileRun struct {
		Folder string
		Files  []File // with no Folder
	}
)

const longestRun = 4096

// Save writes the scan for other ranks, which spares the storage a look-up of every file by each of them.
func (t *Tree) Save(to *gob.Encoder) error {
	err := to.Encode(treeHead{t.Root, len(t.Files), t.Empty, t.Omitted})
	var run fileRun
	for i := 0; i < len(t.Files) && err == nil; i++ {
		file := t.Files[i]
		last := i == len(t.Files)-1 || t.Files[i+1].Folder != file.Folder
		run.Folder, file.Folder = file.Folder.Path, nil
		if run.Files = append(run.Files, file); last || len(run.Files) == longestRun {
			err, run.Files = to.Encode(run), run.Files[:0]
		}
	}
	return err
}

// Load reads what Save wrote.
func Load(from *gob.Decoder) (*Tree, error) {
	var head treeHead
	if err := from.Decode(&head); err != nil {
		return nil, err
	}
	t := &Tree{Root: head.Root, Files: make([]File, 0, head.Files), Empty: head.Empty, Omitted: head.Omitted}
	for folders := map[string]*Folder{}; len(t.Files) < head.Files; {
		var run fileRun
		if err := from.Decode(&run); err != nil {
			return nil, err
		}
		if folders[run.Folder] == nil {
			folders[run.Folder] = &Folder{Path: run.Folder}
		}
		for _, file := range run.Files {
			file.Folder = folders[run.Folder]
			t.Files = append(t.Files, file)
		}
	}
	return t, nil
}

// Sight is how one path looks from this host.
type Sight struct {
	Path manifest.Path
	Seen string
}

const glancedFiles, glancedFolders = 256, 16

// Glance looks again at some files from all over the tree, and at some of their folders unless walked is nil.
// Hosts that have different things under one name are very likely to get different results.
func (t *Tree) Glance(walked *Filter) (sights []Sight) {
	var folders []string
	for n, count := 0, min(len(t.Files), glancedFiles); n < count; n++ {
		file := &t.Files[n*len(t.Files)/count]
		path := filepath.Join(t.Root, file.Path())
		sights = append(sights, Sight{manifest.Path(path), describeFile(path)})
		folders = append(folders, file.Folder.Path)
	}
	folders = slices.Compact(append([]string{""}, folders...))
	for n, count := 0, min(len(folders), glancedFolders); n < count && walked != nil; n++ {
		folder := folders[n*len(folders)/count]
		sights = append(sights, Sight{manifest.Path(filepath.Join(t.Root, folder)), t.describeFolder(folder, *walked)})
	}
	return sights
}

func describeFile(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return (&Fault{Err: err}).reason()
	}
	return fmt.Sprintf("%s, modified %s", units.Plural(info.Size(), "byte"), info.ModTime().UTC().Format("2006-01-02 15:04:05.999999999 UTC"))
}

func (t *Tree) describeFolder(folder string, filter Filter) string {
	dir, err := os.Open(filepath.Join(t.Root, folder))
	if err != nil {
		return (&Fault{Err: err}).reason()
	}
	defer dir.Close()
	count := 0
	for names := []string{""}; len(names) > 0; {
		names, _ = dir.Readdirnames(longestRun)
		for _, name := range names {
			if !filter.excludes(folder+name) && filter.includes(folder+name) && !filter.litter(name) {
				count++
			}
		}
	}
	return units.Plural(count, "name")
}
