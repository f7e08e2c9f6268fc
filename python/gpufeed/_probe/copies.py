"""Times the copies that take a batch to the GPU."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .guard import harmless
from .ring import COPY, PAGEABLE_COPY

if TYPE_CHECKING:
    from .timer import Timer

_METHODS = ("to", "cuda", "copy_")
_SMALLEST = 256 << 10  # smaller copies take microseconds, and timing them would cost as much
_TRIALS = 3


class Copies:
    """Wraps Tensor's methods, but only from a batch's arrival until its last copy.

    torch.compile and tensor subclasses know these methods by identity, so the model must not meet
    the wrappers. A loader's first batches show how many copies follow each; if none do, as with
    tokens, nothing is wrapped again.
    """

    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self._tensor: Any = None
        self._wrappers: dict[str, Callable[..., Any]] = {}
        self._wrapped = False
        self._expected: dict[int, int] = {}  # by loader
        self._short: dict[int, list[int]] = {}  # the latest batches that had fewer
        self._loader = self._seen = 0

    def arrived(self, loader: int) -> None:
        if not self._expected.setdefault(loader, sys.maxsize):
            return
        if self._tensor is None:
            self._tensor = sys.modules["torch"].Tensor
            # A method in Tensor's own dict is another tool's patch, and is left alone.
            self._wrappers = {n: self._wrap(n) for n in _METHODS if n not in vars(self._tensor)}
        self._loader, self._seen, self._wrapped = loader, 0, True
        for name, wrapper in self._wrappers.items():
            setattr(self._tensor, name, wrapper)

    def unwrap(self) -> None:
        if not self._wrapped:
            return
        self._wrapped = False
        for name, wrapper in list(self._wrappers.items()):
            if vars(self._tensor).get(name) is wrapper:
                delattr(self._tensor, name)
            else:
                del self._wrappers[name]
        short = self._short.pop(self._loader, [])
        if self._seen < self._expected[self._loader]:
            short.append(self._seen)
            if len(short) < _TRIALS:
                self._short[self._loader] = short
            else:
                self._expected[self._loader] = max(short)

    def _wrap(self, name: str) -> Callable[..., Any]:
        timer, original = self._timer, getattr(self._tensor, name)

        @functools.wraps(original)
        def method(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            source = args[0] if name == "copy_" and args else tensor
            if type(tensor) is not self._tensor or type(source) is not self._tensor:
                self.unwrap()
                return original(tensor, *args, **kwargs)
            targets = {"to": (*args, kwargs.get("device")), "cuda": ("cuda",), "copy_": (tensor,)}
            upload = timer.free() and _upload(timer, source, targets[name])
            if not upload:
                return original(tensor, *args, **kwargs)
            kind, size = upload
            self._seen += 1
            if self._seen >= self._expected[self._loader]:
                self.unwrap()

            def copy() -> Any:
                timer.bytes = size
                return original(tensor, *args, **kwargs)

            return timer.time(kind, 0, copy)

        return method


@harmless
def _upload(timer: Timer, source: Any, targets: tuple[Any, ...]) -> tuple[int, int] | None:
    """Return the kind and size of a copy that goes to a GPU and is worth timing."""
    if not source.is_cpu or str(source.layout) != "torch.strided":
        return None
    size = source.numel() * source.element_size()
    if size < _SMALLEST or not any(map(_names_gpu, targets)):
        return None
    if timer.gpu.cuda.is_current_stream_capturing():  # it is being recorded, not made
        return None
    return (COPY if source.is_pinned() else PAGEABLE_COPY), size


def _names_gpu(target: Any) -> bool:
    if type(target) is int:
        return True
    if isinstance(target, str):
        return target.startswith("cuda")
    return getattr(getattr(target, "device", target), "type", None) == "cuda"
