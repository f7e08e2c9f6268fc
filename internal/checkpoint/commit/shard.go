package commit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpufeed/gpufeed/internal/checkpoint/format"
	"github.com/gpufeed/gpufeed/internal/store"
)

// A sharded checkpoint is committed through its directory alone. Each rank makes its
// data durable and then a receipt; whoever sees every receipt writes the marker. Names
// carry the attempt, so parts of different tries never mix and the checkpoint that is
// being replaced stays whole until the marker changes.

// ShardMarker is the file that commits a sharded checkpoint.
const ShardMarker = ".metadata"

// ShardFile names one rank's data.
func ShardFile(attempt string, rank int) string { return fmt.Sprintf("__%d_%s.distcp", rank, attempt) }

// IsShardFile reports whether name is one that ShardFile gives.
func IsShardFile(name string) bool {
	m := shardName.FindStringSubmatch(name)
	return m != nil && m[3] == "distcp"
}

func receiptFile(attempt string, rank int) string {
	return fmt.Sprintf("__%d_%s.receipt", rank, attempt)
}

var shardName = regexp.MustCompile(`^__([0-9]+)_(gf-[0-9a-z]+)\.(distcp|receipt)$`)

const maxReceipt = 256 << 20

type receipt struct {
	Version int             `json:"version"`
	Time    int64           `json:"time_ns"`
	Items   json.RawMessage `json:"items"`
}

func deliverShard(ctx context.Context, st store.Store, s Save, image *io.SectionReader, opts store.Options) (Outcome, error) {
	stamp, _, err := readStamp(ctx, st, store.Join(s.Path, ShardMarker))
	if err == nil && stamp.ID == s.Shard.Attempt {
		return gather(ctx, st, s, true) // an earlier try got this far
	}
	if dir, ok := st.(store.Dir); ok {
		if err := dir.MakeDir(s.Path, dirMode(s.Mode)); err != nil {
			return Outcome{}, err
		}
	}
	if err := st.Put(ctx, store.Join(s.Path, ShardFile(s.Shard.Attempt, s.Rank)), image, opts); err != nil {
		return Outcome{}, err
	}
	data, err := json.Marshal(receipt{Version, s.Time, s.Shard.Items})
	if err != nil {
		return Outcome{}, err
	}
	name := store.Join(s.Path, receiptFile(s.Shard.Attempt, s.Rank))
	if err := st.Put(ctx, name, store.Bytes(data), store.Options{ID: s.ID, Mode: s.Mode}); err != nil {
		return Outcome{}, err
	}
	return gather(ctx, st, s, true)
}

// dirMode lets whoever may read a file enter its directory.
func dirMode(file fs.FileMode) fs.FileMode { return 0o700 | file | (file&0o044)>>2 }

// gather commits the checkpoint if every part is in. Only a lead writes the marker,
// so that a thousand waiting ranks do not each read a thousand receipts.
func gather(ctx context.Context, st store.Store, s Save, lead bool) (Outcome, error) {
	// List before reading the marker: receipts are removed only after it is written.
	entries, err := st.List(ctx, s.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, err
	}
	current, _, err := readStamp(ctx, st, store.Join(s.Path, ShardMarker))
	if err != nil && !absent(err) {
		return Outcome{}, err
	}
	if current.ID == s.Shard.Attempt {
		return finishShards(ctx, st, s, current, lead)
	}
	present := map[int]bool{}
	for _, entry := range entries {
		if m := shardName.FindStringSubmatch(entry.Name); m != nil && m[2] == s.Shard.Attempt && m[3] == "receipt" {
			rank, _ := strconv.Atoi(m[1])
			present[rank] = true
		}
	}
	if !present[s.Rank] {
		return Outcome{Superseded, "a newer checkpoint replaced this one, or its directory was removed"}, nil
	}
	if note := describeMissing(present, s.Shard.Ranks); note != "" {
		return Outcome{Waiting, note}, nil
	}
	pending := Outcome{Waiting, "every rank's part is in"}
	if !lead {
		return pending, nil
	}
	stamp, err := writeMarker(ctx, st, s)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return pending, nil // another lead has finished and removed the receipts
	case errors.Is(err, errNewerSave):
		return Outcome{Superseded, err.Error()}, removeShards(ctx, st, s.Path, func(attempt, _ string) bool { return attempt == s.Shard.Attempt })
	case err != nil && !errors.Is(err, errAlreadyThere):
		return Outcome{}, err
	}
	return finishShards(ctx, st, s, stamp, true)
}

func describeMissing(present map[int]bool, ranks int) string {
	var missing []int
	for rank := range ranks {
		if !present[rank] {
			missing = append(missing, rank)
		}
	}
	if len(missing) == 0 {
		return ""
	}
	note := fmt.Sprintf("%d of %d ranks' parts are in; missing %v", ranks-len(missing), ranks, missing[:min(8, len(missing))])
	if len(missing) > 8 {
		note += " and more"
	}
	return note
}

// writeMarker gives the checkpoint rank 0's time, so that every lead writes the same bytes.
func writeMarker(ctx context.Context, st store.Store, s Save) (format.Stamp, error) {
	stamp := s.Stamp()
	parts := make([]format.Part, s.Shard.Ranks)
	var group errgroup.Group
	group.SetLimit(16)
	for rank := range parts {
		group.Go(func() error {
			r, err := readReceipt(ctx, st, s.Path, s.Shard.Attempt, rank)
			if err != nil {
				return err
			}
			if rank == 0 {
				stamp.Time = r.Time
			}
			parts[rank].File = ShardFile(s.Shard.Attempt, rank)
			return json.Unmarshal(r.Items, &parts[rank].Items)
		})
	}
	if err := group.Wait(); err != nil {
		return stamp, err
	}
	data, err := format.Metadata(parts)
	if err != nil {
		return stamp, err
	}
	if data, err = format.AppendStamp(data, stamp); err != nil {
		return stamp, err
	}
	marker := store.Join(s.Path, ShardMarker)
	return stamp, st.Put(ctx, marker, store.Bytes(data), store.Options{ID: s.ID, Mode: s.Mode, Check: func() error {
		current, info, err := readStamp(ctx, st, marker)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			// While we were slow, it may have been committed by another lead and retired.
			_, err := readReceipt(ctx, st, s.Path, s.Shard.Attempt, s.Rank)
			return err
		case errors.Is(err, format.ErrNoStamp) && info.ModTime.After(time.Unix(0, s.Time).Add(clockSlack)) && info.Version() != s.Replaces:
			return errNewerSave // PyTorch's own writer has been here since
		case absent(err):
			return nil
		case err != nil:
			return err
		case current.ID == stamp.ID:
			return errAlreadyThere
		case current.After(stamp):
			return errNewerSave
		}
		return nil
	}})
}

func readReceipt(ctx context.Context, st store.Store, dir, attempt string, rank int) (receipt, error) {
	name := store.Join(dir, receiptFile(attempt, rank))
	data, err := store.ReadFile(ctx, st, name, maxReceipt)
	if err != nil {
		return receipt{}, err
	}
	var r receipt
	if err := json.Unmarshal(data, &r); err != nil || r.Version != Version {
		return receipt{}, fmt.Errorf("%s is not a version %d receipt", name, Version)
	}
	return r, nil
}

// finishShards runs once the marker names this attempt. A lead also clears away the
// receipts and the attempts that this one has overtaken.
func finishShards(ctx context.Context, st store.Store, s Save, stamp format.Stamp, lead bool) (Outcome, error) {
	if err := st.Sync(ctx, s.Path); err != nil {
		return Outcome{}, err
	}
	if !lead {
		return Outcome{State: Committed}, nil
	}
	older := map[string]bool{}
	err := removeShards(ctx, st, s.Path, func(attempt, kind string) bool {
		if attempt == stamp.ID {
			return kind == "receipt"
		}
		if _, known := older[attempt]; !known {
			// An attempt without rank 0's part has no time yet, and may be the next one.
			other, _, err := readStamp(ctx, st, store.Join(s.Path, ShardFile(attempt, 0)))
			older[attempt] = err == nil && stamp.After(other)
		}
		return older[attempt]
	})
	if err != nil {
		return Outcome{Committed, "the parts it replaced were not removed: " + err.Error()}, nil //nolint:nilerr // the checkpoint is safe
	}
	return committed(ctx, st, s), nil
}

// removeShards deletes receipts before data, so that no receipt vouches for a missing
// file, and rank 0's data last, since it dates the attempt for the next clean-up.
func removeShards(ctx context.Context, st store.Store, dir string, doomed func(attempt, kind string) bool) error {
	entries, err := st.List(ctx, dir)
	if err != nil {
		return err
	}
	var rounds [3][]string
	for _, entry := range entries {
		switch m := shardName.FindStringSubmatch(entry.Name); {
		case m == nil || !doomed(m[2], m[3]):
		case m[3] == "receipt":
			rounds[0] = append(rounds[0], entry.Name)
		case m[1] != "0":
			rounds[1] = append(rounds[1], entry.Name)
		default:
			rounds[2] = append(rounds[2], entry.Name)
		}
	}
	for _, names := range rounds {
		for _, name := range names {
			if err := st.Remove(ctx, store.Join(dir, name)); err != nil {
				return err
			}
		}
		if len(names) > 0 {
			if err := st.Sync(ctx, dir); err != nil {
				return err
			}
		}
	}
	return nil
}
