"""torchvision's ImageFolder, read from a pack."""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import resource
from array import array
from collections.abc import Iterator
from typing import Any, BinaryIO, Callable

from PIL import Image
from torch.utils.data import Dataset

_MANIFEST = "gpufeed-pack.json"
_UNFINISHED = ".gpufeed-unfinished"
_SCHEMA = 1
# The same as torchvision's, so that the two find the same images.
_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def pil_loader(file: BinaryIO) -> Any:
    """Decodes an image to RGB, as ImageFolder does."""
    return Image.open(file).convert("RGB")


class PackedFolder(Dataset):
    """A drop-in replacement for ``torchvision.datasets.ImageFolder``.

    ``root`` is a folder written by ``gpufeed pack --to webdataset`` or ``--to arrow``.
    Item ``i`` is what ImageFolder on the source gives for ``i``, however the shards
    were shuffled, and costs one read from a file that is already open. If the source
    had a folder for each split, ``root`` may go on into one: ``"packed/train"``.

    The arguments and the attributes ``classes``, ``class_to_idx``, ``samples``,
    ``imgs`` and ``targets`` are ImageFolder's. The one difference is that ``loader``
    gets an open binary file, since the paths in ``samples`` no longer exist on disk.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[BinaryIO], Any] = pil_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.root = os.path.expanduser(root)
        self.transform = transform
        self.target_transform = target_transform
        self.loader = loader
        self._pack = _Pack(self.root)

        # A hidden folder, such as .git, is a class only if it holds images.
        folders = {path.split("/")[0] for path in self._pack.empty_folders}
        filled = set()
        paths = []
        for path, inner in self._pack.files():
            folder, slash, _ = inner.partition("/")
            if not slash:
                continue
            folders.add(folder)
            if is_valid_file(path) if is_valid_file else path.lower().endswith(_EXTENSIONS):
                filled.add(folder)
                paths.append(path)
        self.classes = sorted(name for name in folders if name in filled or name[0] != ".")
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        if not self.classes:
            raise FileNotFoundError(f"Couldn't find any class folder in {self.root}.")
        empty = [name for name in self.classes if name not in filled]
        if empty and not allow_empty:
            raise FileNotFoundError(
                f"Found no valid file for the classes {', '.join(empty)}. "
                "Pass allow_empty=True to keep them, or pack again with --exclude."
            )

        start = len(os.path.join(self.root, ""))

        def walk_order(path: str) -> str:  # by class, then folder, then name
            folder, _, name = path[start:].rpartition("/")
            return folder.replace("/", "\1", 1) + "\0" + name

        paths.sort(key=walk_order)
        self.targets = [self.class_to_idx[path[start : path.index("/", start)]] for path in paths]
        self.samples = self.imgs = list(zip(paths, self.targets))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        file = io.BytesIO(self.read(path))
        file.name = path
        try:
            sample = self.loader(file)
        except OSError as error:  # the decoder knows only of a BytesIO
            raise OSError(f"cannot decode {path}: {error}") from error
        if self.transform is not None:
            sample = self.transform(sample)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return sample, target

    def read(self, path: str) -> bytes:
        """Returns any packed file, such as an image's caption, by a path like those in samples."""
        return self._pack.read(path)

    def __repr__(self) -> str:
        return f"PackedFolder({self.root!r}, {len(self)} images, {len(self.classes)} classes)"


class _Pack:
    """The files of a pack, or of one folder in it, by their paths under root."""

    def __init__(self, root: str) -> None:
        self._dir, below = _locate(root)
        self._prefix = os.path.join(root, "")
        manifest = _read_manifest(self._dir)
        artifacts = {artifact["name"]: artifact for artifact in manifest["artifacts"]}
        empty = map(_decode_path, manifest.get("empty_folders", []))
        self.empty_folders = [path[len(below) :] for path in empty if path.startswith(below)]

        self._shards = [shard["name"] for shard in manifest["shards"]]
        self._rows: dict[str, int] = {}
        self._places = array("q")  # shard, offset and size for each row
        self._originals: dict[str, bytes] = {}
        self._open: dict[int, _Descriptor] = {}
        for number, shard in enumerate(manifest["shards"]):
            for entry in self._read_index(artifacts[shard["name"]], artifacts[shard["index"]]):
                inner = _decode_path(entry["path"])
                if inner.startswith(below):
                    path = self._prefix + inner[len(below) :]
                    self._rows[path] = len(self._rows)
                    self._places.extend((number, entry["offset"], entry["size"]))
                    if "original" in entry:
                        self._originals[path] = base64.b64decode(entry["original"])
        if below and not self._rows:
            raise FileNotFoundError(f"the pack {self._dir} has no folder {below}")

    def _read_index(self, shard: dict[str, Any], index: dict[str, Any]) -> Any:
        try:
            size = os.path.getsize(os.path.join(self._dir, shard["name"]))
            with open(os.path.join(self._dir, index["name"]), "rb") as file:
                lines = file.read()
        except FileNotFoundError as error:
            raise self._damaged(f"{error.filename} is missing") from None
        if size != shard["bytes"]:
            raise self._damaged(f"{shard['name']} has {size} bytes of {shard['bytes']}")
        if hashlib.sha256(lines).hexdigest() != index["sha256"]:
            raise self._damaged(f"{index['name']} does not match its checksum")
        return json.loads(b"[" + lines.rstrip().replace(b"\n", b",") + b"]")

    def _damaged(self, cause: str) -> OSError:
        return OSError(f"the pack {self._dir} is damaged: {cause}; run gpufeed verify on it")

    def files(self) -> Iterator[tuple[str, str]]:
        """Yields each file's path, with and without the root."""
        return ((path, path[len(self._prefix) :]) for path in self._rows)

    def read(self, path: str) -> bytes:
        if path in self._originals:
            return self._originals[path]
        if path not in self._rows:
            raise FileNotFoundError(f"{path} is not in the pack")
        row = 3 * self._rows[path]
        shard, offset, size = self._places[row : row + 3]
        descriptor = self._open.get(shard) or self._open_shard(shard)
        # pread has no position to share with forked workers or other threads.
        data = os.pread(descriptor.number, size, offset)
        while len(data) < size:
            more = os.pread(descriptor.number, size - len(data), offset + len(data))
            if not more:
                raise self._damaged(f"{self._shards[shard]} is cut short")
            data += more
        return data

    def _open_shard(self, shard: int) -> _Descriptor:
        # Loaders pass tensors by descriptor, so most of the limit is left to them.
        if len(self._open) >= max(1, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4):
            self._open.pop(next(iter(self._open.copy()), shard), None)
        descriptor = _Descriptor(os.path.join(self._dir, self._shards[shard]))
        self._open[shard] = descriptor
        return descriptor

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_open": {}}


class _Descriptor:
    """Closes with its last reference, so evicting it cannot pull it from under a read."""

    number = -1

    def __init__(self, path: str) -> None:
        self.number = os.open(path, os.O_RDONLY)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self.number >= 0:
            close(self.number)


def _locate(root: str) -> tuple[str, str]:
    """Splits root into a pack and the folder of the source that it goes on into."""
    folder, below = os.path.abspath(root), ""
    while not os.path.exists(folder):
        folder, name = os.path.split(folder)
        below = f"{name}/{below}"
    if os.path.exists(os.path.join(folder, _MANIFEST)):
        return folder, below
    if os.path.exists(os.path.join(folder, _UNFINISHED)):
        raise OSError(f"the pack {folder} is unfinished; run the same gpufeed pack command again")
    raise FileNotFoundError(
        f"{root} is not a pack; make one with: gpufeed pack FOLDER FOLDER-packed --to webdataset"
    )


def _read_manifest(folder: str) -> Any:
    with open(os.path.join(folder, _MANIFEST), "rb") as file:
        manifest = json.load(file)
    if manifest["schema"] != _SCHEMA:
        raise ValueError(f"{folder} is a version {manifest['schema']} pack; upgrade gpufeed")
    if not manifest["files"]:
        raise ValueError(
            f"{folder} holds rows or tokens, not a folder of images; use its format's own reader"
        )
    return manifest


def _decode_path(path: str | dict[str, str]) -> str:
    return path if isinstance(path, str) else os.fsdecode(base64.b64decode(path["base64"]))
