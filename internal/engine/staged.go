package engine

import (
	"errors"
	"slices"
	"time"
)

// One buffer is filled from the file while the other is copied to the GPU. More
// would add nothing, since the thread does one pread at a time, and would push
// the buffers out of the CPU's cache.
const stagedDepth = 2

// stagedEngine passes data through pinned host memory, with each copy to or from
// the GPU running behind the neighbouring request's system call.
type stagedEngine struct {
	gpuMemory
	descriptors
	staging slots
	queue   []stage // oldest first
	done    [1]Completion
}

type stage struct {
	Request
	started bool
	n       int
	err     error
}

func openStaged(c Config) (Engine, error) {
	e := &stagedEngine{queue: make([]stage, 0, c.Depth)}
	err := e.allocate(c)
	if err == nil {
		e.staging, err = e.pin(c)
	}
	if err != nil {
		return nil, errors.Join(err, e.free())
	}
	return e, nil
}

func (e *stagedEngine) Submit(r Request) { e.queue = append(e.queue, stage{Request: r}) }

// Wait does the first half of every request and the second half of the oldest.
func (e *stagedEngine) Wait(int, time.Duration) ([]Completion, error) {
	if len(e.queue) == 0 {
		return nil, nil
	}
	for i := range e.queue {
		if s := &e.queue[i]; !s.started {
			e.start(s)
		}
	}
	s := e.queue[0]
	e.queue = slices.Delete(e.queue, 0, 1)
	if s.err == nil {
		s.err = e.streams[s.Slot].Sync()
	}
	if s.err == nil && s.Op == Write {
		s.n, s.err = transfer(s.Request, e.staging.Buffer(s.Slot))
	}
	e.done[0] = Completion{Slot: s.Slot, N: s.n, Err: s.err}
	return e.done[:], nil
}

func (e *stagedEngine) start(s *stage) {
	s.started = true
	buffer, stream := e.staging.Buffer(s.Slot), e.streams[s.Slot]
	if s.Op == Write {
		s.err = stream.Download(buffer[:s.Length], e.device[s.Slot])
	} else if s.n, s.err = transfer(s.Request, buffer); s.err == nil && s.n > 0 {
		s.err = stream.Upload(e.device[s.Slot], buffer[:s.n])
	}
}

func (e *stagedEngine) Close() (err error) {
	for _, stream := range e.streams {
		err = errors.Join(err, stream.Sync())
	}
	return errors.Join(err, e.free())
}
