package store

import (
	"bytes"
	"context"
	"crypto/md5" //nolint:gosec // S3's own transfer checksum
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

// S3 stores files in the buckets of one server.
type S3 struct{ core *minio.Core }

const (
	s3Piece    = 16 << 20
	s3Writers  = 8
	s3MaxParts = 10000
	// s3Patience bounds each request, so a dead connection fails and is retried.
	s3Patience = 10 * time.Minute
)

func splitURL(location string) (bucket, key string) {
	bucket, key, _ = strings.Cut(strings.TrimPrefix(location, s3Scheme), "/")
	return bucket, key
}

func s3Error(op, location string, err error) error {
	if err == nil {
		return nil
	}
	if r := minio.ToErrorResponse(err); r.StatusCode == http.StatusNotFound && r.Code == minio.NoSuchKey {
		err = fs.ErrNotExist
	}
	return &fs.PathError{Op: op, Path: location, Err: err}
}

func contentMD5(data []byte) string {
	sum := md5.Sum(data) //nolint:gosec // S3's own transfer checksum
	return base64.StdEncoding.EncodeToString(sum[:])
}

// Put uploads src; the server checks each piece against its MD5.
func (s *S3) Put(ctx context.Context, name string, src *io.SectionReader, opts Options) error {
	if src.Size() > s3Piece {
		return s.putParts(ctx, name, src, opts)
	}
	data := make([]byte, src.Size())
	if _, err := io.ReadFull(io.NewSectionReader(src, 0, src.Size()), data); err != nil {
		return fmt.Errorf("read the source: %w", err)
	}
	if err := opts.pace(ctx, len(data)); err != nil {
		return err
	}
	if err := opts.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s3Patience)
	defer cancel()
	bucket, key := splitURL(name)
	if _, err := s.core.PutObject(ctx, bucket, key, bytes.NewReader(data), src.Size(), contentMD5(data), "",
		minio.PutObjectOptions{DisableContentSha256: true}); err != nil {
		return s3Error("upload", name, err)
	}
	opts.progress(len(data))
	return nil
}

func (s *S3) putParts(ctx context.Context, name string, src *io.SectionReader, opts Options) (err error) {
	bucket, key := splitURL(name)
	upload, err := s.core.NewMultipartUpload(ctx, bucket, key, minio.PutObjectOptions{})
	if err != nil {
		return s3Error("upload", name, err)
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_ = s.core.AbortMultipartUpload(ctx, bucket, key, upload) // or the bucket's lifecycle rule does
		}
	}()

	size := max(s3Piece, (src.Size()+s3MaxParts-1)/s3MaxParts)
	parts := make([]minio.CompletePart, (src.Size()+size-1)/size)
	err = eachPiece(ctx, src, size, s3Writers, opts, func(ctx context.Context, piece []byte, offset int64) error {
		ctx, cancel := context.WithTimeout(ctx, s3Patience)
		defer cancel()
		body := lend(piece)
		defer body.takeBack()
		i := int(offset / size)
		part, err := s.core.PutObjectPart(ctx, bucket, key, upload, i+1, io.NewSectionReader(body, 0, int64(len(piece))),
			int64(len(piece)), minio.PutObjectPartOptions{Md5Base64: contentMD5(piece), DisableContentSha256: true})
		parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: part.ETag}
		return s3Error("upload", name, err)
	})
	if err != nil {
		return err
	}
	if err := opts.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, s3Patience)
	defer cancel()
	_, err = s.core.CompleteMultipartUpload(ctx, bucket, key, upload, parts, minio.PutObjectOptions{})
	return s3Error("upload", name, err)
}

// Open pins the object's current version: reads fail if it is replaced meanwhile.
func (s *S3) Open(ctx context.Context, name string) (Object, error) {
	bucket, key := splitURL(name)
	if key == "" || strings.HasSuffix(key, "/") {
		return nil, fmt.Errorf("%s: %w", name, ErrNotFile)
	}
	info, err := s.core.StatObject(ctx, bucket, key, minio.StatObjectOptions{})
	if err != nil {
		return nil, s3Error("open", name, err)
	}
	read := func(p []byte, offset int64) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, s3Patience)
		defer cancel()
		var opts minio.GetObjectOptions
		if err := errors.Join(opts.SetRange(offset, offset+int64(len(p))-1), opts.SetMatchETag(info.ETag)); err != nil {
			return 0, err
		}
		body, _, _, err := s.core.GetObject(ctx, bucket, key, opts)
		if err != nil {
			return 0, s3Error("read", name, err)
		}
		defer body.Close()
		n, err := io.ReadFull(body, p)
		return n, s3Error("read", name, err)
	}
	return s3Object{read, Info{Size: info.Size, ModTime: info.LastModified}}, nil
}

type s3Object struct {
	read func(p []byte, offset int64) (int, error)
	info Info
}

func (o s3Object) Info() Info   { return o.info }
func (o s3Object) Close() error { return nil }

func (o s3Object) ReadAt(p []byte, offset int64) (n int, err error) {
	if available := min(int64(len(p)), o.info.Size-offset); available > 0 {
		n, err = o.read(p[:available], offset)
	}
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// List treats the slashes in keys as directories.
func (s *S3) List(ctx context.Context, dir string) ([]Entry, error) {
	bucket, prefix := splitURL(Join(dir, ""))
	ctx, cancel := context.WithTimeout(ctx, s3Patience)
	defer cancel()
	var entries []Entry
	for object := range s.core.ListObjectsIter(ctx, bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, s3Error("list", dir, object.Err)
		}
		if name, isDir := strings.CutSuffix(strings.TrimPrefix(object.Key, prefix), "/"); name != "" {
			entries = append(entries, Entry{Name: name, Dir: isDir, File: !isDir})
		}
	}
	return entries, ctx.Err()
}

// Remove deletes an object.
func (s *S3) Remove(ctx context.Context, name string) error {
	bucket, key := splitURL(name)
	return s3Error("remove", name, s.core.RemoveObject(ctx, bucket, key, minio.RemoveObjectOptions{}))
}

// Sync has nothing to do: S3 acknowledges only what is durable.
func (*S3) Sync(context.Context, string) error { return nil }

// loan lets net/http read a buffer. A failed request may go on reading its body after
// the call has returned, and by then the buffer is unmapped.
type loan struct {
	mu   sync.Mutex
	data []byte
}

func lend(data []byte) *loan { return &loan{data: data} }

func (l *loan) takeBack() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = nil
}

func (l *loan) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return bytes.NewReader(l.data).ReadAt(p, offset)
}
