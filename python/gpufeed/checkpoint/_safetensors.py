"""Lays out and reads the header of a safetensors file."""

from __future__ import annotations

import functools
import json
import math
import os
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from gpufeed.checkpoint._go import CheckpointError
from gpufeed.checkpoint._image import STAMP_SIZE, Image, tensor_bytes

_TORCH_NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
}
_DTYPES = {code: getattr(torch, n) for code, n in _TORCH_NAMES.items() if hasattr(torch, n)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PACKED = "F4"  # the format counts 4-bit values where torch counts pairs of them
_MAX_HEADER = 100_000_000
_STAMP, _CRCS = "gpufeed", "gpufeed.crc32"


def image(tensors: Any, metadata: Mapping[str, str] | None) -> Image:
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"a .safetensors file holds a dict of tensors, not {type(tensors).__name__}"
        )
    for name, tensor in tensors.items():
        _check(name, tensor)
    notes = {"format": "pt", **(metadata or {})}
    if not all(isinstance(text, str) for pair in notes.items() for text in pair):
        raise TypeError("safetensors metadata must map strings to strings")
    ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())  # keeps alignment
    head, offsets = _header(
        tuple((name, tensor.dtype, tuple(tensor.shape)) for name, tensor in ordered),
        tuple(pair for pair in notes.items() if pair[0] not in (_STAMP, _CRCS)),
    )
    payloads = [(at, tensor_bytes(tensor)) for at, (_, tensor) in zip(offsets, ordered)]
    return Image(offsets[-1], [(0, head)], payloads)


def _check(name: Any, tensor: Any) -> None:
    if not isinstance(name, str) or name == "__metadata__":
        problem = "is not a name that the format allows"
    elif not isinstance(tensor, torch.Tensor):
        problem = f"is a {type(tensor).__name__}, not a tensor"
    elif tensor.layout is not torch.strided or tensor.dtype not in _CODES or tensor.is_meta:
        problem = f"is a {tensor.layout} {tensor.dtype} tensor on {tensor.device}"
    elif type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        problem = f"is a {type(tensor).__name__}"
    else:
        return
    raise TypeError(f"safetensors cannot hold {name!r}, which {problem}; save to a .pt file")


@functools.lru_cache(maxsize=16)
def _header(
    tensors: tuple[tuple[str, Any, tuple[int, ...]], ...], notes: tuple[tuple[str, str], ...]
) -> tuple[bytes, tuple[int, ...]]:
    # The drainer finds the stamp and the checksums by their places at the very start.
    blanks = {_STAMP: " " * STAMP_SIZE, _CRCS: "0" * 8 * (len(tensors) + 1)}
    header: dict[str, Any] = {"__metadata__": {**blanks, **dict(notes)}}
    offsets = [0]
    for name, dtype, shape in tensors:
        offsets.append(offsets[-1] + math.prod(shape) * dtype.itemsize)
        if _CODES[dtype] == _PACKED:
            shape = (*shape[:-1], 2 * shape[-1])
        header[name] = {"dtype": _CODES[dtype], "shape": shape, "data_offsets": offsets[-2:]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 4096)
    return len(text).to_bytes(8, "little") + text, tuple(8 + len(text) + at for at in offsets)


class Entry(NamedTuple):
    name: str
    dtype: Any
    shape: tuple[int, ...]
    offset: int
    size: int
    crc: int | None = None


def entries(fd: int, file_size: int, verify: bool) -> list[Entry]:
    """The file's tensors in file order, checked to fill it exactly."""
    length = int.from_bytes(os.pread(fd, 8, 0), "little")
    if length > min(_MAX_HEADER, file_size - 8):
        raise CheckpointError("its safetensors header is cut short or too large")
    text = os.pread(fd, length, 8)
    try:
        header = json.loads(text)
        crcs = (header.pop("__metadata__", None) or {}).get(_CRCS)
        found = [_entry(name, fields, 8 + length) for name, fields in header.items()]
    except (ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError) as error:
        raise CheckpointError(f"its safetensors header is not valid: {error!r}") from None
    found.sort(key=lambda entry: (entry.offset, entry.size))
    at = 8 + length
    for entry in found:
        if entry.offset != at:
            raise CheckpointError(f"{entry.name!r} overlaps its neighbour or leaves a gap")
        at += entry.size
    if at != file_size:
        raise CheckpointError(f"it has {file_size} bytes, but its header describes {at}")
    return _with_checksums(found, crcs, text) if verify and crcs is not None else found


def _entry(name: str, fields: Any, data_at: int) -> Entry:
    dtype, shape, (begin, end) = _DTYPES[fields["dtype"]], fields["shape"], fields["data_offsets"]
    if not all(type(n) is int and 0 <= n < 1 << 63 for n in (*shape, begin, end)):
        raise ValueError(f"{name} has a bad shape or offsets")
    if fields["dtype"] == _PACKED:
        shape = [*shape[:-1], shape[-1] // 2]
    if math.prod(shape) * dtype.itemsize != end - begin:
        raise ValueError(f"the shape of {name} does not match its size")
    return Entry(name, dtype, tuple(shape), data_at + begin, end - begin)


def _with_checksums(found: list[Entry], crcs: Any, text: bytes) -> list[Entry]:
    try:
        own, *others = (int(crcs[at : at + 8], 16) for at in range(0, len(crcs), 8))
        rest = text[text.index(crcs.encode()) + len(crcs) :]
        if len(others) == len(found) and zlib.crc32(rest) == own:
            return [entry._replace(crc=crc) for entry, crc in zip(found, others)]
    except (ValueError, TypeError):
        pass
    raise CheckpointError("its header does not match its checksum")
