package prove

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/report"
	"github.com/gpufeed/gpufeed/internal/text"
	"github.com/gpufeed/gpufeed/internal/version"
)

const (
	maxSaved = 256 << 20 // libcufile truncates its log at 32 MB
	// A text above this size loses the debugging lines that no verdict depends on, to keep the record small.
	condenseAbove = 1 << 20

	recordOpens  = `<script type="application/json" id="gpufeed-record">`
	recordCloses = "</script>"
)

var (
	recordStart = regexp.MustCompile(`\{\s*"(schema|answer)"\s*:`)
	accessKey   = regexp.MustCompile(`(?i)(dc[_ ]key"?\s*[:=]\s*"?)\w+`)
)

// Load reads saved outputs, or the evidence inside one record. The name "-" is standard input.
func Load(files []string) (Evidence, error) {
	e := Evidence{Mode: Saved, Gpufeed: version.String()}
	for _, file := range files {
		path := file
		if file == "-" {
			path = "/dev/stdin"
		}
		data, err := text.ReadFile(path, maxSaved)
		if err != nil {
			return e, err
		}
		if record := recordIn(data); record != nil && len(files) > 1 {
			return e, fmt.Errorf("%s is a whole record: judge it alone", file)
		} else if record != nil {
			return loadRecord(file, record)
		}

		t := Text{Name: filepath.Base(path), Text: strings.ToValidUTF8(string(data), "\ufffd")}
		if len(t.Text) > condenseAbove {
			t.Text = output.Condense(t.Text)
		}
		if strings.Contains(t.Text, "dc key") || strings.Contains(t.Text, "dc_key") || strings.Contains(t.Text, "DC_KEY") {
			t.Text = accessKey.ReplaceAllString(t.Text, "${1}0")
		}
		if len(kindsIn(t, output.Parse(t.Text))) == 0 {
			return e, unrecognised(file, data)
		}
		e.Texts = append(e.Texts, t)
	}
	return e, nil
}

func unrecognised(file string, data []byte) error {
	switch {
	case len(bytes.TrimSpace(data)) == 0:
		return fmt.Errorf("%s is empty. If it is a cufile.log, that proves nothing; run the job as `gpufeed prove -- CMD`", file)
	case bytes.HasPrefix(data, []byte("\x1f\x8b")), bytes.HasPrefix(data, []byte("PK\x03")), bytes.HasPrefix(data, []byte("\x28\xb5\x2f\xfd")):
		return fmt.Errorf("%s is compressed: unpack it first", file)
	}
	return fmt.Errorf("%s holds nothing that prove reads. It takes cufile.log, /proc/driver/nvidia-fs/stats, the output of gds_stats, "+
		"gdscheck or gdsio with its letter case unchanged, and its own JSON or HTML record", file)
}

// recordIn returns the JSON of a record, alone or inside its HTML page, or nil.
func recordIn(data []byte) []byte {
	if _, embedded, ok := bytes.Cut(data, []byte(recordOpens)); ok {
		return embedded
	}
	if !bytes.Contains(data, []byte(`"schema"`)) {
		return nil
	}
	if at := recordStart.FindIndex(data); at != nil { // the job's own stderr may come first
		return data[at[0]:]
	}
	return data
}

// loadRecord takes only the evidence, so that an edited verdict counts for nothing.
func loadRecord(file string, data []byte) (Evidence, error) {
	var record struct {
		Schema   int      `json:"schema"`
		Evidence Evidence `json:"evidence"`
	}
	switch err := json.NewDecoder(bytes.NewReader(data)).Decode(&record); {
	case record.Schema > 1:
		return Evidence{}, fmt.Errorf("%s is a version %d record: upgrade gpufeed to read it", file, record.Schema)
	case err != nil:
		return Evidence{}, fmt.Errorf("%s is not a whole record: %w", file, err)
	case record.Evidence.Watch == nil && len(record.Evidence.Texts) == 0:
		return Evidence{}, fmt.Errorf("%s is not a record of gpufeed prove; for a capture, use `gpufeed doctor --from`", file)
	}
	return record.Evidence, nil
}

// WriteHTML writes the record as a page that also holds its JSON, so that Load can read it.
func (r Record) WriteHTML(w io.Writer) error {
	var page bytes.Buffer
	if err := report.WriteHTML(&page, r.Document()); err != nil {
		return err
	}
	data, err := json.Marshal(r) // escapes <, so nothing in it can close the element
	if err != nil {
		return err
	}
	end := bytes.LastIndex(page.Bytes(), []byte("</body>"))
	_, err = fmt.Fprintf(w, "%s%s%s%s\n%s", page.Bytes()[:end], recordOpens, data, recordCloses, page.Bytes()[end:])
	return err
}
