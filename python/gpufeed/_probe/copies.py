"""Times copies from the host to the GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .ring import COPY, PAGEABLE_COPY
from .timer import Timer, harmless

# Smaller copies take microseconds, and timing them would cost as much.
_SMALLEST = 256 << 10


def patch(module: Any, timer: Timer) -> None:
    """Wrap the methods while torch is still loading.

    Tensor subclasses keep tables of methods, so all of them must see the same ones.
    """
    for name in ("to", "cuda", "copy_"):
        setattr(module.Tensor, name, _timed(module.Tensor, name, timer))


def _timed(tensor_type: Any, name: str, timer: Timer) -> Callable[..., Any]:
    original = getattr(tensor_type, name)

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if timer.tracing() or timer.gpu.cuda is None:
            return original(self, *args, **kwargs)
        source = args[0] if name == "copy_" and args else self
        if type(source) is not tensor_type or not source.is_cpu or not timer.free():
            return original(self, *args, **kwargs)
        targets = {"to": (*args, kwargs.get("device")), "cuda": ("cuda",), "copy_": (self,)}[name]
        upload = _upload(timer, source, targets)
        if not upload:
            return original(self, *args, **kwargs)

        def copy() -> Any:
            timer.bytes = upload[1]
            return original(self, *args, **kwargs)

        return timer.time(upload[0], 0, copy)

    return method


@harmless
def _upload(_: Timer, source: Any, targets: tuple[Any, ...]) -> tuple[int, int] | None:
    """Return the kind and size of the copy, if it is worth timing and goes to a GPU."""
    size = source.numel() * source.element_size()
    if (
        size < _SMALLEST
        or not any(map(_names_gpu, targets))
        or str(source.layout) != "torch.strided"
    ):
        return None
    return (COPY if source.is_pinned() else PAGEABLE_COPY), size


def _names_gpu(target: Any) -> bool:
    if type(target) is int:
        return True
    if isinstance(target, str):
        return target.startswith("cuda")
    return getattr(getattr(target, "device", target), "type", None) == "cuda"
