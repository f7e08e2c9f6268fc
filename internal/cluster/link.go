package cluster

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// kind says what a frame carries. Every connection is between rank 0 and one other rank.
type kind byte

const (
	kindHello  kind = iota + 1 // to rank 0: a greeting
	kindPing                   // to rank 0: the sender's clock; also its heartbeat
	kindPong                   // from rank 0: both clocks
	kindPart                   // to rank 0: a rank's share of a collective
	kindAnswer                 // from rank 0: the outcome of a collective
	kindHalt                   // either way: work done together has failed
	kindLoss                   // from rank 0: a rank is gone
	kindTrust                  // from rank 0: what its deputy reports if it is lost
)

const maxBody = 256 << 20

// frame is a message. Its body is JSON.
type frame struct {
	kind  kind
	topic string
	body  []byte
}

func newFrame(k kind, topic string, v any) (frame, error) {
	body, err := json.Marshal(v)
	if len(body) > maxBody {
		err = fmt.Errorf("a message between ranks of %d bytes is above the limit of 256 MiB", len(body))
	}
	return frame{k, topic, body}, err
}

// notice is newFrame for this package's own messages, which always encode.
func notice(k kind, v any) frame {
	f, _ := newFrame(k, "", v)
	return f
}

// link is a connection on which silence, in either direction, is an error.
type link struct {
	conn     net.Conn
	reader   *bufio.Reader
	patience time.Duration
	sending  sync.Mutex
}

func newLink(conn net.Conn, patience time.Duration) *link {
	return &link{conn: conn, reader: bufio.NewReader(conn), patience: patience}
}

func (l *link) send(f frame) error {
	wire := append(make([]byte, 0, 7+len(f.topic)+len(f.body)), byte(f.kind))
	wire = binary.BigEndian.AppendUint16(wire, uint16(len(f.topic)))
	wire = binary.BigEndian.AppendUint32(wire, uint32(len(f.body)))
	wire = append(append(wire, f.topic...), f.body...)
	l.sending.Lock()
	defer l.sending.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(l.patience))
	_, err := l.conn.Write(wire)
	if err != nil {
		_ = l.conn.Close() // so that the reader reports the loss
	}
	return err
}

func (l *link) receive() (frame, error) {
	_ = l.conn.SetReadDeadline(time.Now().Add(l.patience))
	return readFrame(l.reader)
}

func readFrame(r io.Reader) (frame, error) {
	var head [7]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return frame{}, err
	}
	topic, body := int(binary.BigEndian.Uint16(head[1:])), binary.BigEndian.Uint32(head[3:])
	if body > maxBody {
		return frame{}, errors.New("a message is too long")
	}
	rest := make([]byte, topic+int(body))
	if _, err := io.ReadFull(r, rest); err != nil {
		return frame{}, err
	}
	return frame{kind(head[0]), string(rest[:topic]), rest[topic:]}, nil
}

// fate words the error that ended a link.
func (l *link) fate(err error) string {
	if timeout := net.Error(nil); errors.As(err, &timeout) && timeout.Timeout() {
		return fmt.Sprintf("was silent for %s", l.patience)
	}
	return "died or lost its connection"
}
