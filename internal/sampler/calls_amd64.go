package sampler

import "golang.org/x/sys/unix"

// legacyKindOf knows the older calls that arm64 never had.
func legacyKindOf(number int64) callKind {
	switch number {
	case unix.SYS_OPEN, unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_ACCESS, unix.SYS_READLINK:
		return inspectsPath
	case unix.SYS_GETDENTS:
		return inspectsFD
	case unix.SYS_POLL:
		return polls
	case unix.SYS_SELECT:
		return selects
	case unix.SYS_EPOLL_WAIT:
		return epolls
	}
	return unknownCall
}
