package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"time"

	"github.com/gpufeed/gpufeed/internal/checkpoint/commit"
	"github.com/gpufeed/gpufeed/internal/store"
)

// Newest is the answer to Latest. Path is empty if nothing is committed.
type Newest struct {
	Schema int       `json:"schema"`
	Dir    string    `json:"dir"`
	Path   string    `json:"path,omitempty"`
	Time   time.Time `json:"time,omitzero"`
	// Pending counts this node's saves to the directory that are not committed.
	Pending int `json:"pending"`
}

// Latest finds the most recently saved checkpoint that gpufeed has committed in dir,
// among the names that match the glob. With no dir, it looks where the newest save that
// this node knows of went, or else in the working directory.
func (n Node) Latest(ctx context.Context, dir, glob string) (Newest, error) {
	if _, err := path.Match(glob, ""); err != nil {
		return Newest{}, fmt.Errorf("%q is not a valid pattern: %w", glob, err)
	}
	if dir == "" {
		dir = "."
		if all, _ := n.Status(ctx, nil); len(all.Saves) > 0 {
			dir, _ = store.Split(all.Saves[len(all.Saves)-1].Path)
		}
	}
	here, _ := n.Status(ctx, Filter{dir}) // an unusable arena holds nothing of ours
	newest := Newest{Schema: Schema, Dir: dir, Pending: here.Pending}
	st, err := storeOf(dir)
	if err != nil {
		return newest, err
	}
	found, err := commit.List(ctx, st, dir, func(name string) bool {
		matched, _ := path.Match(glob, name)
		return matched
	})
	if len(found) > 0 {
		newest.Path, newest.Time = store.Join(dir, found[0].Name), time.Unix(0, found[0].Stamp.Time).UTC()
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil // a first run has no directory yet
	}
	return newest, err
}
