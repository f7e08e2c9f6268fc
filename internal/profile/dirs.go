package profile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

// Runs is the folder, under the working directory, for recordings that were not given one.
const Runs = "gpufeed-runs"

// DefaultDirs returns where to record, and where to fall back to in a read-only folder.
// The tasks of one Slurm step agree on the name, so that their parts make one recording.
func DefaultDirs() []string {
	name := fmt.Sprintf("%s-%d", time.Now().Format("20060102-150405"), os.Getpid())
	if job, step := os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID"); job != "" && step != "" && os.Getenv("SLURM_STEP_NUM_TASKS") != "1" {
		name = filepath.Base("slurm-" + job + "." + step)
	}
	return []string{filepath.Join(Runs, name), filepath.Join(os.TempDir(), "gpufeed-"+name), filepath.Join("/dev/shm", "gpufeed-"+name)}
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
