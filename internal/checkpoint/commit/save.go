// Package commit holds the rules by which a staged save becomes a checkpoint.
//
// Its invariants hold wherever the process or the machine stops, and every
// function can be run again after a crash:
//
//  1. A file under its final name is whole.
//  2. A directory counts as a checkpoint only when it has its marker, and the marker
//     is written after everything it vouches for is durable.
//  3. A save never replaces one that was made after it.
//  4. Retention runs after a commit, counts only committed checkpoints and deletes
//     only files that gpufeed wrote, under the names it gave them.
package commit

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"path"
	"regexp"

	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Version is the version of the stored Save.
const Version = 1

// Save is a job's request for one checkpoint. The Python package writes it as JSON.
type Save struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Writer  string `json:"writer"` // the process that made it
	Time    int64  `json:"time_ns"`
	Path    string `json:"path"` // absolute, or an s3:// URL

	Slot string      `json:"slot,omitempty"` // the arena file that holds the image
	Size int64       `json:"size"`
	Mode fs.FileMode `json:"mode,omitempty"`
	// Replaces is the store.Info.Version of what was at Path when the job asked.
	Replaces string `json:"replaces,omitempty"`

	Keep   int    `json:"keep,omitempty"`
	Series string `json:"series,omitempty"` // by default, the name without its numbers
	Rank   int    `json:"rank,omitempty"`

	Shard  *Shard  `json:"shard,omitempty"`
	Folder *Folder `json:"folder,omitempty"`

	Buffer  string         `json:"buffer,omitempty"`
	Rate    float64        `json:"bytes_per_second,omitempty"`
	Grace   float64        `json:"grace_seconds,omitempty"`
	Timeout float64        `json:"timeout_seconds,omitempty"` // for the other ranks' parts
	S3      store.S3Config `json:"s3,omitzero"`
}

// Shard makes a Save one rank's part of the distributed checkpoint in the directory Path.
type Shard struct {
	Attempt string          `json:"attempt"` // the same on every rank, and never used again
	Ranks   int             `json:"ranks"`
	Items   json.RawMessage `json:"items"` // a list of format.Item
}

// Folder makes a Save a request to rename a directory to Path once it is complete.
type Folder struct {
	From  string   `json:"from"`
	Files []string `json:"files"` // names that other saves will put in it
}

// ParseSave decodes and checks a stored Save.
func ParseSave(data []byte) (Save, error) {
	var s Save
	if err := json.Unmarshal(data, &s); err != nil {
		return Save{}, fmt.Errorf("unreadable save record: %w", err)
	}
	if s.Version != Version {
		return Save{}, fmt.Errorf("the save record has version %d and this gpufeed reads version %d; use the gpufeed that wrote it", s.Version, Version)
	}
	valid := format.IsToken(s.ID) && format.IsToken(s.Writer) && (s.Slot == "" || format.IsToken(s.Slot)) &&
		(path.IsAbs(s.Path) || store.IsS3(s.Path)) && s.Size >= 0 && s.Keep >= 0 && s.Rank >= 0 &&
		(s.Buffer == "" || path.IsAbs(s.Buffer)) &&
		(s.Shard == nil || format.IsToken(s.Shard.Attempt) && s.Rank < s.Shard.Ranks && s.Shard.Ranks <= format.MaxRanks) &&
		(s.Folder == nil || s.Shard == nil && path.IsAbs(s.Folder.From) && path.IsAbs(s.Path))
	if !valid {
		return Save{}, fmt.Errorf("the save record for %q has an invalid field", s.Path)
	}
	return s, nil
}

var numbers = regexp.MustCompile(`[0-9]+`)

// Stamp is what the checkpoint will say about itself.
func (s Save) Stamp() format.Stamp {
	_, name := store.Split(s.Path)
	stamp := format.Stamp{ID: s.ID, Time: s.Time, Name: digest(name)}
	rank := s.Rank
	if s.Shard != nil {
		stamp.ID, stamp.Ranks, rank = s.Shard.Attempt, s.Shard.Ranks, 0
	}
	switch {
	case s.Keep == 0:
	case s.Series != "":
		stamp.Series = digest("named/" + s.Series)
	default:
		// Without the rank, rank0-step5.pt would count against rank1-step5.pt.
		stamp.Series = digest(fmt.Sprint(rank, "/", numbers.ReplaceAllString(name, "#")))
	}
	return stamp
}

func digest(s string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(s))) }

// State is how far a save has come.
type State string

// The states of a save, in order.
const (
	Staged     State = "staged"     // in shared memory
	Durable    State = "durable"    // in the local burst buffer
	Waiting    State = "waiting"    // at the destination, while other parts are not
	Committed  State = "committed"  // whole, durable and under its final name
	Superseded State = "superseded" // dropped, because something newer has its name
	Discarded  State = "discarded"  // dropped on request, or never completed by the other ranks
)

// Final reports whether nothing more will happen to the save.
func (s State) Final() bool { return s == Committed || s == Superseded || s == Discarded }

// Outcome is where a delivery ended.
type Outcome struct {
	State State
	Note  string // what it waits for, or what the user should know
}
