package shard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// Grouping is the rule for which files of a folder make one sample.
type Grouping string

// The groupings. Under each, a sample never has the same field twice.
const (
	// Sidecars joins a.jpg, a.txt and a.jpg.json, but keeps two images apart, as ImageFolder does.
	Sidecars Grouping = "sidecars"
	// Stem also joins a.jpg with a.png, as for an image and its mask.
	Stem Grouping = "stem"
	// Alone makes every file a sample.
	Alone Grouping = "none"
)

// IsImage reports whether a field holds an image.
func IsImage(field string) bool {
	switch field[strings.LastIndexByte(field, '.')+1:] {
	case "jpg", "jpeg", "png", "ppm", "bmp", "pgm", "pbm", "tif", "tiff", "webp", "gif", "avif":
		return true
	}
	return false
}

const (
	// noExtension is the field of a file with no usable extension. It is always field 0.
	noExtension = "noext"
	// maxFields keeps a set of fields in one word, and an Arrow schema narrow.
	maxFields = 64
)

// extension is the lower-cased end of a name if that is safe as a field, else noExtension.
// That of a compressed file has two parts, as in "nii.gz", which WebDataset decodes in turn.
func extension(name string) string {
	ext := lastExtension(name)
	switch ext {
	case "gz", "bz2", "xz", "zst":
		if inner := lastExtension(name[:len(name)-len(ext)-1]); inner != noExtension {
			return inner + "." + ext
		}
	}
	return ext
}

func lastExtension(name string) string {
	dot := strings.LastIndexByte(name, '.')
	ext := name[dot+1:]
	plain := !strings.ContainsFunc(ext, func(c rune) bool {
		return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9')
	})
	if dot <= 0 || !plain || len(ext) > 16 || strings.Trim(ext, "0123456789") == "" {
		return noExtension
	}
	return strings.ToLower(ext)
}

// nameFields gives a field to each of the commonest extensions, and each file its field.
func nameFields(files []source.File) (names []string, fieldOf []uint8) {
	counts := map[string]int{}
	for i := range files {
		counts[extension(files[i].Name)]++
	}
	delete(counts, noExtension)
	names = slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	names = append([]string{noExtension}, names[:min(len(names), maxFields-1)]...)
	ids := make(map[string]uint8, len(names))
	for id, name := range names {
		ids[name] = uint8(id)
	}
	fieldOf = make([]uint8, len(files))
	for i := range files {
		fieldOf[i] = ids[extension(files[i].Name)]
	}
	return names, fieldOf
}

// group fills in members and starts. The files are sorted by folder and name.
func (d *Files) group(rule Grouping) {
	files := d.tree.Files
	leader := make([]int32, len(files)) // the first file of each file's sample
	d.members = make([]int32, len(files))
	for i := range files {
		leader[i], d.members[i] = int32(i), int32(i)
	}
	for from := 0; from < len(files) && rule != Alone; {
		to := from + 1
		for to < len(files) && files[to].Folder == files[from].Folder {
			to++
		}
		if to-from > 1 {
			d.joinSiblings(from, to, rule, leader)
		}
		from = to
	}
	slices.SortFunc(d.members, func(a, b int32) int {
		if leader[a] != leader[b] {
			return int(leader[a] - leader[b])
		}
		return strings.Compare(d.fields[d.fieldOf[a]], d.fields[d.fieldOf[b]])
	})
	for at, file := range d.members {
		if at == 0 || leader[file] != leader[d.members[at-1]] {
			d.starts = append(d.starts, int32(at))
		}
	}
	d.starts = append(d.starts, int32(len(files)))
}

// joinSiblings groups the files of one folder.
func (d *Files) joinSiblings(from, to int, rule Grouping, leader []int32) {
	files := d.tree.Files
	stem := func(i int32) string {
		if name := files[i].Name; d.fieldOf[i] != 0 {
			return name[:len(name)-len(d.fields[d.fieldOf[i]])-1]
		}
		return files[i].Name
	}
	rank := func(i int32) int { // an image leads its sample
		if d.isImage(i) {
			return 0
		}
		return 1
	}
	order := d.members[from:to]
	slices.SortFunc(order, func(a, b int32) int {
		if c := strings.Compare(stem(a), stem(b)); c != 0 {
			return c
		}
		return cmp.Or(rank(a)-rank(b), int(a-b))
	})
	taken := make([]uint64, to-from) // the fields of the sample that each file leads
	var host int32
	for n, file := range order {
		if n == 0 || stem(file) != stem(order[n-1]) {
			host = file
			// a.jpg.json belongs with a.jpg, whose shorter stem has been through here already.
			named, found := slices.BinarySearchFunc(files[from:to], stem(file), func(f source.File, name string) int {
				return strings.Compare(f.Name, name)
			})
			if found && d.fieldOf[from+named] != 0 && !d.isImage(file) {
				host = leader[from+named]
			}
		}
		field := uint64(1) << d.fieldOf[file]
		if taken[int(host)-from]&field == 0 && (rule == Stem || !d.isImage(file)) {
			leader[file] = host
		}
		taken[int(leader[file])-from] |= field
	}
}

func (d *Files) isImage(file int32) bool { return d.imageFields>>d.fieldOf[file]&1 != 0 }
