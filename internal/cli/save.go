package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpufeed/gpufeed/internal/durable"
	"github.com/gpufeed/gpufeed/internal/report"
)

// outputs are the files that -o names.
type outputs []string

func (o *outputs) flag(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP((*[]string)(o), "output", "o", nil, "also save the result to this `file`: JSON, or by its ending .html or .txt")
}

// orDefault names a file with each ending if the user named none: in the working folder, if that can be written.
func (o *outputs) orDefault(command string, endings ...string) {
	if len(*o) > 0 {
		return
	}
	name := "gpufeed-" + command + "-" + time.Now().Format("20060102-150405")
	if writable(name) != nil {
		name = filepath.Join(os.TempDir(), name)
	}
	for _, ending := range endings {
		*o = append(*o, name+ending)
	}
}

// check makes sure, before any long work, that saving will work and will destroy neither a device nor the input.
func (o outputs) check(input string) error {
	for _, path := range o {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			if source, err := os.Stat(input); !info.Mode().IsRegular() || err == nil && os.SameFile(info, source) {
				return usageError("the result would replace %s; save it under another name", path)
			}
		}
		if err := writable(path); err != nil {
			return err
		}
	}
	return nil
}

// render returns a function that writes the result as it is now.
func (o outputs) render(result any, document report.Document) (write func() error) {
	contents := make([]bytes.Buffer, len(o))
	var failure error
	for i, path := range o {
		as := asJSON
		switch strings.ToLower(filepath.Ext(path)) {
		case ".html", ".htm":
			as = asHTML
		case ".txt":
			as = asText
		}
		failure = errors.Join(failure, as.write(&contents[i], result, document))
	}
	return func() (err error) {
		for i := 0; failure == nil && i < len(o); i++ {
			if wrong := durable.WriteFile(o[i], contents[i].Bytes(), 0o644); wrong != nil {
				err = errors.Join(err, fmt.Errorf("save %s: %w", o[i], wrong))
			}
		}
		return errors.Join(failure, err)
	}
}

// interim saves a result as it grows. It writes in the background, because the
// files may be on the very storage that has stopped answering.
type interim struct {
	outputs outputs
	warn    func(string)
	turn    chan struct{} // holds a token while a save is under way
	warned  bool
}

func newInterim(o outputs, warn func(string)) *interim {
	return &interim{outputs: o, warn: warn, turn: make(chan struct{}, 1)}
}

// save does nothing if the last save has not finished.
func (i *interim) save(result any, document report.Document) {
	select {
	case i.turn <- struct{}{}:
	default:
		return
	}
	write := i.outputs.render(result, document)
	go func() {
		if err := write(); err != nil && !i.warned {
			i.warned = true
			i.warn(err.Error())
		}
		<-i.turn
	}()
}

// finish saves the final result, unless the storage takes longer than anyone would wait.
func (i *interim) finish(result any, document report.Document) error {
	write, done := i.outputs.render(result, document), make(chan error, 1)
	go func() {
		i.turn <- struct{}{}
		done <- write()
	}()
	select {
	case err := <-done:
		return err
	case <-time.After(time.Minute):
		return fmt.Errorf("%s could not be saved within a minute", strings.Join(i.outputs, " and "))
	}
}
