package rows

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"github.com/gpufeed/gpufeed/internal/pack/source"
	"github.com/gpufeed/gpufeed/internal/testkit"
)

func FuzzFieldsAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{`{}`, `{"a": "\ud83d\ude00", "b": [1, {"c": null}]}`, `{"a": 1,}`, `{"a"`, `{} x`, `[]`, "{\"a\": \"\xff\"}", `null`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, row []byte) {
		row = bytes.TrimSpace(row)
		var object map[string]json.RawMessage
		valid := json.Unmarshal(row, &object) == nil && object != nil
		var parser Parser
		names := parser.Names(row)
		if valid && len(names) < len(object) || !valid && names != nil {
			t.Fatalf("found the fields %q, where encoding/json found %q", names, object)
		}
	})
}

// Any bytes give rows or faults, and never a crash.
func FuzzFiles(f *testing.F) {
	type row struct {
		Text string
		IDs  []int32 `parquet:",list"`
	}
	var whole bytes.Buffer
	testkit.Must(f, parquet.Write(&whole, []row{{"a", []int32{1, 2}}, {"b", nil}}))
	for at := 4; at < whole.Len(); at += 37 {
		damaged := bytes.Clone(whole.Bytes())
		damaged[at] ^= 1
		f.Add(damaged)
	}
	f.Add([]byte("\x1f\x8b\x08"))
	f.Add([]byte("\x28\xb5\x2f\xfd\x00"))
	f.Add([]byte("\xff\xfe{\x00}\x00\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		path := filepath.Join(t.TempDir(), "rows")
		testkit.Must(t, os.WriteFile(path, content, 0o644))
		tree, err := source.Single(path)
		testkit.Must(t, err)
		defer tree.Close()
		count := 0
		for row := range (&Reader{Tree: tree}).After(Position{}) {
			if _, isFault := errors.AsType[*source.Fault](row.Err); row.Err != nil && !isFault {
				t.Fatalf("%v does not name its file", row.Err)
			}
			if count++; count == 1000 {
				break
			}
		}
	})
}

type endless struct{}

func (endless) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestAnOverlongLineIsRefusedAndTheNextIsRead(t *testing.T) {
	long := io.LimitReader(endless{}, MaxRow+1<<20)
	file, err := openLines(io.MultiReader(strings.NewReader("{  "), long, strings.NewReader("\n{}\n")), nil)
	testkit.Must(t, err)
	if row, _ := file.next(); !errors.Is(row.Err, ErrTooLarge) {
		t.Fatalf("the long line gave %v", row.Err)
	}
	if row, err := file.next(); err != nil || row.Line != 2 || string(row.JSON) != "{}" {
		t.Fatalf("the next line is %d, %.20q, %v", row.Line, row.JSON, err)
	}
}
