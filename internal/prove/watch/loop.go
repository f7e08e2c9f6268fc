package watch

import (
	"cmp"
	"context"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds"
	"github.com/gpufeed/gpufeed/internal/gds/output"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/prove/trace"
)

const (
	tick       = 10 * time.Millisecond
	drainEvery = 250 * time.Millisecond
	// A scan of /proc rests this many times as long as it took, so each kind costs a few percent of a core.
	restFactor = 25
	maxOwnLog  = 64 << 20
)

// chore is periodic work.
type chore struct {
	work func()
	rest time.Duration
	// paced stretches the rest when the work is slow.
	paced bool
	due   time.Time
}

func (s *Session) run() {
	s.began, s.stop, s.stopped = time.Now(), make(chan struct{}), make(chan struct{})
	chores := []chore{{work: s.scanFiles, rest: tick, paced: true}, {work: s.scanMaps, rest: 5 * tick, paced: true}}
	if s.tracer != nil { // the kernel sees the I/O, so /proc is needed only for libraries and logs
		chores[0].rest, chores[1].rest = drainEvery, drainEvery
		chores = append(chores, chore{work: func() { s.tracer.Drain(s.takeEvent) }, rest: drainEvery})
	}
	if s.follower != nil {
		chores = append(chores, chore{work: s.checkLogs, rest: drainEvery})
	}
	go func() {
		defer close(s.stopped)
		for {
			pause := tick
			if s.follower != nil {
				if s.follower.take(s.started); s.follower.read() {
					pause = 0
				}
			}
			for i := range chores {
				chores[i].doIfDue(time.Since(s.began))
			}
			select {
			case <-s.stop:
				return
			case <-time.After(pause):
			}
		}
	}()
}

func (c *chore) doIfDue(age time.Duration) {
	began := time.Now()
	if began.Before(c.due) {
		return
	}
	c.work()
	c.due = time.Now().Add(c.rest)
	if c.paced {
		c.due = c.due.Add(min(restFactor*time.Since(began), age/4, 2*time.Second)) // a short job still gets samples
	}
}

func (s *Session) takeEvent(e trace.Event) {
	if e.PID == os.Getpid() {
		return
	}
	if m := s.family.members[e.PID]; m != nil && m.name != "" {
		e.Command = m.name // the event has its thread's name
	}
	if e.Source > trace.Queued {
		user := s.user(e.PID)
		user.Probed, user.Process = true, cmp.Or(user.Process, e.Command)
	}
	s.ledger.takeEvent(e)
}

func (s *Session) user(pid int) *User {
	if s.users[pid] == nil {
		s.users[pid] = &User{PID: pid}
	}
	return s.users[pid]
}

func (s *Session) scanFiles() {
	s.family.refresh()
	for _, m := range s.family.living() {
		m.name = cmp.Or(host.Live.Text(host.Proc(m.pid, "comm")), m.name) // it changes at exec
		if open := m.scanFiles(s.ledger, s.dir); s.tracer == nil {
			m.sample(s.ledger, open)
		}
	}
}

func (s *Session) scanMaps() {
	for _, m := range s.family.living() {
		if s.tracer == nil {
			m.scanMaps(s.ledger)
		} else if m.library == "" || !m.started {
			m.scanMaps(nil)
		}
		if m.started && s.users[m.pid] == nil && !s.inherits(m) {
			s.probe(m)
		}
	}
}

// inherits reports whether a process looks like a user of cuFile only because it was forked from
// one. cuFile does not work after a fork.
func (s *Session) inherits(m *member) bool {
	parent := s.family.members[m.parent]
	return parent != nil && parent.started
}

// started is told of a process that has just begun to start libcufile, which takes long enough
// for probes to go on first.
func (s *Session) started(pid int) {
	s.family.refresh()
	m := cmp.Or(s.family.members[pid], &member{pid: pid})
	m.name = cmp.Or(host.Live.Text(host.Proc(pid, "comm")), m.name)
	m.scanMaps(nil)
	m.started, s.starting[pid] = true, time.Now()
	s.probe(m)
}

// probe puts probes on a process's libcufile, or on its program if that is linked statically.
func (s *Session) probe(m *member) {
	path := "/" + host.Proc(m.pid, "exe")
	if m.library != "" {
		path = "/" + host.Proc(m.pid, "root") + m.library
	}
	probed, fresh := false, false
	if s.probing() {
		var err error
		fresh, err = s.tracer.Attach(path)
		probed = err == nil
	}
	if m.started && !s.inherits(m) || s.starting[m.pid] != (time.Time{}) {
		user := s.user(m.pid)
		user.Process, user.Library, user.Probed = m.name, m.library, user.Probed || probed
		user.Version = survey.DescribeLibrary(m.library).Version
		if fresh && !s.seen.Attached {
			s.markLate(m.pid)
		}
	}
}

// markLate marks those who may have done I/O before a new library's probes were on: all who are
// past start-up, and the newcomer if its log is not ours to read.
func (s *Session) markLate(newcomer int) {
	_, logged := s.starting[newcomer]
	s.user(newcomer).Late = !logged
	s.follower.catchUp(8)
	for _, p := range s.follower.parser.Progress() {
		if user := s.user(p.PID); p.Ready && (p.PID == newcomer || !user.Probed) {
			user.Late = true
		}
	}
}

func (s *Session) checkLogs() {
	s.follower.release(func(pid int) bool { return s.family.members[pid] != nil && s.family.members[pid].gone })
	for _, p := range s.follower.parser.Progress() {
		began := s.starting[p.PID]
		if p.Starting() && !began.IsZero() && time.Since(began) > s.options.StartUpLimit && s.options.Stalled != nil && Running(p.PID) {
			s.starting[p.PID] = time.Time{}
			s.options.Stalled(p.PID, p.LastMessage)
		}
	}
}

// askForStats runs gds_stats, if it is installed, on each user that no probe watches. It works
// only where the job's own configuration has the statistics on.
func (s *Session) askForStats() {
	tool, err := exec.LookPath("gds_stats")
	if err != nil {
		tool = "/usr/local/cuda/gds/tools/gds_stats"
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for pid, user := range s.users {
		if user.Probed {
			continue
		}
		cmd := exec.CommandContext(ctx, tool, "-p", strconv.Itoa(pid), "-l", "3")
		cmd.Env, cmd.WaitDelay = append(os.Environ(), "CUFILE_LOGFILE_PATH=/dev/null"), time.Second
		if printed, _ := cmd.Output(); len(output.Parse(string(printed)).Stats) > 0 {
			user.Stats = string(printed)
		}
	}
}

// End stops the watch and returns what it saw. cutShort says that calls may be in flight.
func (s *Session) End(cutShort bool) Observation {
	close(s.stop)
	<-s.stopped
	o := &s.seen
	o.Seconds, o.CutShort, o.ModuleAfter = time.Since(s.began).Seconds(), cutShort, survey.ModuleStats(host.Live)
	s.scanFiles()
	s.scanMaps()
	if o.Attached {
		s.askForStats()
	} else {
		s.endCommand()
	}
	s.readOwnLogs()
	if s.tracer != nil {
		o.Lost = s.tracer.Stop(s.takeEvent)
	}

	var devices []string
	for _, log := range o.Logs {
		s.user(log.PID).Version = cmp.Or(log.Version, s.user(log.PID).Version)
		for _, file := range log.Files {
			s.ledger.usedByCuFile(file.Device, file.Inode)
			devices = gds.Union(devices, file.Device)
		}
		devices = gds.Union(devices, slices.Concat(log.Failures, log.Fallbacks)...)
	}
	for _, device := range slices.DeleteFunc(devices, func(d string) bool { return d == "" }) {
		o.Mounts = append(o.Mounts, s.ledger.placeOfDevice(device))
	}
	o.Counts = s.ledger.close()
	for _, pid := range slices.Sorted(maps.Keys(s.users)) {
		o.Users = append(o.Users, *s.users[pid])
	}
	return *o
}

func (s *Session) endCommand() {
	o := &s.seen
	s.follower.take(s.started)
	s.follower.finish()
	_ = os.RemoveAll(s.dir)
	o.Logs, o.LogExcerpt, o.LogLost = s.follower.parser.Finish().Processes, s.follower.excerpt.String(), s.follower.lost
	for _, m := range s.family.living() {
		if Running(m.pid) {
			o.Survivors++
		}
	}
	if s.tracer == nil {
		o.Totals = childTotals()
		o.Totals[gds.Write] -= min(s.follower.bytes, o.Totals[gds.Write])
	}
}

// readOwnLogs reads the logs that processes kept for themselves. Others may share such a log.
func (s *Session) readOwnLogs() {
	for _, pid := range slices.Sorted(maps.Keys(s.family.members)) {
		m := s.family.members[pid]
		if m.logFile == nil {
			continue
		}
		if s.users[pid] != nil {
			s.users[pid].OwnLog = m.ownLog
			s.readOwnLog(m)
		}
		_ = m.logFile.Close()
	}
}

func (s *Session) readOwnLog(m *member) {
	if info, err := m.logFile.Stat(); err != nil || !info.Mode().IsRegular() {
		return
	}
	text, _ := io.ReadAll(io.LimitReader(m.logFile, maxOwnLog))
	inner := m.pid // in a container, the log has the process's ID there
	for line := range strings.Lines(host.Live.Text(host.Proc(m.pid, "status"))) {
		if ids := strings.Fields(line); len(ids) > 1 && ids[0] == "NSpid:" {
			inner, _ = strconv.Atoi(ids[len(ids)-1])
		}
	}
	for _, p := range output.Parse(string(text)).Processes {
		if p.PID == inner {
			p.PID = m.pid
			s.seen.Logs = append(s.seen.Logs, p)
		}
	}
}
