"""A checkpoint file before its bytes are copied."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import torch

STAMP_SIZE = 256  # left blank, with the checksums, for the drainer to fill


@dataclass
class Image:
    """Pieces that together cover every byte of the file, each with its offset."""

    size: int
    frame: list[tuple[int, bytes]]
    payloads: list[tuple[int, torch.Tensor]]  # flat uint8 views of the job's own memory

    def gpu(self) -> int | None:
        return next((data.device.index for _, data in self.payloads if data.is_cuda), None)


def storage_bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def tensor_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor's elements in row-major order. No GPU memory is allocated."""
    if tensor.numel() == 0:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    item = tensor.element_size()
    start = tensor.storage_offset() * item
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    raw = storage_bytes(tensor.untyped_storage())[start : start + span * item]
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg():
        return raw
    # Gathering on the GPU would need a second copy there, so the host does it.
    strides = [stride * item for stride in tensor.stride()]
    raw = raw.cpu()
    gathered = raw.as_strided((*tensor.shape, item), (*strides, 1), raw.storage_offset())
    values = gathered.clone(memory_format=torch.contiguous_format).view(-1).view(tensor.dtype)
    if tensor.is_conj():
        values = values.conj_physical()
    if tensor.is_neg():
        values = values.neg()
    return values.view(torch.uint8)


def host_view(data: torch.Tensor) -> memoryview:
    """The memory of a flat uint8 CPU tensor, which the caller keeps alive."""
    return memoryview((ctypes.c_ubyte * data.numel()).from_address(data.data_ptr())).cast("B")
