package slowfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node is a loopback node whose operations first suffer the mount's faults.
type node struct {
	*fs.LoopbackNode
	mount *Mount
}

func (n *node) WrapChild(_ context.Context, child fs.InodeEmbedder) fs.InodeEmbedder {
	return &node{LoopbackNode: child.(*fs.LoopbackNode), mount: n.mount}
}

func (n *node) suffer(op Op, name string, size int) syscall.Errno {
	return n.mount.suffer(op, func() string {
		path := n.Path(nil)
		if path != "" && name != "" {
			path += "/"
		}
		return path + name
	}, size)
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	if errno := n.suffer(Stat, name, 0); errno != 0 {
		return nil, errno
	}
	return n.LoopbackNode.Lookup(ctx, name, out)
}

func (n *node) Statfs(ctx context.Context, out *fuse.StatfsOut) syscall.Errno {
	if errno := n.suffer(Stat, "", 0); errno != 0 {
		return errno
	}
	return n.LoopbackNode.Statfs(ctx, out)
}

func (n *node) OpendirHandle(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if errno := n.suffer(Stat, "", 0); errno != 0 {
		return nil, 0, errno
	}
	return n.LoopbackNode.OpendirHandle(ctx, flags)
}

// The backing file is opened without O_DIRECT, because FUSE's buffers are not aligned.

func (n *node) Open(ctx context.Context, flags uint32) (fs.FileHandle, uint32, syscall.Errno) {
	if errno := n.suffer(Open, "", 0); errno != 0 {
		return nil, 0, errno
	}
	handle, _, errno := n.LoopbackNode.Open(ctx, flags&^syscall.O_DIRECT)
	return wrap(handle), n.openFlags(), errno
}

func (n *node) Create(ctx context.Context, name string, flags, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	if errno := n.suffer(Open, name, 0); errno != 0 {
		return nil, nil, 0, errno
	}
	inode, handle, _, errno := n.LoopbackNode.Create(ctx, name, flags&^syscall.O_DIRECT, mode, out)
	return inode, wrap(handle), n.openFlags(), errno
}

func (n *node) openFlags() uint32 {
	n.mount.mu.Lock()
	defer n.mount.mu.Unlock()
	if n.mount.faults.Cached {
		return 0
	}
	return fuse.FOPEN_DIRECT_IO
}

func (n *node) Read(ctx context.Context, handle fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	result, errno := handle.(file).Read(ctx, dest, offset)
	if errno != 0 {
		return nil, errno
	}
	data, status := result.Bytes(dest)
	if !status.Ok() {
		return nil, syscall.Errno(status)
	}
	if len(data) > 0 { // the read that finds the end of the file is free
		if errno = n.suffer(Read, "", len(data)); errno != 0 {
			return nil, errno
		}
	}
	return fuse.ReadResultData(data), 0
}

func (n *node) Write(ctx context.Context, handle fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	if errno := n.suffer(Write, "", len(data)); errno != 0 {
		return 0, errno
	}
	return handle.(file).Write(ctx, data, offset)
}

func (n *node) Fsync(ctx context.Context, handle fs.FileHandle, flags uint32) syscall.Errno {
	if errno := n.suffer(Sync, "", 0); errno != 0 {
		return errno
	}
	if f, ok := handle.(file); ok {
		return f.Fsync(ctx, flags)
	}
	return 0
}

func (n *node) CopyFileRange(context.Context, fs.FileHandle, uint64, *fs.Inode, fs.FileHandle, uint64, uint64, uint64) (uint32, syscall.Errno) {
	return 0, syscall.ENOSYS // so that copies suffer too
}

// file is a loopback file without kernel passthrough, which would go round the faults.
type file interface {
	fs.FileReader
	fs.FileWriter
	fs.FileReleaser
	fs.FileFlusher
	fs.FileFsyncer
	fs.FileGetattrer
	fs.FileSetattrer
	fs.FileAllocater
	fs.FileLseeker
}

func wrap(handle fs.FileHandle) fs.FileHandle {
	if f, ok := handle.(file); ok {
		return &struct{ file }{f}
	}
	return nil
}
