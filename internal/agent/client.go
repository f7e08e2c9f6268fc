package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
)

// Ask returns the snapshot of the node's agent, or uplink.ErrNoAgent.
func Ask(ctx context.Context, client *uplink.Client) (s Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	body, err := client.Get(ctx, uplink.Node)
	if err != nil {
		return s, err
	}
	defer body.Close()
	err = json.NewDecoder(body).Decode(&s)
	return s, err
}

// StateDir is where this user's own agent keeps its history.
func StateDir() string {
	home, err := os.UserHomeDir()
	if dir := os.Getenv("XDG_STATE_HOME"); dir != "" && os.Geteuid() != 0 {
		return filepath.Join(dir, "gpufeed")
	} else if err == nil && os.Geteuid() != 0 {
		return filepath.Join(home, ".local", "state", "gpufeed")
	}
	return "/var/lib/gpufeed"
}

// Recall returns the jobs since a moment that this user may see. It reads stateDir
// if one is named, and otherwise asks the agent. With no agent, the usual folder will do.
func Recall(ctx context.Context, stateDir string, from time.Time) ([]history.Job, error) {
	if stateDir == "" {
		client := uplink.New()
		defer client.Close()
		body, err := client.Get(ctx, fmt.Sprintf("%s?from=%d", uplink.History, from.Unix()))
		if err == nil {
			defer body.Close()
			return history.Import(body)
		}
		if stateDir = StateDir(); !errors.Is(err, uplink.ErrNoAgent) || !history.Exists(stateDir) {
			return nil, err
		}
	}
	if !history.Exists(stateDir) {
		return nil, fmt.Errorf("%s holds no history that you can read: name the agent's --state-dir, as the user that it runs as", stateDir)
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(history.Export(w, stateDir, from, func(int) bool { return true })) }()
	return history.Import(r)
}
