package text

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestDecodeGivesTheCleanFile(t *testing.T) {
	for name, raw := range map[string]string{
		"crlf": "a\r\né\r\n", "cr": "a\ré\r", "bom": "\xef\xbb\xbfa\né\n",
		"utf-16le": "\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00", "utf-16be": "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
	} {
		if got := string(Decode([]byte(raw))); got != "a\né\n" {
			t.Errorf("%s decoded as %q", name, got)
		}
	}
}

func TestReadFileRefusesWhatIsTooLarge(t *testing.T) {
	path := filepath.Join(t.TempDir(), "big")
	if err := os.WriteFile(path, make([]byte, 1<<20+1), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ReadFile(path, 1<<20); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("got %v, want the limit named", err)
	}
}

func TestCleanSpellsOutControls(t *testing.T) {
	if got, want := Clean("é\x1b[2J\n\xff\u202e"), `é\x1b[2J\n\xff\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAShellReadsQuotedWordsBack(t *testing.T) {
	words := []string{"plain/é", "", "a b", "it's", "$(x) `y` *", "line\nbreak\\'", "\xff\x1b1"}
	out, err := exec.Command("bash", "-c", `printf '%s\0' `+Quote(words...)).Output()
	if want := strings.Join(words, "\x00") + "\x00"; err != nil || string(out) != want {
		t.Errorf("got %q, %v; want %q", out, err, want)
	}
}

func TestClosest(t *testing.T) {
	known := []string{"dataset", "checkpoint", "metadata"}
	for typed, want := range map[string]string{"Chekpoint": "checkpoint", "datset": "dataset", "gpu": ""} {
		if got := Closest(typed, known); got != want {
			t.Errorf("Closest(%q) = %q, want %q", typed, got, want)
		}
	}
}
