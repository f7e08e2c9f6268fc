package commit

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/gpufeed/gpufeed/internal/store"
)

// Buffer is one job's directory on a local disk, where saves outlast a reboot until
// they are committed. A save is in it once its record is; the image comes first.
type Buffer struct {
	Store store.Dir
	Dir   string
}

const (
	bufferRecord = ".save"
	bufferImage  = ".image"
)

// Land makes a save and its sealed image durable. A Folder has no image.
func (b Buffer) Land(ctx context.Context, s Save, image *io.SectionReader) error {
	if err := b.Store.MakeDir(b.Dir, 0o700); err != nil {
		return err
	}
	opts := store.Options{ID: s.ID, Mode: 0o600}
	if image != nil {
		if err := b.Store.Put(ctx, store.Join(b.Dir, s.ID+bufferImage), image, opts); err != nil {
			return err
		}
	}
	record, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return b.Store.Put(ctx, store.Join(b.Dir, s.ID+bufferRecord), store.Bytes(record), opts)
}

// Image opens a landed save's bytes.
func (b Buffer) Image(ctx context.Context, s Save) (store.Object, error) {
	return b.Store.Open(ctx, store.Join(b.Dir, s.ID+bufferImage))
}

// Saves lists what has landed and has not been released.
func (b Buffer) Saves(ctx context.Context) ([]Save, error) {
	entries, err := b.Store.List(ctx, b.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var saves []Save
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name, bufferRecord) {
			continue
		}
		data, readErr := store.ReadFile(ctx, b.Store, store.Join(b.Dir, entry.Name), maxReceipt)
		if errors.Is(readErr, fs.ErrNotExist) {
			continue
		}
		if readErr != nil {
			return nil, readErr
		}
		s, err := ParseSave(data)
		if err != nil {
			return nil, &fs.PathError{Op: "read", Path: store.Join(b.Dir, entry.Name), Err: err}
		}
		saves = append(saves, s)
	}
	return saves, err
}

// Release removes a save that the destination no longer needs from here.
func (b Buffer) Release(ctx context.Context, id string) error {
	if err := b.Store.Remove(ctx, store.Join(b.Dir, id+bufferRecord)); err != nil {
		return err
	}
	if err := b.Store.Sync(ctx, b.Dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(
		b.Store.Remove(ctx, store.Join(b.Dir, id+bufferImage)),
		b.Store.Remove(ctx, store.Join(b.Dir, store.TempName(id))))
}

// Sweep removes what a crash left of saves that never landed or were half released,
// and the directory if that empties it. Nothing may be landing meanwhile.
func (b Buffer) Sweep(ctx context.Context) {
	entries, _ := b.Store.List(ctx, b.Dir)
	for _, entry := range entries {
		id, isImage := strings.CutSuffix(entry.Name, bufferImage)
		if store.IsTemp(entry.Name) || isImage && !slices.Contains(entries, store.Entry{Name: id + bufferRecord, File: true}) {
			_ = b.Store.Remove(ctx, store.Join(b.Dir, entry.Name))
		}
	}
	_ = b.Store.Remove(ctx, b.Dir)
}
