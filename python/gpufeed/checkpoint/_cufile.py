"""Reads through cuFile, and asks `gpufeed prove` whether that would bypass host memory.

cuFile falls back to POSIX reads in silence, and those are slower than ours. So it is chosen
only after a trial read from the same file system was seen to take the direct path.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any, Callable

from gpufeed import _binary
from gpufeed.checkpoint import _cuda, _guard
from gpufeed.checkpoint._cuda import DriverError

#: Takes a GPU allocation's address, an offset in it, a size and an offset in the file.
Read = Callable[[int, int, int, int], None]

DRIVER_MARK = "/proc/driver/nvidia-fs"
#: A smaller read would not repay the trial, but uses the verdict of one already made.
TRIAL_FROM_BYTES = 1 << 30
_DIRECT_FROM_BYTES = 1 << 20
_OPAQUE_FD = 1

_verdicts: dict[tuple[int, int], tuple[bool, str]] = {}  # by file system and GPU


class _Status(ctypes.Structure):  # CUfileError_t
    _fields_ = (("err", ctypes.c_int), ("cu_err", ctypes.c_int))


class _Descriptor(ctypes.Structure):  # CUfileDescr_t; the descriptor shares a union with a pointer
    _fields_ = (("type", ctypes.c_int), ("fd", ctypes.c_int64), ("fs_ops", ctypes.c_void_p))


def _library_path() -> str:
    """The libcufile that torch brought, if it is loaded, so that the trial tests that one."""
    with open("/proc/self/maps", errors="replace") as maps:
        mapped = (line.split(None, 5)[5].strip() for line in maps if "/libcufile.so" in line)
        return next(mapped, "libcufile.so.0")


@functools.cache
def _library(path: str) -> Any:
    library = ctypes.CDLL(path)
    library.cuFileDriverOpen.restype = library.cuFileHandleRegister.restype = _Status
    library.cuFileHandleDeregister.restype = None
    library.cuFileRead.restype = ctypes.c_ssize_t
    pointer, offset = ctypes.c_void_p, ctypes.c_int64
    library.cuFileRead.argtypes = pointer, pointer, ctypes.c_size_t, offset, offset
    _check("cuFileDriverOpen", library.cuFileDriverOpen())
    return library


def _check(name: str, status: Any) -> None:
    if status.err:
        raise DriverError(f"{name} gave error {status.err}; `gpufeed doctor` may say why")


@contextlib.contextmanager
def opened(path: str, fd: int, gpu: int) -> Iterator[Read]:
    """Register the file that `fd` has open, even if its name has since been given to another."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_cuda.context(gpu))
        library = _library(_library_path())
        direct = os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_DIRECT)
        stack.callback(os.close, direct)
        handle, descriptor = ctypes.c_void_p(), _Descriptor(_OPAQUE_FD, direct, None)
        status = library.cuFileHandleRegister(ctypes.byref(handle), ctypes.byref(descriptor))
        _check("cuFileHandleRegister", status)
        stack.callback(library.cuFileHandleDeregister, handle)

        def read(address: int, start: int, size: int, offset: int) -> None:
            while size:
                count = library.cuFileRead(handle, address, size, offset, start)
                if count <= 0:
                    raise DriverError(f"cuFileRead gave {count} at byte {offset} of {path}")
                start, size, offset = start + count, size - count, offset + count

        yield read


def choose(path: str, size: int, gpu: int) -> tuple[bool, str]:
    """Whether to read this file through cuFile, and why."""
    if size < _DIRECT_FROM_BYTES:
        return False, "the read is too small for GPUDirect Storage"
    key = os.stat(path).st_dev, gpu
    if key not in _verdicts:
        if not os.path.exists(DRIVER_MARK) and not os.environ.get("CUFILE_USE_PCIP2PDMA"):
            _verdicts[key] = False, "this host has no GPUDirect Storage driver"
        elif os.stat(path).st_size < TRIAL_FROM_BYTES:
            return False, "the file is too small to repay a trial of GPUDirect Storage"
        else:
            try:
                _verdicts[key] = _prove(path, gpu)
            except (OSError, subprocess.TimeoutExpired, ValueError, KeyError):
                _verdicts[key] = False, "`gpufeed prove --probe` gave no verdict on this file"
    return _verdicts[key]


def _prove(path: str, gpu: int) -> tuple[bool, str]:
    trial = [_binary.find(), "prove", "--format=json", f"--probe={os.path.abspath(path)}"]
    trial.append(f"--gpu={gpu}")
    if os.path.isabs(library := _library_path()):
        trial.append(f"--library={library}")
    with _guard.suspended():
        done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, timeout=180)
    verdict = json.loads(done.stdout)["read"]["path"]
    return verdict == "direct", f"`gpufeed prove` found a trial read's path to be {verdict}"
