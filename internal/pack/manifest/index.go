package manifest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"
)

// Path is a file name. JSON cannot hold invalid UTF-8, so such a name is stored as {"base64": ...}.
type Path string

type encodedPath struct {
	Base64 []byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (p Path) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(p)) {
		return json.Marshal(string(p))
	}
	return json.Marshal(encodedPath{[]byte(p)})
}

// UnmarshalJSON implements json.Unmarshaler.
func (p *Path) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(p))
	}
	var encoded encodedPath
	err := json.Unmarshal(data, &encoded)
	*p = Path(encoded.Base64)
	return err
}

// Entry is one line of a shard's index: an original file and where its bytes lie in the shard.
type Entry struct {
	Key        string `json:"key"`
	Field      string `json:"field"`
	Path       Path   `json:"path"`
	Offset     int64  `json:"offset"`
	Size       int64  `json:"size"`
	XXH3       string `json:"xxh3"`
	Executable bool   `json:"executable,omitempty"`
	// Original holds the file itself when the shard has only a repaired copy:
	// an Arrow string column cannot carry invalid UTF-8.
	Original []byte `json:"original,omitempty"`
}

// Digest spells a 64-bit hash as Entry.XXH3 does.
func Digest(hash uint64) string { return fmt.Sprintf("%016x", hash) }

// ReadIndex calls visit with each entry of the index at path.
func ReadIndex(path string, visit func(Entry) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for decoder := json.NewDecoder(bufio.NewReaderSize(f, 64<<10)); ; {
		var entry Entry
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s %w: %w", path, ErrDamaged, err)
		}
		if err := visit(entry); err != nil {
			return err
		}
	}
}

// Omission is something in the source that is not in the pack.
type Omission struct {
	Path Path `json:"path"`
	// Line is the line of a text file or the row of a Parquet file, from 1.
	Line   int64  `json:"line,omitempty"`
	Reason string `json:"reason"`
	// Skipped marks data lost to an error, as against litter, loops and the like.
	Skipped bool `json:"skipped"`
}

// Omissions counts what was left out and keeps the first few of each kind to show.
type Omissions struct {
	Skipped int64      `json:"skipped"`
	Ignored int64      `json:"ignored"`
	First   []Omission `json:"first,omitempty"`
}

const shownOmissions = 10

// Add counts omissions and writes their lines of OmittedName to list.
func (o *Omissions) Add(list io.Writer, omissions ...Omission) error {
	for _, omission := range omissions {
		count := &o.Ignored
		if omission.Skipped {
			count = &o.Skipped
		}
		if *count++; *count <= shownOmissions {
			o.First = append(o.First, omission)
		}
		if err := json.NewEncoder(list).Encode(omission); err != nil {
			return err
		}
	}
	return nil
}
