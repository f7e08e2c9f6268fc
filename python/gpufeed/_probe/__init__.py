"""The probe that `gpufeed run` loads into a job. It times waits and never raises into the job.

Every Python process of the job imports this module, so the rest is loaded only when the
process imports a framework.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from .timer import Timer

# Each module to patch, with the part of the probe and the function that patches it.
_PATCHES = {
    "torch": "frameworks.announce",
    "torch._dynamo.eval_frame": "frameworks.hide_from_compiler",
    "torch._dynamo.convert_frame": "frameworks.yield_to_compiler",
    "torch.optim.optimizer": "frameworks.count_steps",
    "torch.utils.data.dataloader": "loaders.patch_loader",
    "torch.utils.data._utils.fetch": "loaders.patch_fetchers",
    "torch.serialization": "saves.patch",
    "torch.distributed.checkpoint.state_dict_saver": "saves.patch",
    "safetensors.torch": "saves.patch",
    "accelerate.accelerator": "saves.patch",
    "transformers.trainer": "saves.patch",
    "lightning.pytorch.trainer.trainer": "saves.patch",
    "lightning.fabric.fabric": "saves.patch",
    "pytorch_lightning.trainer.trainer": "saves.patch",
    "gpufeed.checkpoint": "saves.patch",
    "gpufeed.checkpoint.sharded": "saves.patch",
    "gpufeed.checkpoint.huggingface": "saves.patch",
}


class Finder:
    """An import hook that patches a module just after it runs, before anyone can import from it."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._timer: Timer | None = None
        self._finding: set[str] = set()

    @property
    def timer(self) -> Timer:
        if self._timer is None:
            from .timer import Timer

            self._timer = Timer(self._folder)
        return self._timer

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _PATCHES or name in self._finding:
            return None
        from importlib.util import find_spec

        self._finding.add(name)
        try:
            spec = find_spec(name) if target is None else None
        finally:
            self._finding.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Patching(spec.loader, self)  # type: ignore[assignment]
        return spec

    def patch(self, module: ModuleType) -> None:
        from importlib import import_module

        try:
            part, function = _PATCHES[module.__name__].split(".")
            getattr(import_module(f"{__name__}.{part}"), function)(module, self.timer)
        except Exception as error:
            # With no timer, the probe's own files are gone, and gpufeed with them.
            if self._timer is not None:
                self._timer.note(f"could not watch {module.__name__}: {error!r}")


class _Patching:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, finder: Finder) -> None:
        self._loader = loader
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__ is not None:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._finder.patch(module)


def install(folder: str) -> None:
    """Start watching imports. The folder is where `gpufeed run` looks for this process."""
    os.close(os.open(os.path.join(folder, "loaded"), os.O_WRONLY | os.O_CREAT, 0o600))
    sys.meta_path.insert(0, Finder(folder))


def current_timer() -> Timer | None:
    """Return this process's timer, or None outside `gpufeed run`."""
    return next((f.timer for f in sys.meta_path if isinstance(f, Finder)), None)
