package checkpoint

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufeed/gpufeed/internal/testkit"
)

func TestVerifyFindsEachKindOfDamage(t *testing.T) {
	edit := func(change func([]byte) []byte) func(string) error {
		return func(path string) error {
			data, _ := os.ReadFile(path)
			return os.WriteFile(path, change(data), 0o600)
		}
	}
	for _, c := range []struct {
		file, want string
		harm       func(path string) error
	}{
		{"v1.pt", "", func(string) error { return nil }},
		{"v1.pt", `"archive/data/0" does not match`, edit(func(b []byte) []byte { b[70]++; return b })},
		{"v1.pt", "cut short", edit(func(b []byte) []byte { return b[:500] })},
		{"v1.pt", "not a torch.save", edit(func([]byte) []byte { return nil })},
		{"v1.safetensors", `"weight" does not match`, edit(func(b []byte) []byte { b[len(b)-1]++; return b })},
		{"v1.safetensors", `"header" does not match`, edit(func(b []byte) []byte { return []byte(strings.Replace(string(b), "[2,3]", "[3,2]", 1)) })},
		{"v1-sharded/*.distcp", "missing", os.Remove},
		{"v1-sharded/*.distcp", "cut short", edit(func(b []byte) []byte { return b[:strings.Index(string(b), "PK\x05\x06")+22] })},
		{"v1-sharded/.metadata", "not committed", os.Remove},
		{"v1-sharded/.metadata", "does not match", edit(func(b []byte) []byte { b[70]++; return b })},
	} {
		dir := t.TempDir()
		testkit.Must(t, os.CopyFS(dir, os.DirFS("testdata")))
		paths, _ := filepath.Glob(filepath.Join(dir, c.file))
		testkit.Must(t, c.harm(paths[0]))
		v, err := Verify(t.Context(), dir)
		testkit.Must(t, err)
		var problems []string
		for _, f := range v.Files {
			problems = append(problems, f.Problems...)
		}
		if got := strings.Join(problems, "; "); v.OK != (c.want == "") || !strings.Contains(got, c.want) || len(problems) > 1 {
			t.Errorf("%s: got %q, want %q", c.file, got, c.want)
		}
	}
}

func TestRecognise(t *testing.T) {
	other := testkit.Tree(t, map[string]string{"notes.txt": "text", "shards/0.tar": "tar"})
	for location, want := range map[string]bool{
		"testdata": true, "testdata/v1.pt": true, "testdata/v1-sharded": true,
		other: false, other + "/notes.txt": false, other + "/missing.pt": false,
	} {
		if got := Recognise(t.Context(), location); got != want {
			t.Errorf("Recognise(%s) = %v", location, got)
		}
	}
}
