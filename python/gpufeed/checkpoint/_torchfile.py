"""Pickles an object as torch.save does, leaving its storages where they are."""

from __future__ import annotations

import copyreg
import functools
import io
import pickle
from collections import OrderedDict
from typing import Any

import torch

from gpufeed.checkpoint import _zip
from gpufeed.checkpoint._image import STAMP_SIZE, Image, storage_bytes

_STORAGE_CLASSES = {
    torch.float64: torch.DoubleStorage,
    torch.float32: torch.FloatStorage,
    torch.float16: torch.HalfStorage,
    torch.bfloat16: torch.BFloat16Storage,
    torch.int64: torch.LongStorage,
    torch.int32: torch.IntStorage,
}
_NEVER_STORAGES = {int, str, bool, float, tuple, list, dict, OrderedDict, type(None)}


class _Reference(tuple[Any, ...]):
    """A storage's persistent ID, on its way through the pickler."""


class _Storages:
    """Numbers storages in the order the pickler meets them. Tied tensors and views share one."""

    def __init__(self, protocol: int) -> None:
        self.found: list[Any] = []
        self._protocol = protocol
        self._known: dict[int, tuple[_Reference, Any]] = {}

    def _refer(self, storage: Any, dtype: Any, kind: Any, length: int) -> _Reference:
        known = self._known.get(storage._cdata)
        if known is None:
            where = str(storage.device)
            reference = _Reference(("storage", kind, str(len(self.found)), where, length))
            self._known[storage._cdata] = reference, dtype
            self.found.append(storage)
            return reference
        if known[1] != dtype and storage.nbytes():
            raise RuntimeError(
                f"cannot save tensors that view the same data as {known[1]} and as {dtype}; "
                "clone one of them"
            )
        return _Reference(("storage", kind, *known[0][2:]))

    def persistent_id(self, obj: Any) -> tuple[Any, ...] | None:
        kind = type(obj)
        if kind in _NEVER_STORAGES:
            return None
        if kind is _Reference:
            return tuple(obj)
        if isinstance(obj, torch.storage.TypedStorage):
            kind = getattr(torch, obj._pickle_storage_type())
            return tuple(self._refer(obj._untyped_storage, obj.dtype, kind, obj._size()))
        if isinstance(obj, torch.UntypedStorage):
            return tuple(self._refer(obj, torch.uint8, torch.UntypedStorage, obj.nbytes()))
        return None

    def reduce_tensor(self, tensor: torch.Tensor) -> Any:
        """Tensor.__reduce_ex__ for the usual case, in a fraction of its time."""
        dtype = tensor.dtype
        kind = _STORAGE_CLASSES.get(dtype)
        if (
            kind is None
            or tensor.layout is not torch.strided
            or not (tensor.is_cuda or tensor.is_cpu)
            or tensor.is_nested
            or tensor.is_neg()
            or tensor.__dict__
        ):
            return tensor.__reduce_ex__(self._protocol)
        storage = tensor.untyped_storage()
        return torch._utils._rebuild_tensor_v2, (
            self._refer(storage, dtype, kind, storage.nbytes() // tensor.element_size()),
            tensor.storage_offset(),
            tuple(tensor.shape),
            tensor.stride(),
            tensor.requires_grad,
            OrderedDict(),
        )


def dump(obj: Any, module: Any = pickle, protocol: int = 2) -> tuple[bytes, list[torch.Tensor]]:
    """Return the pickle, and the bytes of each storage that it refers to."""
    storages = _Storages(protocol)
    out = io.BytesIO()
    pickler = module.Pickler(out, protocol=protocol)
    pickler.persistent_id = storages.persistent_id
    if module is pickle:
        pickler.dispatch_table = {torch.Tensor: storages.reduce_tensor, **copyreg.dispatch_table}
    pickler.dump(obj)
    return out.getvalue(), [storage_bytes(storage) for storage in storages.found]


def image(obj: Any, module: Any = pickle, protocol: int = 2) -> Image:
    pickled, payloads = dump(obj, module, protocol)
    archive = _zip.layout(tuple(data.numel() for data in payloads), pickled, STAMP_SIZE)
    return Image(archive.size, list(archive.frame), list(zip(archive.offsets, payloads)))


class _Dense:
    """Pickles as a contiguous tensor that fills storage 0."""

    def __init__(self, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        self._like = torch.empty(shape, dtype=dtype, device="meta")

    def __reduce__(self) -> Any:
        like = self._like
        size = like.numel() * like.element_size()
        storage = _Reference(("storage", torch.UntypedStorage, "0", "cpu", size))
        view = 0, tuple(like.shape), like.stride()
        return torch._utils._rebuild_tensor_v3, (storage, *view, False, OrderedDict(), like.dtype)


@functools.lru_cache(maxsize=4096)
def dense_archive(dtype: torch.dtype, shape: tuple[int, ...], size: int) -> _zip.Archive:
    """The layout of a file that holds one contiguous tensor of `size` bytes."""
    return _zip.layout((size,), dump(_Dense(dtype, shape))[0])
