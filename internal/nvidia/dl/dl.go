// Package dl loads NVIDIA's shared libraries at run time, so that one binary
// serves hosts with and without them.
package dl

import (
	"bytes"
	"fmt"
)

// Library is an open shared library. It is never closed: NVIDIA's keep threads running.
type Library struct {
	Name   string
	handle uintptr
}

// Open loads the first of the names or paths that the dynamic loader finds.
func Open(names ...string) (*Library, error) {
	var first error
	for _, name := range names {
		handle, err := open(name)
		if err == nil {
			return &Library{Name: name, handle: handle}, nil
		}
		if first == nil {
			first = err
		}
	}
	return nil, first
}

// Bind points fn, a pointer to a func variable, at the C function of that name.
func (l *Library) Bind(fn any, symbol string) error {
	address, err := l.Symbol(symbol)
	if err != nil {
		return fmt.Errorf("%s has no %s", l.Name, symbol)
	}
	register(fn, address)
	return nil
}

// BindAll binds each symbol to its func variable.
func (l *Library) BindAll(fns map[string]any) error {
	for symbol, fn := range fns {
		if err := l.Bind(fn, symbol); err != nil {
			return err
		}
	}
	return nil
}

// String returns the C string at the start of buf.
func String(buf []byte) string {
	s, _, _ := bytes.Cut(buf, []byte{0})
	return string(s)
}
