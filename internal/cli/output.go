package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/gpufeed/gpufeed/internal/report"
)

// format is the value of --format.
type format string

const (
	asText format = "text"
	asJSON format = "json"
	asHTML format = "html"
)

// formatFlag adds --format with text, json and any others that the command has.
func formatFlag(cmd *cobra.Command, others ...format) *format {
	f := asText
	choiceFlag(cmd, &f, "format", "output", append([]format{asText, asJSON}, others...)...)
	return &f
}

// write renders a result. The result itself is the JSON, and must hold "schema": 1.
func (f format) write(w io.Writer, result any, document report.Document) error {
	switch f {
	case asJSON:
		return writeJSON(w, result)
	case asHTML:
		return report.WriteHTML(w, document)
	}
	width, onTerminal := terminal(w)
	return report.WriteText(w, document, report.Style{Width: width, Colour: onTerminal && os.Getenv("NO_COLOR") == ""})
}

// A list of numbers, as indenting spreads it. No string can match, since none holds a line break.
var numberList = regexp.MustCompile(`\[\n(?: +(?:[-+.e0-9]+|null),?\n)+ *\]`)

// writeJSON indents, but keeps each histogram and timeline on one line.
func writeJSON(w io.Writer, v any) error {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	_, err := w.Write(numberList.ReplaceAllFunc(out.Bytes(), func(list []byte) []byte { return bytes.Join(bytes.Fields(list), nil) }))
	return err
}

// terminal returns the width of w, if it is a terminal that takes escape codes.
func terminal(w io.Writer) (width int, ok bool) {
	file, ok := w.(*os.File)
	if !ok || os.Getenv("TERM") == "dumb" {
		return 0, false
	}
	width, _, err := term.GetSize(int(file.Fd()))
	return width, err == nil
}

// writable checks, before any long work, that a result can be saved at path.
func writable(path string) error {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return usageError("%s is a folder: name a file", path)
	}
	if err := unix.Access(filepath.Dir(path), unix.W_OK); err != nil {
		return fmt.Errorf("cannot write %s: %w; choose a folder that exists and is yours", path, err)
	}
	return nil
}
