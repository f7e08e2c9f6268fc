package result

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/gpufeed/gpufeed/internal/text"
)

// ErrNotResult means that a path holds something other than a benchmark result.
var ErrNotResult = errors.New("not a saved gpufeed bench result")

const sizeLimit = 512 << 20

// Load reads a saved result. For a folder, or a file of another kind, the error
// is ErrNotResult.
func Load(path string) (*Result, error) { return LoadKind[Result](path, Kind) }

// LoadKind is Load for another kind of saved JSON that holds results.
func LoadKind[T any](path, kind string) (*T, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s: %w", path, ErrNotResult)
	}
	data, err := text.ReadFile(path, sizeLimit)
	if err != nil {
		return nil, err
	}
	r, err := decode[T](data, kind)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Decode reads a result from JSON. Lines around it, such as a pasted prompt or
// progress caught by 2>&1, are passed over.
func Decode(data []byte) (*Result, error) { return decode[Result](data, Kind) }

func decode[T any](data []byte, kind string) (*T, error) {
	if !regexp.MustCompile(`"kind"\s*:\s*"` + kind + `"`).Match(data) {
		return nil, ErrNotResult
	}
	for line := range bytes.Lines(data) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")) {
			break
		}
		data = data[len(line):]
	}
	var mark struct {
		Schema int
		Kind   string
	}
	var r T
	err := json.NewDecoder(bytes.NewReader(data)).Decode(&mark)
	switch {
	case mark.Schema > Schema:
		return nil, fmt.Errorf("the result has schema %d, and this gpufeed reads %d; use a newer one", mark.Schema, Schema)
	case err == nil && (mark.Kind != kind || mark.Schema != Schema):
		return nil, ErrNotResult
	case err == nil:
		err = json.NewDecoder(bytes.NewReader(data)).Decode(&r)
	}
	if err != nil {
		return nil, fmt.Errorf("the result is damaged or cut short: %w", err)
	}
	return &r, nil
}
