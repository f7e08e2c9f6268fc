package profile

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"time"

	"github.com/gpufeed/gpufeed/internal/cluster"
)

// Runs is the folder, under the working directory, for recordings that were not given one.
const Runs = "gpufeed-runs"

// DefaultDirs returns where to record, and where to fall back to in a read-only folder.
func DefaultDirs(task cluster.Place) []string {
	name := runName(task)
	return []string{filepath.Join(Runs, name), filepath.Join(os.TempDir(), "gpufeed-"+name), filepath.Join("/dev/shm", "gpufeed-"+name)}
}

// runName is new for each launch, and where the launcher allows, the same for all its tasks and across requeues.
func runName(task cluster.Place) string {
	digest := func(of ...any) string {
		return fmt.Sprintf("%s-%08x", task.Launcher, crc32.ChecksumIEEE(fmt.Append(nil, of...)))
	}
	switch job, step := os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID"); {
	case task.Launcher == "":
	case task.Launcher == "mpirun" && os.Getenv("OMPI_COMM_WORLD_RANK") != "": // inside Slurm, only its remote tasks have a step
		return digest(task.Job)
	case job != "" && step != "" && task.Size > 1:
		return filepath.Base("slurm-" + job + "." + step)
	case task.OneHost && task.Size > 1: // torchrun's defaults are the same for every launch
		return digest(task.Job, os.Getppid(), time.Now().Format(time.DateOnly))
	}
	return fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid())
}

// Latest returns the recording in Runs that changed last.
func Latest() (string, error) {
	entries, _ := os.ReadDir(Runs)
	var latest string
	var at time.Time
	for _, e := range entries {
		if info, err := e.Info(); err == nil && e.IsDir() && !info.ModTime().Before(at) {
			latest, at = filepath.Join(Runs, e.Name()), info.ModTime()
		}
	}
	if latest == "" {
		return "", errors.New("there is no recording in ./" + Runs + ": name one, or make one with 'gpufeed run -- python train.py'")
	}
	return latest, nil
}
