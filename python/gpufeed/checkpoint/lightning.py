"""Lightning checkpoints through gpufeed: `Trainer(plugins=[CheckpointIO()])`."""

from __future__ import annotations

import functools
import os
import sys
from typing import TYPE_CHECKING, Any

import gpufeed.checkpoint
from gpufeed.checkpoint import _session

# A Trainer accepts only plugins from its own package, of which there are two.
if TYPE_CHECKING or "lightning" in sys.modules or "pytorch_lightning" not in sys.modules:
    try:
        from lightning.fabric.plugins import TorchCheckpointIO
    except ImportError:
        from lightning_fabric.plugins import TorchCheckpointIO
else:
    from lightning_fabric.plugins import TorchCheckpointIO

__all__ = ["CheckpointIO"]


class CheckpointIO(TorchCheckpointIO):
    """Saves in the background, and removes an old checkpoint only once the new one is committed.

    Destinations other than files and s3:// URLs are saved by Lightning itself.
    """

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        name = _name(path)
        if storage_options is not None or ("://" in name and not name.startswith("s3://")):
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        if "://" not in name:
            os.makedirs(os.path.dirname(name), exist_ok=True)
        gpufeed.checkpoint.save(checkpoint, name)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> Any:
        gpufeed.checkpoint.wait()
        return super().load_checkpoint(path, *args, **kwargs)

    def remove_checkpoint(self, path: Any) -> None:
        name = _name(path)
        _session.current().afterwards(name, functools.partial(super().remove_checkpoint, name))

    def teardown(self) -> None:
        gpufeed.checkpoint.wait()


def _name(path: Any) -> str:
    name: str = os.fspath(path).removeprefix("file://")
    if "://" in name:
        return name
    directory, base = os.path.split(os.path.expanduser(name))
    return os.path.join(os.path.realpath(directory), base)
