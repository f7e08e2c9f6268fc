"""Hooks into PyTorch that time nothing themselves."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from .timer import Timer


def announce(torch: Any, timer: Timer) -> None:
    compiler = getattr(torch, "compiler", None)
    timer.tracing = getattr(compiler, "is_dynamo_compiling", torch._utils.is_compiling)


def count_steps(module: Any, timer: Timer) -> None:
    def stepped(optimizer: Any, *_: Any) -> None:
        if not timer.tracing():
            timer.stepped(optimizer)

    module.register_optimizer_step_post_hook(stepped)


def yield_to_compiler(convert_frame: Any, timer: Timer) -> None:
    """Put Tensor's own methods back before torch.compile looks at them."""
    compile_frame = convert_frame._compile

    @functools.wraps(compile_frame)
    def unwrapped_first(*args: Any, **kwargs: Any) -> Any:
        timer.copies.unwrap()
        return compile_frame(*args, **kwargs)

    convert_frame._compile = unwrapped_first


def hide_from_compiler(eval_frame: Any, _: Timer) -> None:
    """Keep torch.compile from compiling the probe when it runs between a job's graphs."""
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for code in _code_in(module, name):
                eval_frame.skip_code(code)


def _code_in(thing: Any, module: str) -> Iterator[CodeType]:
    if isinstance(thing, CodeType):
        yield thing
        inner = [c for c in thing.co_consts if isinstance(c, CodeType)]
    else:
        members = getattr(thing, "__dict__", {}).values()
        inner = [m for m in members if getattr(m, "__module__", None) == module]
        inner += [thing.__code__] if hasattr(thing, "__code__") else []
    for item in inner:
        yield from _code_in(item, module)
