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

var mark = regexp.MustCompile(`"kind"\s*:\s*"` + Kind + `"`)

// Load reads a saved result. For a folder, or a file of another kind, the error
// is ErrNotResult.
func Load(path string) (*Result, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, fmt.Errorf("%s: %w", path, ErrNotResult)
	}
	data, err := text.ReadFile(path, sizeLimit)
	if err != nil {
		return nil, err
	}
	r, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Decode reads a result from JSON. Lines around it, such as a pasted prompt or
// progress caught by 2>&1, are passed over.
func Decode(data []byte) (*Result, error) {
	if !mark.Match(data) {
		return nil, ErrNotResult
	}
	for line := range bytes.Lines(data) {
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("{")) {
			break
		}
		data = data[len(line):]
	}
	var r Result
	err := json.NewDecoder(bytes.NewReader(data)).Decode(&r)
	switch {
	case r.Schema > Schema:
		return nil, fmt.Errorf("the result has schema %d, and this gpufeed reads %d; use a newer one", r.Schema, Schema)
	case err != nil:
		return nil, fmt.Errorf("the result is damaged or cut short: %w", err)
	case r.Kind != Kind || r.Schema != Schema:
		return nil, ErrNotResult
	}
	return &r, nil
}
