// Package profile watches a training job and records why it waits.
package profile

import (
	"fmt"
	"time"

	"github.com/gpufeed/gpufeed/internal/cluster"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/launch"
	"github.com/gpufeed/gpufeed/internal/profile/probe"
	"github.com/gpufeed/gpufeed/internal/recording"
	"github.com/gpufeed/gpufeed/internal/version"
)

const (
	drainEvery  = 100 * time.Millisecond
	windowEvery = time.Second
)

// Session is a job running under the profiler.
type Session struct {
	*launch.Process
	folder   *probe.Folder // nil if the probe could not be installed
	tracker  *tracker
	recorder *recorder
	feed     *feed
	stop     chan struct{}
	done     chan struct{}
}

// Outcome is how a job ended, and what was seen of it.
type Outcome struct {
	Exit launch.Exit
	// Totals is this run on this node, in a few windows. It is there even if nothing could be saved.
	Totals recording.Recording
	// Dir holds the whole recording, unless SaveErr says why it falls short.
	Dir     string
	SaveErr error
}

// Start runs a job, recording into the first of dirs that can be written.
// It fails only if the job cannot be started: the profiler's own troubles become gaps in the recording.
func Start(job launch.Job, dirs ...string) (*Session, error) {
	return StartTask(job, cluster.Place{Size: 1}, dirs...)
}

// StartTask is Start for one of a launcher's tasks, which all record into one folder.
func StartTask(job launch.Job, task cluster.Place, dirs ...string) (*Session, error) {
	s := &Session{tracker: newTracker(host.Live), stop: make(chan struct{}), done: make(chan struct{})}
	var err error
	if s.folder, err = probe.Install(); err == nil {
		job.Env = append(s.folder.Env(), job.Env...)
	} else {
		s.tracker.facts.Gap(fmt.Sprintf("The probe could not be installed: %v.", err))
	}
	if s.Process, err = launch.Start(job); err != nil {
		s.folder.Remove()
		return nil, err
	}
	header := recording.Header{Gpufeed: version.String(), Command: launch.Describe(job.Args), Started: s.tracker.window.Start}
	header.Host = cluster.NodeName()
	if task.Size > 1 {
		header.Task, header.Tasks = task.Rank, task.Size
	}
	s.recorder = newRecorder(dirs, header)
	s.feed = newFeed(s.recorder.header)
	go s.watch()
	return s, nil
}

// Wait returns once the job has ended and its recording is closed.
func (s *Session) Wait() Outcome {
	exit := s.Process.Wait()
	close(s.stop)
	<-s.done
	s.folder.Remove()
	s.publish(s.tracker.finish(exit.Code))
	s.feed.close()
	outcome := s.recorder.close()
	outcome.Exit = exit
	return outcome
}

func (s *Session) publish(window *recording.Window, facts recording.Facts) {
	s.feed.add(window, facts)
	s.recorder.add(window, facts)
}

// watch is the only loop that anything waits for, so it reads nothing that can block.
// Threads, GPUs and the recording's disk each have a goroutine that may hang alone.
func (s *Session) watch() {
	defer close(s.done)
	t := s.tracker
	go t.sample(s.PID(), s.stop)
	go t.watchGPUs(s.PID(), s.stop)
	go t.watchGDS(s.stop)
	counters := newCounters(t.root)

	ticker := time.NewTicker(drainEvery)
	defer ticker.Stop()
	for due, ended := time.Now().Add(windowEvery), false; !ended; {
		select {
		case <-s.stop:
			ended = true
		case <-ticker.C:
		}
		t.drain(s.folder)
		if ended || time.Until(due) < drainEvery/2 {
			due = time.Now().Add(windowEvery)
			t.addCounters(counters, s.PID())
			if !ended {
				s.publish(t.closeWindow())
			}
		}
	}
}
