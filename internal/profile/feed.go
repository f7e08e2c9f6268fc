package profile

import (
	"bytes"
	"context"
	"time"

	"github.com/gpufeed/gpufeed/internal/profile/uplink"
	"github.com/gpufeed/gpufeed/internal/recording"
)

// feed passes each window to the node's agent, if one runs. It keeps no backlog:
// an agent that comes back would book it all at once.
type feed struct {
	header recording.Header
	bodies chan *bytes.Buffer
	done   chan struct{}
}

func newFeed(header recording.Header) *feed {
	f := &feed{header: header, bodies: make(chan *bytes.Buffer, 2), done: make(chan struct{})}
	go func() {
		defer close(f.done)
		agent := uplink.New()
		defer agent.Close()
		for body := range f.bodies {
			ctx, cancel := context.WithTimeout(context.Background(), 2*windowEvery)
			_ = agent.Post(ctx, uplink.Feed, body) // the recording has the window either way
			cancel()
		}
	}()
	return f
}

func (f *feed) add(window *recording.Window, facts recording.Facts) {
	var body bytes.Buffer
	if recording.Encode(&body, recording.Part{Header: f.header, Facts: facts, Windows: []recording.Window{*window}}) != nil {
		return
	}
	select {
	case f.bodies <- &body:
	default:
	}
}

func (f *feed) close() {
	close(f.bodies)
	select {
	case <-f.done:
	case <-time.After(200 * time.Millisecond):
	}
}
