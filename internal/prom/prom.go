// Package prom asks a Prometheus, or scrapes an exporter. Its errors name only
// the host, since the rest of an address may hold a secret.
package prom

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/text"
)

// Server is an address, which may carry a user and password, and optionally a file with a bearer token.
type Server struct {
	URL, TokenFile string
}

const (
	patience = 5 * time.Second
	maxBody  = 64 << 20
)

// String is the server's host and port.
func (s Server) String() string {
	if u, err := url.Parse(s.URL); err == nil {
		return u.Host
	}
	return "the server"
}

// Scrape returns an exporter's page, from /metrics if the address has no path.
func (s Server) Scrape(ctx context.Context) ([]byte, error) {
	page, status, err := s.get(ctx, func(u *url.URL) {
		if strings.Trim(u.Path, "/") == "" {
			u.Path = "/metrics"
		}
	})
	if err == nil && status != http.StatusOK {
		err = s.refusal(status)
	}
	return page, err
}

// Ask calls Prometheus's /api/v1/call, and decodes the answer's data into v.
func (s Server) Ask(ctx context.Context, call string, arguments url.Values, v any) error {
	body, status, err := s.get(ctx, func(u *url.URL) {
		u.RawQuery = arguments.Encode()
		u.Path = path.Join("/", u.Path, "api/v1", call)
	})
	if err != nil {
		return err
	}
	var answer struct {
		Status, Error string
		Data          json.RawMessage
	}
	switch malformed := json.Unmarshal(body, &answer); {
	case answer.Error != "":
		return fmt.Errorf("%s says: %s", s, answer.Error)
	case status != http.StatusOK:
		return s.refusal(status)
	case malformed != nil || answer.Status != "success" || json.Unmarshal(answer.Data, v) != nil:
		return fmt.Errorf("%s does not answer like a Prometheus", s)
	}
	return nil
}

func (s Server) refusal(status int) error {
	return fmt.Errorf("%s answered %d %s", s, status, http.StatusText(status))
}

func (s Server) get(ctx context.Context, locate func(*url.URL)) (body []byte, status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	u, err := url.Parse(s.URL)
	if err != nil {
		return nil, 0, errors.New("the address is not a URL")
	}
	locate(u)
	request := (&http.Request{Method: http.MethodGet, URL: u, Header: http.Header{}}).WithContext(ctx)
	if s.TokenFile != "" {
		token, err := text.ReadFile(s.TokenFile, 64<<10)
		if err != nil {
			return nil, 0, err
		}
		request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, 0, fmt.Errorf("%s cannot be reached: %w", s, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxBody+1)); len(body) > maxBody {
		return nil, 0, fmt.Errorf("%s sent more than the limit of 64 MiB", s)
	}
	return body, response.StatusCode, err
}
