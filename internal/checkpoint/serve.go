package checkpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/checkpoint/drain"
	"github.com/gpufeed/gpufeed/internal/checkpoint/spool"
	"github.com/gpufeed/gpufeed/internal/store"
)

// linger outlasts the minute for which NFS may hide another node's new file.
const linger = 2 * time.Minute

// StartDrainer makes sure that the spool in dir has a drainer, which is this program
// run again in a session of its own, holding none of the caller's files.
func StartDrainer(dir string) error {
	if (spool.Spool{Dir: dir}).Ring(spool.Look) {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	cmd := exec.Command(self, "checkpoint", "internal", "serve", dir)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = "/", w, &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	_ = w.Close()
	if err != nil {
		return fmt.Errorf("start the drainer: %w", err)
	}
	go func() { _ = cmd.Wait() }()
	// The drainer closes its stderr in silence once it is listening.
	_ = r.SetReadDeadline(time.Now().Add(2 * time.Minute))
	complaint, err := io.ReadAll(r)
	if complaint = bytes.TrimPrefix(bytes.TrimSpace(complaint), []byte("gpufeed: ")); len(complaint) > 0 {
		err = errors.New(string(complaint))
	}
	if err != nil {
		return fmt.Errorf("start the drainer: %w", err)
	}
	return nil
}

// Serve turns this process into the drainer of the spool in dir.
func Serve(ctx context.Context, dir string) error {
	if err := spool.CheckPrivate(filepath.Dir(dir)); err != nil {
		return err
	}
	unix.Umask(0) // each save carries its trainer's own
	// Schedulers send their warnings to every process of a job.
	signal.Ignore(syscall.SIGHUP, syscall.SIGINT, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)
	terminated, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	err := drain.Run(ctx, spool.Spool{Dir: dir}, drain.Options{
		Stores: store.For, Terminate: terminated.Done(), Linger: linger,
		Ready: func() {
			if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil {
				_ = unix.Dup3(int(null.Fd()), unix.Stderr, 0)
				_ = null.Close()
			}
		},
	})
	if errors.Is(err, spool.ErrServed) || errors.Is(err, fs.ErrNotExist) {
		return nil // someone else has the work, or has finished it
	}
	return err
}

// CommitNow commits a save from the image in a file and returns when it is durable.
func CommitNow(ctx context.Context, record io.Reader, image string, adopt bool) (spool.Status, error) {
	data, err := io.ReadAll(record)
	if err != nil {
		return spool.Status{}, err
	}
	save, err := commit.ParseSave(data)
	if err != nil {
		return spool.Status{}, err
	}
	st, err := store.For(save.Path, save.S3)
	if err != nil {
		return spool.Status{}, err
	}
	if save.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(save.Timeout*float64(time.Second)))
		defer cancel()
	}
	outcome, err := drain.Once(ctx, st, save, image, adopt)
	return spool.Status{
		State: outcome.State, Note: outcome.Note, Written: save.Size,
		CommittedSeconds: time.Since(time.Unix(0, save.Time)).Seconds(),
	}, err
}

// Fetch copies a checkpoint file, usually from S3, to a local path.
func Fetch(ctx context.Context, location, path string) error {
	st, err := storeOf(location)
	if err != nil {
		return err
	}
	o, err := st.Open(ctx, location)
	if err != nil {
		return err
	}
	defer o.Close()
	return store.Dir{FS: store.OS{}}.Put(ctx, path, store.Reader(o), store.Options{ID: fmt.Sprint(os.Getpid()), Mode: 0o600})
}

func storeOf(location string) (store.Store, error) {
	return store.For(location, store.S3Config{}.WithEnvironment())
}
