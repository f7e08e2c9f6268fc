package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/gpufeed/gpufeed/internal/agent/history"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/profile/family"
	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/recording"
)

var errSocketTaken = errors.New("another agent is running")

// listenLocally opens a socket for every user. What each may do goes by who the kernel says they are.
func listenLocally(path string) (net.Listener, error) {
	if conn, err := net.Dial("unix", path); err == nil {
		_ = conn.Close()
		return nil, fmt.Errorf("%w at %s: stop it, or choose another --socket", errSocketTaken, path)
	}
	if dir := filepath.Dir(path); os.Mkdir(dir, 0o755) == nil {
		_ = os.Chmod(dir, 0o755) // whatever the umask
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		_ = os.Remove(path) // a killed agent's
	}
	inner, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, inner.Close())
	}
	return &localListener{UnixListener: inner, open: map[int]int{}}, nil
}

// localListener learns who each caller is, and keeps one user from taking every connection.
type localListener struct {
	*net.UnixListener
	mu   sync.Mutex
	open map[int]int
}

type caller struct {
	net.Conn
	uid int
	// id is zero if the process cannot be seen from the agent's PID namespace.
	id      family.ID
	release func()
}

func (l *localListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.AcceptUnix()
		if err != nil {
			return nil, err
		}
		peer, err := uplink.Peer(conn)
		if err != nil || !l.count(int(peer.Uid), 1) {
			_ = conn.Close()
			continue
		}
		c := &caller{Conn: conn, uid: int(peer.Uid)}
		c.release = sync.OnceFunc(func() { l.count(c.uid, -1) })
		if p := family.NewTable(host.Live).Get(int(peer.Pid)); p != nil {
			c.id = p.ID
		}
		return c, nil
	}
}

func (l *localListener) count(uid, change int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open[uid]+change > feedersEach {
		return false
	}
	if l.open[uid] += change; l.open[uid] == 0 {
		delete(l.open, uid)
	}
	return true
}

func (c *caller) Close() error {
	c.release()
	return c.Conn.Close()
}

func (c *caller) seesAll() bool { return c.uid == 0 || c.uid == os.Geteuid() }

type callerKey struct{}

func withCaller(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, callerKey{}, conn)
}

func (a *Agent) localHandler() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(http.ResponseWriter, *http.Request, *caller) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r, r.Context().Value(callerKey{}).(*caller)); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
		})
	}
	handle("POST "+uplink.Feed, a.serveFeed)
	handle("GET "+uplink.Node, a.serveNode)
	handle("GET "+uplink.History, a.serveHistory)
	return mux
}

func (a *Agent) serveFeed(w http.ResponseWriter, r *http.Request, c *caller) error {
	if c.id.PID == 0 {
		return errors.New("the agent cannot see this process: it needs the host's PID namespace")
	}
	part, err := recording.Read(http.MaxBytesReader(w, r.Body, longestFeed))
	if err != nil {
		return err
	}
	return a.accept(c.id, c.uid, part, time.Now())
}

func (a *Agent) serveNode(w http.ResponseWriter, _ *http.Request, c *caller) error {
	s := a.Snapshot()
	if !c.seesAll() {
		s = s.seenBy(c.uid)
	}
	return json.NewEncoder(w).Encode(s)
}

func (a *Agent) serveHistory(w http.ResponseWriter, r *http.Request, c *caller) error {
	from, err := strconv.ParseInt(r.FormValue("from"), 10, 64)
	if err != nil {
		return err
	}
	if a.History == nil {
		return errors.New("it keeps no history: start it with a --state-dir that it can write, and a --history-size above 0")
	}
	return history.Export(w, a.History.Dir(), time.Unix(from, 0), func(uid int) bool { return c.seesAll() || uid == c.uid })
}
