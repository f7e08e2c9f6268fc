package shard

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/pack/manifest"
	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// LabelField is the WebDataset field that holds a sample's class number.
const LabelField = "cls"

// holdLimit is the size of the largest file that is read ahead into memory.
const holdLimit = 4 << 20

// Files is a tree of files, grouped into samples.
type Files struct {
	tree *source.Tree

	fields      []string
	fieldOf     []uint8 // for each file
	imageFields uint64
	// Sample id is the files members[starts[id]:starts[id+1]], in the order of their fields.
	members, starts []int32

	classes []string
	labels  map[string]int
	columns *fileColumns // for Arrow only
}

// NewFiles groups a tree's files. With labels, each top-level folder is a class.
func NewFiles(tree *source.Tree, format string, rule Grouping, labels bool) (*Files, error) {
	tree.Sort()
	d := &Files{tree: tree}
	d.fields, d.fieldOf = nameFields(tree.Files)
	for id, field := range d.fields {
		if IsImage(field) {
			d.imageFields |= 1 << id
		}
	}
	d.group(rule)
	if labels {
		d.findClasses()
	}
	if format != manifest.Arrow {
		return d, nil
	}
	return d, d.planColumns()
}

// findClasses numbers the top-level folders as ImageFolder does, empty ones
// included. A hidden folder with no images, such as .git, is not a class.
func (d *Files) findClasses() {
	if own := slices.Index(d.fields, LabelField); own >= 0 {
		labelled := 0
		for _, field := range d.fieldOf {
			if int(field) == own {
				labelled++
			}
		}
		if 2*labelled > d.Len() { // the data set brings its own labels
			return
		}
		defer func() {
			if len(d.classes) > 0 {
				d.fields[own] = LabelField + "_file"
			}
		}()
	}
	d.labels = map[string]int{}
	see := func(folder string, image bool) {
		if class := topFolder(folder); class != "" && (class[0] != '.' || image) {
			d.labels[class] = 0
		}
	}
	for i := range d.tree.Files {
		see(d.tree.Files[i].Folder.Path, d.isImage(int32(i)))
	}
	for _, folder := range d.tree.Empty {
		see(folder, false)
	}
	d.classes = slices.Sorted(maps.Keys(d.labels))
	for label, class := range d.classes {
		d.labels[class] = label
	}
}

func topFolder(folder string) string {
	top, _, _ := strings.Cut(folder, "/")
	return top
}

// Len is the number of samples.
func (d *Files) Len() int { return len(d.starts) - 1 }

func (d *Files) filesOf(id int) []int32 { return d.members[d.starts[id]:d.starts[id+1]] }

func (d *Files) label(id int) int {
	if label, ok := d.labels[topFolder(d.tree.Files[d.filesOf(id)[0]].Folder.Path)]; ok {
		return label
	}
	return noLabel
}

// Size is the size of a sample's files.
func (d *Files) Size(id int) (size int64) {
	for _, file := range d.filesOf(id) {
		size += d.tree.Files[file].Size
	}
	return size
}

// Class is a label's folder and the number of samples in it.
type Class struct {
	Name    manifest.Path `json:"name"`
	Samples int64         `json:"samples"`
	// Images counts the samples that have one.
	Images int64 `json:"images"`
}

// Classes lists the classes in the order of their labels.
func (d *Files) Classes() []Class {
	classes := make([]Class, len(d.classes))
	for label, name := range d.classes {
		classes[label].Name = manifest.Path(name)
	}
	for id := range d.Len() {
		if label := d.label(id); label != noLabel {
			classes[label].Samples++
			if slices.ContainsFunc(d.filesOf(id), d.isImage) {
				classes[label].Images++
			}
		}
	}
	return classes
}

// Groups counts the samples by their fields, commonest first.
func (d *Files) Groups() []Group {
	type shape struct {
		fields   uint64
		labelled bool
	}
	var groups []Group
	seen := map[shape]int{}
	for id := range d.Len() {
		s := shape{labelled: d.label(id) != noLabel}
		for _, file := range d.filesOf(id) {
			s.fields |= 1 << d.fieldOf[file]
		}
		at, ok := seen[s]
		if !ok {
			var g Group
			for _, file := range d.filesOf(id) {
				g.Fields = append(g.Fields, d.fields[d.fieldOf[file]])
				g.Example = append(g.Example, manifest.Path(d.tree.Files[file].Path()))
			}
			if s.labelled {
				g.Fields = append(g.Fields, LabelField)
			}
			at, seen[s], groups = len(groups), len(groups), append(groups, g)
		}
		groups[at].Samples++
	}
	return commonestFirst(groups)
}

func commonestFirst(groups []Group) []Group {
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Compare(b.Samples, a.Samples) })
	return groups
}

func (d *Files) weigh(id int) (reads int, memory int64) {
	for _, file := range d.filesOf(id) {
		if size := d.tree.Files[file].Size; size <= holdLimit {
			memory += size
		}
	}
	return len(d.filesOf(id)), memory
}

// load opens several files and asks the kernel for all of them before it reads
// any. On a cold disk that is twice as fast as the same number of blocked threads.
func (d *Files) load(samples []sample, buffer []byte, openAtOnce int) {
	type read struct {
		reader *source.Reader
		into   []byte
		sample *sample
	}
	open := make([]read, 0, openAtOnce)
	drain := func() {
		for _, r := range open {
			r.sample.err = cmp.Or(r.sample.err, r.reader.Fill(r.into))
			r.reader.Close()
		}
		open = open[:0]
	}
	defer drain()
	for i := range samples {
		s := &samples[i]
		s.label = d.label(s.id)
		for _, file := range d.filesOf(s.id) {
			m := member{field: d.fields[d.fieldOf[file]], file: &d.tree.Files[file]}
			if m.streamed = m.file.Size > holdLimit; !m.streamed {
				m.data, buffer = buffer[:m.file.Size], buffer[m.file.Size:]
			}
			if s.members = append(s.members, m); m.streamed || s.err != nil {
				continue
			}
			reader, err := d.tree.Open(m.file)
			if s.err = err; err != nil {
				continue
			}
			if open = append(open, read{reader, m.data, s}); !reader.Prefetch() || len(open) == openAtOnce {
				drain()
			}
		}
	}
}

func (d *Files) identify(id int, hash io.Writer) {
	for _, file := range d.filesOf(id) {
		d.tree.Files[file].Identify(hash)
		_, _ = io.WriteString(hash, d.fields[d.fieldOf[file]])
	}
	_, _ = io.WriteString(hash, "\n")
}

func (d *Files) identifyAll(hash io.Writer) {
	fmt.Fprintf(hash, "%q", d.classes)
	if d.columns != nil {
		fmt.Fprint(hash, d.columns.schema)
	}
}
