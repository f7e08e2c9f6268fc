"""Lets `gpufeed run` time loaders other than PyTorch's DataLoader."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _probe
from ._probe.ring import FETCH, START

if TYPE_CHECKING:
    from ._probe.timer import Timer

T = TypeVar("T")


def loader(iterable: Iterable[T], name: str | None = None) -> Iterable[T]:
    """Mark where the training loop takes its batches: `for batch in gpufeed.loader(batches)`.

    Outside `gpufeed run` this returns the iterable itself. `name` labels it in the report.
    """
    timer = _probe.current_timer()
    # A DataLoader is timed already, along with its workers.
    if timer is None or any(
        c.__module__ == "torch.utils.data.dataloader" for c in type(iterable).__mro__
    ):
        return iterable
    label = name or getattr(iterable, "__name__", type(iterable).__name__)
    number = timer.loader(None, {"name": str(label)[:100]}) or 0
    if isinstance(iterable, Iterator):
        return _Batches(iterable, timer, number)
    return _Loader(iterable, timer, number)


class _Loader(Generic[T]):
    """Times each pass over an iterable, and otherwise stands in for it."""

    def __init__(self, inner: Any, timer: Timer, number: int) -> None:
        self._inner = inner
        self._timer = timer
        self._number = number

    def __iter__(self) -> Iterator[T]:
        batches = self._timer.time(START, self._number, lambda: iter(self._inner))
        return _Batches(batches, self._timer, self._number)

    def __len__(self) -> int:
        return len(self._inner)

    def __bool__(self) -> bool:
        return bool(self._inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_inner"), name)

    def __reduce__(self) -> tuple[Any, ...]:
        return loader, (self._inner,)


class _Batches(_Loader[T]):
    def __iter__(self) -> Iterator[T]:
        return self

    def __next__(self) -> T:
        batch: T = self._timer.time(FETCH, self._number, self._inner.__next__)
        return batch
