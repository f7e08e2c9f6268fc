package soak

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/bench/result"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/units"
)

// Lookout checks between rounds that a scratch folder is still there, on the same mount.
type Lookout struct {
	path  string
	mount host.Mount

	asking chan error // the question that the storage has not yet answered
	down   time.Time  // zero while all is well
}

// NewLookout watches the folder at path, which is on mount.
func NewLookout(path string, mount host.Mount) *Lookout { return &Lookout{path: path, mount: mount} }

// Hung reports whether the storage has left the last question unanswered.
func (l *Lookout) Hung() bool { return l.asking != nil }

// Look returns what has changed, and whether the folder can be used. It waits
// for the timeout only when the trouble is new.
func (l *Lookout) Look(timeout time.Duration) (events []result.Event, well bool) {
	began := time.Now()
	event := func(kind result.EventKind, seconds float64, format string, args ...any) {
		events = append(events, result.Event{Time: began, Kind: kind, Seconds: seconds, Detail: fmt.Sprintf(format, args...)})
	}
	wasWell := l.down.IsZero()
	if !wasWell {
		timeout = min(timeout, time.Second)
	}
	err := l.ask(timeout)
	now, mounted := l.current()
	if well = err == nil && mounted; well {
		switch took := time.Since(began); {
		case !wasWell:
			event(result.EventRecovery, time.Since(l.down).Seconds(), "%s is back after %s", l.mount.Point, units.Seconds(time.Since(l.down).Seconds()))
		case now.ID != l.mount.ID || now.Minor != l.mount.Minor:
			event(result.EventMountLost, 0, "%s was unmounted and mounted again", l.mount.Point)
		case took > result.PauseThreshold:
			event(result.EventPause, took.Seconds(), "a call between rounds took %s", units.Seconds(took.Seconds()))
		}
		l.mount, l.down = now, time.Time{}
	} else if wasWell {
		switch l.down = began; {
		case !mounted:
			event(result.EventMountLost, 0, "%s is no longer mounted", l.mount.Point)
		case errors.Is(err, errSilent):
			event(result.EventTimeout, 0, "%s has not answered for %s", l.mount.Point, timeout)
		case errors.Is(err, unix.ESTALE), errors.Is(err, unix.ENOTCONN), errors.Is(err, unix.ESHUTDOWN):
			event(result.EventMountLost, 0, "%s has lost its server: %v", l.mount.Point, err)
		default:
			event(result.EventError, 0, "%s: %v", l.path, err)
		}
	}
	return events, well
}

var errSilent = errors.New("no answer")

// ask has at most one call outstanding, since each holds a thread for as long as the storage hangs.
func (l *Lookout) ask(timeout time.Duration) error {
	if l.asking == nil {
		answer := make(chan error, 1)
		l.asking = answer
		go func() {
			answer <- errors.Join(unix.Stat(l.path, new(unix.Stat_t)), unix.Statfs(l.path, new(unix.Statfs_t)))
		}()
	}
	select {
	case err := <-l.asking:
		l.asking = nil
		return err
	case <-time.After(timeout):
		return errSilent
	}
}

// current finds what is now mounted where the folder's mount was. With no table to read, nothing has changed.
func (l *Lookout) current() (host.Mount, bool) {
	mounts, err := host.Live.Mounts(0)
	if err != nil || l.mount.Point == "" {
		return l.mount, true
	}
	for _, m := range slices.Backward(mounts) {
		if m.Point == l.mount.Point && m.Type == l.mount.Type {
			return m, true
		}
	}
	return host.Mount{}, false
}
