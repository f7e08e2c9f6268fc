package rows

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"
)

// Parser takes rows apart without building them in memory. encoding/json is
// several times slower, and silently rewrites invalid text. The zero value is ready.
type Parser struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
}

// Start returns a decoder at the beginning of a JSON value. It is valid until the parser's next use.
func (p *Parser) Start(value []byte) *jsontext.Decoder {
	p.input = *bytes.NewBuffer(value)
	p.decoder.Reset(&p.input, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	return &p.decoder
}

// Fields checks that row is one JSON object, and calls visit with each of its fields.
func (p *Parser) Fields(row []byte, visit func(name string, value jsontext.Value)) error {
	d := p.Start(row)
	if d.PeekKind() == '[' {
		return errors.New("a JSON array, where JSON Lines has one object a line; convert it with jq -c '.[]'")
	}
	token, err := d.ReadToken()
	if err == nil && token.Kind() != '{' {
		return errors.New("not a JSON object")
	}
	for err == nil {
		if token, err = d.ReadToken(); err != nil || token.Kind() == '}' {
			break
		}
		name := token.String()
		var value jsontext.Value
		if value, err = d.ReadValue(); err == nil {
			visit(name, value)
		}
	}
	if err != nil {
		return badJSON(err)
	}
	if end := d.InputOffset(); len(bytes.TrimSpace(row[end:])) > 0 {
		return fmt.Errorf("bad JSON at column %d: more text after the object; JSON Lines has one object a line", end+1)
	}
	return nil
}

func badJSON(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return errors.New("bad JSON: the line ends before its object does; JSON Lines has one whole object a line")
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return fmt.Errorf("bad JSON at column %d: %w", syntax.ByteOffset+1, syntax.Err)
	}
	return fmt.Errorf("bad JSON: %w", err)
}

// Names lists a row's fields, or nothing if it is not valid.
func (p *Parser) Names(row []byte) (names []string) {
	if p.Fields(row, func(name string, _ jsontext.Value) { names = append(names, name) }) != nil {
		return nil
	}
	return names
}

// ErrNotUTF8 refuses text that no tokenizer or Arrow string can take.
var ErrNotUTF8 = errors.New("the text is not valid UTF-8; convert it, for example with iconv")

// AppendText appends the text of a JSON string.
func AppendText(dst []byte, quoted jsontext.Value) ([]byte, error) {
	dst, err := jsontext.AppendUnquote(dst, quoted)
	if err != nil {
		return dst, ErrNotUTF8
	}
	return dst, nil
}
