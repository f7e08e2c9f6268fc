package rows

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/gpufeed/gpufeed/internal/pack/source"
)

// lines is a JSON Lines file: plain, gzip or zstd.
type lines struct {
	file    countingReader
	reader  *bufio.Reader
	release func()
	line    int64
	long    []byte // a line that outgrew the reader's buffer
	overrun bool   // the rest of a line that was too long is still to be passed over
}

type countingReader struct {
	io.Reader
	count int64
}

func (c *countingReader) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.count += int64(n)
	return n, err
}

func openLines(file io.Reader, head []byte) (table, error) {
	l := &lines{file: countingReader{Reader: file}, release: func() {}}
	var plain io.Reader = &l.file
	switch magic := string(head); {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		unzipped, err := gzip.NewReader(bufio.NewReaderSize(plain, 256<<10))
		if err != nil {
			return nil, err
		}
		plain = unzipped
	case magic == "\x28\xb5\x2f\xfd", len(magic) == 4 && magic[1:] == "\x2a\x4d\x18": // the second is how pzstd starts
		// Public corpora are often compressed with --long=31.
		decoder, err := zstd.NewReader(bufio.NewReaderSize(plain, 256<<10), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(1<<31))
		if err != nil {
			return nil, err
		}
		plain, l.release = decoder, decoder.Close
	case magic == "\xfd7zX", magic == "PK\x03\x04", bytes.HasPrefix(head, []byte("BZh")):
		return nil, errors.New("compressed with something other than gzip or zstd; decompress it first")
	}
	l.reader = bufio.NewReaderSize(source.Unicode(plain), 256<<10)
	return l, nil
}

func (l *lines) next() (Row, error) {
	for {
		text, err := l.readLine()
		l.line++
		row := Row{Position: Position{Line: l.line}}
		switch {
		case errors.Is(err, ErrTooLarge):
			row.Err = err
			return row, nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return row, fmt.Errorf("the compressed data is cut short: %w", err)
		case err != nil && !errors.Is(err, io.EOF):
			return row, err
		}
		// Files joined with cat keep their byte-order marks.
		if row.JSON = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(row.JSON) > 0 {
			return row, nil
		}
		if err != nil {
			return row, err
		}
	}
}

func (l *lines) readLine() ([]byte, error) {
	for l.overrun {
		_, err := l.reader.ReadSlice('\n')
		if l.overrun = errors.Is(err, bufio.ErrBufferFull); err != nil && !l.overrun {
			return nil, err
		}
	}
	l.long = l.long[:0]
	for {
		part, err := l.reader.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		switch {
		case !more && len(l.long) == 0:
			return part, err
		case len(l.long)+len(part) > MaxRow:
			l.overrun, l.long = more, nil
			return nil, ErrTooLarge
		}
		if l.long = append(l.long, part...); !more {
			return l.long, err
		}
	}
}

func (l *lines) consumed() int64 { return l.file.count }

func (l *lines) close() { l.release() }
