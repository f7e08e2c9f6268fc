// Package uplink is the line from a user's gpufeed to the node's agent: HTTP over a Unix
// socket, on which the kernel tells each end who the other is.
package uplink

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// The agent's paths.
const (
	Feed    = "/v1/feed"
	Node    = "/v1/node"
	History = "/v1/history"
)

// Variable names the socket, for the agent and its clients alike.
const Variable = "GPUFEED_AGENT"

const systemSocket = "/run/gpufeed/agent.sock"

// ErrNoAgent means that no agent listens.
var ErrNoAgent = errors.New("no gpufeed agent runs on this node")

// Socket is where this user's own agent would listen.
func Socket() string {
	if path := os.Getenv(Variable); path != "" {
		return path
	}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" && os.Geteuid() != 0 {
		return filepath.Join(dir, "gpufeed", "agent.sock")
	}
	return systemSocket
}

// Peer returns the process at the other end, as this process's namespaces number it.
func Peer(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var inner error
	err = raw.Control(func(fd uintptr) { peer, inner = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(err, inner)
}

// Client talks to the agent.
type Client struct{ http http.Client }

// New returns a client of the user's own agent, or else of the node's.
func New() *Client {
	sockets := []string{Socket()}
	if os.Getenv(Variable) == "" {
		sockets = append(sockets, systemSocket)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		for _, socket := range sockets {
			if conn, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
				return conn, nil
			}
		}
		return nil, ErrNoAgent
	}
	return &Client{http.Client{Transport: &http.Transport{DialContext: dial}}}
}

// Get returns an answer's body, for the caller to close.
func (c *Client) Get(ctx context.Context, path string) (io.ReadCloser, error) {
	return c.do(ctx, http.MethodGet, path, nil)
}

// Post sends a body.
func (c *Client) Post(ctx context.Context, path string, body io.Reader) error {
	answer, err := c.do(ctx, http.MethodPost, path, body)
	if err != nil {
		return err
	}
	return answer.Close()
}

// Close drops the connection.
func (c *Client) Close() { c.http.CloseIdleConnections() }

func (c *Client) do(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, body)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if errors.Is(err, ErrNoAgent) {
		return nil, ErrNoAgent
	} else if err != nil {
		return nil, fmt.Errorf("the agent did not answer: %w", errors.Unwrap(err))
	}
	if response.StatusCode >= http.StatusBadRequest {
		defer response.Body.Close()
		reason, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return nil, fmt.Errorf("the agent refused: %s", strings.TrimSpace(string(reason)))
	}
	return response.Body, nil
}
