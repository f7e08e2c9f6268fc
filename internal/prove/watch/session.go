package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gpufeed/gpufeed/internal/gds/config"
	"github.com/gpufeed/gpufeed/internal/gds/survey"
	"github.com/gpufeed/gpufeed/internal/host"
	"github.com/gpufeed/gpufeed/internal/prove/trace"
)

// Evidence chooses how to watch.
type Evidence string

// The choices. Auto takes probes where they are permitted.
const (
	Auto   Evidence = "auto"
	Probes Evidence = "probes"
	Log    Evidence = "log"
)

// Options say how to watch.
type Options struct {
	Evidence Evidence
	// Data lists the absolute, resolved folders whose ordinary I/O counts. With none, all but code does.
	Data []string
	// Libraries are the copies of libcufile to probe before the job starts, likeliest first.
	Libraries []string
	// Stalled is told, once for each process, when libcufile has been starting for StartUpLimit.
	Stalled      func(pid int, lastMessage string)
	StartUpLimit time.Duration
}

// maxEarlyLibraries is small because each costs about a second to let go of. Any other is probed
// when a process starts it.
const maxEarlyLibraries = 2

// Session is a watch in progress.
type Session struct {
	options Options
	seen    Observation
	tracer  *trace.Tracer // nil without root
	ledger  *ledger
	family  *family
	users   map[int]*User
	began   time.Time

	// For a job that we start:
	dir      string
	follower *follower
	env      []string
	starting map[int]time.Time

	stop, stopped chan struct{}
}

func newSession(o Options, pid int) (*Session, error) {
	s := &Session{options: o, ledger: newLedger(o.Data), family: newFamily(), users: map[int]*User{}, starting: map[int]time.Time{}}
	s.seen.Data = o.Data
	var err error
	if s.tracer, err = trace.Start(pid); err != nil {
		if o.Evidence == Probes {
			return nil, fmt.Errorf("cannot use probes: %w; run as root, or leave out --evidence", err)
		}
		s.seen.NotTraced = err.Error()
	}
	s.seen.Traced = s.tracer != nil
	return s, nil
}

// Prepare gets ready to watch the next child of this process, which must be given Env. It takes
// CUFILE_LOGFILE_PATH out of this process's environment, as that would override the log's folder.
func Prepare(o Options) (*Session, error) {
	s, err := newSession(o, os.Getpid())
	if err != nil {
		return nil, err
	}
	s.family.refresh() // to know the strangers now, and not while the job is starting
	level := "TRACE"   // the only level that gives each transfer's direction, size and path
	if s.probing() {
		for _, library := range o.Libraries[:min(len(o.Libraries), maxEarlyLibraries)] {
			if _, err := s.tracer.Attach(library); err == nil {
				level = "INFO"
			}
		}
	}
	if err := s.configure(level); err != nil {
		s.Abandon()
		return nil, err
	}
	return s, nil
}

func (s *Session) probing() bool { return s.tracer != nil && s.options.Evidence != Log }

// configure writes the user's own settings, with the log and the statistics turned up.
func (s *Session) configure(level string) (err error) {
	if s.dir, err = os.MkdirTemp("", "gpufeed-prove-"); err != nil {
		return fmt.Errorf("cannot make a folder for cuFile's log: %w; set TMPDIR", err)
	}
	if s.dir, err = filepath.Abs(s.dir); err != nil {
		return err
	}
	settings, err := config.Load(host.Live, os.Environ()).Derive(map[string]any{"logging.dir": s.dir, "logging.level": level, "profile.cufile_stats": 3})
	if err != nil {
		return fmt.Errorf("libcufile would not start either: %w", err)
	}
	file := filepath.Join(s.dir, "cufile.json")
	s.follower = newFollower(s.dir)
	s.env = []string{config.PathVariable + "=" + file, "CUFILE_LOGGING_LEVEL=" + level, "CUFILE_STATS_LEVEL=3"}
	if err := os.Unsetenv("CUFILE_LOGFILE_PATH"); err != nil {
		return err
	}
	s.seen.ModuleBefore = survey.ModuleStats(host.Live)
	return os.WriteFile(file, settings, 0o600)
}

// Env is what to add to the child's environment.
func (s *Session) Env() []string { return s.env }

// Abandon undoes Prepare, when the child could not be started.
func (s *Session) Abandon() {
	if s.tracer != nil {
		s.tracer.Close()
	}
	if s.follower != nil {
		s.follower.finish()
	}
	_ = os.RemoveAll(s.dir)
}

// Begin starts to watch the child.
func (s *Session) Begin(pid int) {
	if s.tracer != nil {
		s.tracer.Forget(os.Getpid())
	}
	s.family.add(pid, 0)
	s.run()
}

// Attach starts to watch a running process and its descendants.
func Attach(pid int, o Options) (*Session, error) {
	if !Running(pid) {
		return nil, fmt.Errorf("no process %d is running", pid)
	}
	if _, err := os.ReadFile("/" + host.Proc(pid, "io")); err != nil {
		return nil, fmt.Errorf("cannot look into process %d: %w; run as its user or as root", pid, err)
	}
	s, err := newSession(o, pid)
	if err != nil {
		return nil, err
	}
	s.seen.Attached = true
	s.family.add(pid, 0)
	s.family.refresh()
	s.ledger.learnMounts(pid)
	for _, m := range s.family.living() {
		if s.tracer != nil {
			_ = s.tracer.Track(m.pid) // the table has room for far more than any job has
		}
		m.ownLog = ownLog(m.pid)
		m.moved, m.open = readMoved(host.Proc(m.pid, "io")), m.scanFiles(s.ledger, "")
		m.scanMaps(nil)
		s.probe(m)
	}
	s.askForStats()
	s.seen.ModuleBefore = survey.ModuleStats(host.Live)
	s.run()
	return s, nil
}

// Environ returns the environment that a process started with.
func Environ(pid int) []string {
	return strings.Split(host.Live.Text(host.Proc(pid, "environ")), "\x00")
}

// ownLog returns the log that a process's environment names, which may be called anything.
func ownLog(pid int) string {
	for _, pair := range Environ(pid) {
		if path, ok := strings.CutPrefix(pair, "CUFILE_LOGFILE_PATH="); ok && path != "" {
			if !filepath.IsAbs(path) {
				dir, _ := os.Readlink("/" + host.Proc(pid, "cwd"))
				path = filepath.Join(dir, path)
			}
			return path
		}
	}
	return ""
}
