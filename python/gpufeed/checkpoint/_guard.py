"""Keeps code written for torch.save correct, by making it wait for the saves it depends on.

Such code takes a checkpoint to exist once `save` returns: it loads it, renames it, or removes
the one before. An audit hook sees those calls first. `os.stat` has no audit event, so it is
wrapped.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from gpufeed.checkpoint._handle import Handle
    from gpufeed.checkpoint._session import Session

_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors", ".bin", ".distcp", ".metadata", ".tar")

# For each audit event: what it does to which argument, and where that argument's dir_fd is.
_EVENTS: dict[str, tuple[tuple[str, int, int | None], ...]] = {
    "open": (("use", 0, None),),
    "os.chmod": (("use", 0, 2),),
    "os.chown": (("use", 0, 3),),
    "os.utime": (("use", 0, 3),),
    "os.mkdir": (("use", 0, 2),),
    "os.link": (("use", 0, 2),),
    "os.symlink": (("use", 0, None),),
    "os.listdir": (("list", 0, None),),
    "os.scandir": (("list", 0, None),),
    "os.truncate": (("destroy", 0, None),),
    "os.remove": (("destroy", 0, 1),),
    "os.rmdir": (("destroy", 0, 1),),
    "os.rename": (("destroy", 0, 2), ("destroy", 1, 3)),
    "shutil.rmtree": (("destroy", 0, 1),),
    "subprocess.Popen": (("run", 1, None),),
    "os.system": (("run", 0, None),),
}


class _Thread(threading.local):
    suspended = False


_thread = _Thread()
_session: Session | None = None


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """Let this thread's file operations through unchecked."""
    before, _thread.suspended = _thread.suspended, True
    try:
        yield
    finally:
        _thread.suspended = before


def watch(session: Session | None) -> None:
    """Guard this session's saves from now on."""
    global _session
    _session = session
    if session is not None:
        _install()


@functools.cache
def _install() -> None:
    sys.addaudithook(_audit)
    guarded = _Guarded(os.stat, "os", "stat")
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if os.stat in supported:
            supported.add(guarded)
    os.stat = guarded


@functools.cache
def watch_safetensors() -> None:
    """safetensors opens files from Rust, out of the audit hook's sight."""
    with contextlib.suppress(ImportError):
        import safetensors.torch

        for module in (safetensors, safetensors.torch):
            module.safe_open = _Guarded(module.safe_open, module.__name__, "safe_open")


class _Guarded:
    """A function whose first argument is a path. Like a builtin, it binds to no instance."""

    def __init__(self, function: Callable[..., Any], module: str, name: str) -> None:
        self.__wrapped__, self.__module__, self.__name__ = function, module, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (
            _session is not None
            and _session.unsettled
            and not _thread.suspended
            and not _bystander()
        ):
            path = args[0] if args else kwargs.get("path", kwargs.get("filename"))
            _check(_session, "use", path, kwargs.get("dir_fd"))
        return self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or _session is None or not _session.unsettled or _thread.suspended:
        return
    for action, path, dir_fd in _EVENTS[event]:
        if action == "list" and _bystander():
            return
        fd = args[dir_fd] if dir_fd is not None and dir_fd < len(args) else None
        _check(_session, action, args[path], fd)


def _bystander() -> bool:
    """Whether the caller only looks: an import listing the script's directory, or `gpufeed run`."""
    caller = sys._getframe(1).f_back
    module = str(caller.f_globals.get("__name__")) if caller is not None else ""
    return module.startswith(("importlib.", "_frozen_importlib", "gpufeed._probe"))


def _check(session: Session, action: str, target: Any, dir_fd: int | None) -> None:
    with suspended():
        saves = session.unsettled
        if action == "run":
            session.wait([save for save in saves if _named_in(target, save)])
            return
        path = _text("." if target is None else target, dir_fd)
        if path is None:
            return
        if action == "use":
            # Most opens are of dataset files, which must cost no system call.
            near = [s for s in saves if s._name in path or os.path.basename(s.path) in path]
            if near:
                real = os.path.realpath(path)
                session.wait([s for s in near if _within(real, s.path) and not s._written_off()])
        elif action == "list":
            real = os.path.realpath(path)
            session.settle([s for s in saves if real in (s.path, os.path.dirname(s.path))])
        else:
            _before_destroying(session, path)


def _before_destroying(session: Session, path: str) -> None:
    parent, name = os.path.split(path.rstrip("/") or "/")
    real = os.path.normpath(os.path.join(os.path.realpath(parent), name))
    saves = session.unsettled
    needed = [
        save
        for save in saves
        if _within(real, save.path)
        or _within(save.path, real)
        or (not session.overtaken(save) and _may_be_older(real, save.path, session.saved))
    ]
    session.wait(needed)
    # A neighbour, such as a file that names the latest step, waits its turn. But it is let
    # through when the save has failed, since removing it may be the cure for a full disk.
    session.settle([s for s in saves if os.path.dirname(s.path) == os.path.dirname(real)])


def _may_be_older(path: str, saving: str, saved: set[str]) -> bool:
    suffix = os.path.splitext(saving)[1]
    return (
        path in saved
        or path.endswith(_SUFFIXES)
        or (suffix not in ("", ".tmp") and path.endswith(suffix))
        or _within(shape(saving), shape(path))  # step-#, or a directory above it
    )


def shape(path: str) -> str:
    """What the names of successive checkpoints have in common."""
    return re.sub(r"\d+", "#", path)


def _within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def _named_in(command: Any, save: Handle) -> bool:
    words = command if isinstance(command, (list, tuple)) else [command]
    line = " ".join(_text(word, None) or "" for word in words)
    directory = os.path.basename(os.path.dirname(save.path))
    names = "|".join(re.escape(shape(name)) for name in (save._name, directory) if name)
    return re.search(rf"(?<![\w.-])({names})(?![\w.-])", shape(line)) is not None


def _text(target: Any, dir_fd: int | None) -> str | None:
    try:
        path = os.fsdecode(target)
        if dir_fd is not None and dir_fd >= 0:
            path = os.path.join(os.readlink(f"/proc/self/fd/{dir_fd}"), path)
    except (TypeError, OSError):  # a descriptor, or an argument that the call will refuse
        return None
    return None if "\0" in path else path
