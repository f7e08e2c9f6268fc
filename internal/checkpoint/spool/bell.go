package spool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Signal is one byte sent through the bell.
type Signal byte

// What the drainer can be told.
const (
	Look  Signal = 'l' // something has changed in the spool
	Retry Signal = 'r' // try the failed saves again now, twice, since one try may be under way
	Hurry Signal = 'h' // the same, and lift the rate limit until nothing is pending
)

const bellName = "bell"

// Ring signals the drainer and reports whether one is listening.
func (s Spool) Ring(signal Signal) bool {
	fd, err := unix.Open(s.Path(bellName), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte{byte(signal)})
	return err == nil || errors.Is(err, unix.EAGAIN)
}

// ErrServed means that the spool already has a drainer.
var ErrServed = errors.New("another drainer serves this job")

// Post is the drainer's exclusive hold on a spool.
type Post struct {
	Signals <-chan Signal

	spool      Spool
	lock, bell *os.File
	left       chan struct{}
}

// Occupy makes the caller the spool's drainer, waiting for one that is on its way out.
func (s Spool) Occupy(ctx context.Context) (*Post, error) {
	lock, err := os.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	bell, err := s.claim(ctx, lock)
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	signals := make(chan Signal, 64)
	p := &Post{Signals: signals, spool: s, lock: lock, bell: bell, left: make(chan struct{})}
	go p.listen(signals)
	return p, nil
}

func (s Spool) claim(ctx context.Context, lock *os.File) (bell *os.File, err error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			break
		}
		if s.Ring(Look) {
			return nil, ErrServed
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || ctx.Err() != nil || time.Now().After(deadline) {
			return nil, fmt.Errorf("lock %s: %w", s.Dir, err)
		}
	}
	// The last drainer may have removed the directory that we locked, and a trainer made another.
	if !s.is(lock) {
		return nil, fmt.Errorf("%s was removed: %w", s.Dir, fs.ErrNotExist)
	}
	if err := unix.Mkfifo(s.Path(bellName), 0o600); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, &fs.PathError{Op: "mkfifo", Path: s.Path(bellName), Err: err}
	}
	return os.OpenFile(s.Path(bellName), os.O_RDWR, 0) // also for writing, so that reads never see an end
}

func (s Spool) is(dir *os.File) bool {
	held, errHeld := dir.Stat()
	named, errNamed := os.Stat(s.Dir)
	return errHeld == nil && errNamed == nil && os.SameFile(held, named)
}

// Held is false once the spool has been wiped, even if a new one has taken its name.
func (p *Post) Held() bool { return p.spool.is(p.lock) }

func (p *Post) listen(signals chan<- Signal) {
	buffer := make([]byte, 256)
	for {
		n, err := p.bell.Read(buffer)
		if err != nil {
			return
		}
		for _, b := range slices.Compact(buffer[:n]) {
			select {
			case signals <- Signal(b):
			case <-p.left:
				return
			}
		}
	}
}

// Leave gives up the post and removes the spool if it is empty.
func (p *Post) Leave() {
	close(p.left)
	if p.Held() {
		_ = os.Remove(p.spool.Path(bellName))
		p.spool.Remove()
	}
	_ = p.bell.Close()
	_ = p.lock.Close()
}
