package shard

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/gpufeed/gpufeed/internal/units"
)

// narrowLimit is the largest file that is sure to fit a batch with 32-bit offsets.
const narrowLimit = 1<<31 - 64<<20

// fileColumns is the Arrow schema of a tree: a column for the image, one for each other field, then the label and path.
type fileColumns struct {
	schema      *arrow.Schema
	features    map[string]feature
	columnOf    map[string]int // by field
	label, path int            // columns, or -1
}

func isText(field string) bool {
	return slices.Contains(strings.Fields("txt text caption json jsonl md csv tsv xml html yaml yml cls cls_file"), field)
}

func (d *Files) planColumns() error {
	largest := map[string]int64{}
	oneImageEach, allHaveImages := true, true
	for id := range d.Len() {
		images := 0
		for _, i := range d.filesOf(id) {
			file, field := &d.tree.Files[i], d.fields[d.fieldOf[i]]
			if largest[field] = max(largest[field], file.Size); !d.isImage(i) {
				continue
			}
			if images++; file.Size > narrowLimit {
				return fmt.Errorf("%s is over %s, too large for an Arrow image; use --to webdataset", file.Path(), units.Bytes(narrowLimit))
			}
		}
		oneImageEach, allHaveImages = oneImageEach && images <= 1, allHaveImages && images > 0
	}

	c := &fileColumns{features: map[string]feature{}, columnOf: map[string]int{}, label: -1, path: -1}
	var columns []arrow.Field
	column := func(name string, typ arrow.DataType, f feature) int {
		if _, exists := c.features[name]; !exists {
			c.features[name], columns = f, append(columns, arrow.Field{Name: name, Type: typ, Nullable: true})
		}
		return slices.IndexFunc(columns, func(c arrow.Field) bool { return c.Name == name })
	}
	for _, field := range d.fields {
		size, used := largest[field]
		name := field
		if name == "image" || name == "label" || name == "path" {
			name += "_file"
		}
		switch {
		case !used:
		case IsImage(field) && oneImageEach:
			c.columnOf[field] = column("image", namedBytes, feature{Type: "Image"})
		case IsImage(field):
			c.columnOf[field] = column(name, namedBytes, feature{Type: "Image"})
		case isText(field) && size <= holdLimit:
			c.columnOf[field] = column(name, arrow.BinaryTypes.String, feature{Type: "Value", DType: "string"})
		case size <= narrowLimit:
			c.columnOf[field] = column(name, arrow.BinaryTypes.Binary, feature{Type: "Value", DType: "binary"})
		default:
			c.columnOf[field] = column(name, arrow.BinaryTypes.LargeBinary, feature{Type: "Value", DType: "large_binary"})
		}
	}
	if len(d.classes) > 0 {
		var names []string
		for _, class := range d.classes {
			names = append(names, readable(class))
		}
		c.label = column("label", arrow.PrimitiveTypes.Int64, feature{Type: "ClassLabel", Names: names})
	}
	if !allHaveImages { // an image carries its own path
		c.path = column("path", arrow.BinaryTypes.String, feature{Type: "Value", DType: "string"})
	}
	c.schema, d.columns = newSchema(columns, c.features), c
	return nil
}

// readable spells out a name that is not UTF-8, so that it stays distinct from others.
func readable(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	quoted := fmt.Sprintf("%q", name)
	return quoted[1 : len(quoted)-1]
}

func (d *Files) features() map[string]feature { return d.columns.features }
