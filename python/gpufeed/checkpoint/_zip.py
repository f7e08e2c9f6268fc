"""Lays out the zip archive that torch.load reads.

The storages come first, so their part of the layout depends on their sizes alone and is
cached from save to save. There is no `.format_version` record: it would let torch.load
compute offsets by torch.save's padding, which this does not copy.
"""

from __future__ import annotations

import functools
import struct
import sys
from typing import NamedTuple

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR = struct.Struct("<4sIQI")
_END = struct.Struct("<4s4H2IH")
_MAX16, _MAX32 = 0xFFFF, 0xFFFFFFFF
_VERSION, _UTF8, _JANUARY_1980 = 45, 0x800, 0x21
_PAGE, _LARGE = 4096, 1 << 20


class Archive(NamedTuple):
    """Offsets count from the archive's first byte."""

    size: int
    frame: tuple[tuple[int, bytes], ...]
    offsets: tuple[int, ...]  # of the storages


def layout(sizes: tuple[int, ...], pickled: bytes, comment: int = 0) -> Archive:
    """Place storages of these sizes and their pickle, and end with `comment` blank bytes."""
    at, headers, offsets, directory = _storages(sizes)
    start, tail = at, []
    records = ("data.pkl", pickled), ("byteorder", sys.byteorder.encode()), ("version", b"3\n")
    for name, data in records:
        local, central = _headers(name, len(data), at)
        tail += [local, data]
        directory += central
        at += len(local) + len(data)
    count = len(sizes) + len(records)
    tail += [
        directory,
        _END64.pack(b"PK\6\6", 44, _VERSION, _VERSION, 0, 0, count, count, len(directory), at),
        _LOCATOR.pack(b"PK\6\7", 0, at + len(directory), 1),
        _END.pack(
            b"PK\5\6", 0, 0, *[min(count, _MAX16)] * 2, len(directory), min(at, _MAX32), comment
        ),
        b" " * comment,
    ]
    ending = b"".join(tail)
    return Archive(start + len(ending), (*headers, (start, ending)), offsets)


@functools.lru_cache(maxsize=16)
def _storages(
    sizes: tuple[int, ...],
) -> tuple[int, tuple[tuple[int, bytes], ...], tuple[int, ...], bytes]:
    at, headers, offsets, directory = 0, [], [], []
    for key, size in enumerate(sizes):
        local, central = _headers(f"data/{key}", size, at)
        headers.append((at, local))
        offsets.append(at + len(local))
        directory.append(central)
        at += len(local) + size
    return at, tuple(headers), tuple(offsets), b"".join(directory)


def _headers(record: str, size: int, at: int) -> tuple[bytes, bytes]:
    name = f"archive/{record}".encode()
    wide = [size, size] if size >= _MAX32 else []
    extra = _zip64(wide)
    # Large storages start on a page, as direct I/O and GPUDirect Storage prefer.
    padding = -(at + _LOCAL.size + len(name) + len(extra) + 4) % (_PAGE if size >= _LARGE else 64)
    extra += b"FB" + struct.pack("<H", padding) + b"Z" * padding
    common = (_VERSION, _UTF8, 0, 0, _JANUARY_1980, 0, *[min(size, _MAX32)] * 2, len(name))
    local = _LOCAL.pack(b"PK\3\4", *common, len(extra)) + name + extra
    extra = _zip64([*wide, at] if at >= _MAX32 else wide)
    central = _CENTRAL.pack(b"PK\1\2", _VERSION, *common, len(extra), 0, 0, 0, 0, min(at, _MAX32))
    return local, central + name + extra


def _zip64(values: list[int]) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values) if values else b""
