package manifest

import (
	"encoding/json"
	"errors"
	"flag"
	"path/filepath"
	"testing"

	"pgregory.net/rapid"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func sample(t testing.TB, name string) []byte {
	data, err := Manifest{Format: Arrow, Classes: []Path{"cat", "\xff"}, Artifacts: []Artifact{{Name: name}}}.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	data := sample(t, "a.tar")
	if _, err := Decode(data); err != nil {
		t.Fatal(err)
	}
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if _, err := Decode(data); !errors.Is(err, ErrDamaged) {
			t.Fatalf("flipping bit %d gave %v", bit, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
}

func TestAnyNameSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		path := Path(rapid.SliceOf(rapid.Byte()).Draw(t, "name"))
		var back Path
		data, err := json.Marshal(path)
		if err = errors.Join(err, json.Unmarshal(data, &back)); err != nil || back != path {
			t.Fatalf("%q came back as %q: %v", path, back, err)
		}
	})
}

func FuzzDecode(f *testing.F) {
	f.Add(sample(f, "a.tar"))
	f.Add(sample(f, "../a.tar"))
	f.Add([]byte(`{"checksum": "", "classes": [null, 1]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := Decode(data); err == nil && len(m.Artifacts) > 0 && !filepath.IsLocal(m.Artifacts[0].Name) {
			t.Fatalf("accepted %q", m.Artifacts[0].Name)
		}
	})
}
