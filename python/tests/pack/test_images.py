"""Packs of images, read by the libraries that trainers use."""

import json
import os
import pickle
import resource
from pathlib import Path

import datasets
import pyarrow as pa
import pytest
import torch
import webdataset
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import gpufeed

FIXTURES = Path(__file__).parents[3] / "internal/pack/testdata/v1"
FORMATS = ["webdataset", "arrow"]
# Each of these sorts differently by path than by ImageFolder's walk, or trips WebDataset's keys.
NAMES = [
    *["cat/z.png", "cat/sub/a.png", "cat/sub-2/a.png", "cat/sub/deep/a.png", "cat-2/a.png"],
    *["dog/img.1.png", "dog/img.2.png", "dog/a.png", "dog/a.PNG", "dog/a.bmp", "dog/猫 1.png"],
    *[f"{name}/{number}.png" for name in ("cat", "dog", "Zebra") for number in range(20)],
]


def write_images(root, names):
    for number, name in enumerate(names):
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 3), (number, 0, 255 - number)).save(path)
    return root


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = write_images(tmp_path_factory.mktemp("images"), NAMES)
    (root / "cat/z.txt").write_text("a caption")
    (root / "README.md").write_text("not an image")
    return root


def pixels(samples):
    return [(image.convert("RGB").tobytes(), label) for image, label in samples]


def assert_same(packed, folder):
    assert packed.classes == folder.classes
    assert packed.class_to_idx == folder.class_to_idx
    assert packed.targets == folder.targets
    assert [(os.path.relpath(path, packed.root), label) for path, label in packed.imgs] == [
        (os.path.relpath(path, folder.root), label) for path, label in folder.imgs
    ]
    assert pixels(packed) == pixels(folder)


@pytest.mark.parametrize("to", FORMATS)
def test_packed_folder_equals_image_folder(pack, load, tree, to):
    packed = load(pack(tree, to, "--shards", "5"), "packedfolder")
    assert_same(packed, ImageFolder(tree))
    assert packed.read(os.path.join(packed.root, "cat/z.txt")) == b"a caption"
    assert pixels([pickle.loads(pickle.dumps(packed))[-1]]) == pixels([packed[len(packed) - 1]])


def test_a_seeded_loader_gives_the_same_batches(pack, tree):
    def batches(kind, root):
        dataset = kind(root, transform=transforms.ToTensor(), target_transform=lambda n: n + 10)
        dataset[0]  # the workers inherit an open shard
        shuffle = torch.Generator().manual_seed(1)
        loader = DataLoader(dataset, 8, shuffle=True, num_workers=2, generator=shuffle)
        return [(images.tolist(), labels.tolist()) for images, labels in loader]

    packed = pack(tree, "webdataset", "--shards", "3")["dir"]
    assert batches(gpufeed.PackedFolder, packed) == batches(ImageFolder, tree)


def test_splits_empty_classes_and_odd_names(pack, tmp_path):
    odd = os.fsdecode(b"val/d\xffg/\xfe.png")
    root = write_images(tmp_path, ["train/cat/a.png", "train/dog/b.png", odd])
    (root / "val/cat").mkdir()
    result = pack(root, "webdataset")
    assert "splits" in result["notes"][0]
    packed = Path(result["dir"])
    assert_same(gpufeed.PackedFolder(packed / "train"), ImageFolder(root / "train"))
    assert_same(
        gpufeed.PackedFolder(packed / "val", allow_empty=True),
        ImageFolder(root / "val", allow_empty=True),
    )
    with pytest.raises(FileNotFoundError, match="classes cat"):
        gpufeed.PackedFolder(packed / "val")
    with pytest.raises(FileNotFoundError, match="no folder test"):
        gpufeed.PackedFolder(packed / "test")


def test_more_shards_than_descriptors(pack, tree, monkeypatch):
    packed = gpufeed.PackedFolder(pack(tree, "webdataset", "--shards", "60")["dir"])
    monkeypatch.setattr(resource, "getrlimit", lambda _: (16, 16))
    assert pixels(packed) == pixels(ImageFolder(tree))
    held = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert sum(path.startswith(os.path.realpath(packed.root) + "/") for path in held) == 4


def test_packed_folder_refuses_what_is_not_whole(pack, tree):
    with pytest.raises(FileNotFoundError, match="gpufeed pack"):
        gpufeed.PackedFolder(tree)
    with pytest.raises(ValueError, match="rows or tokens"):
        gpufeed.PackedFolder(FIXTURES / "megatron")
    packed = Path(pack(tree, "webdataset")["dir"])
    os.truncate(packed / "shard-000000.tar", 2048)
    with pytest.raises(OSError, match=r"damaged: shard-000000\.tar"):
        gpufeed.PackedFolder(packed)
    (packed / "gpufeed-pack.json").unlink()
    (packed / ".gpufeed-unfinished").mkdir()
    with pytest.raises(OSError, match="unfinished"):
        gpufeed.PackedFolder(packed)


@pytest.mark.parametrize("to", FORMATS)
def test_version_1_packs_open(to):
    packed = gpufeed.PackedFolder(FIXTURES / to)
    assert pixels(packed) == [(b"\7\7\7", 0), (b"\10\10\10", 1), (b"\11\11\11", 1)]
    assert packed.read(os.path.join(packed.root, "cat/a.txt")) == b"caf\xe9"


@pytest.mark.parametrize("folder", ["plain", 'odd {0..1} "$HOME" \\ name'])
def test_webdataset_reads_every_sample(pack, load, tree, tmp_path, folder):
    result = pack(tree, "webdataset", "--shards", "4", out=tmp_path / folder)
    assert sorted(pixels(load(result, "webdataset"))) == sorted(pixels(ImageFolder(tree)))

    index = json.loads((tmp_path / folder / "wids-index.json").read_text())
    assert index["wids_version"] == 1
    keys = set()
    for shard in index["shardlist"]:
        path = tmp_path / folder / shard["url"]
        samples = list(webdataset.WebDataset([str(path)], shardshuffle=False))
        assert (len(samples), path.stat().st_size) == (shard["nsamples"], shard["filesize"])
        keys |= {sample["__key__"] for sample in samples}
    assert len(keys) == len(NAMES) + 1


def test_arrow_opens_in_pyarrow_and_datasets(pack, load, tree):
    result = pack(tree, "arrow", "--shards", "4")
    shards = [pa.ipc.open_stream(f"{result['dir']}/{s['name']}") for s in result["shards"]]
    table = pa.concat_tables(shard.read_all() for shard in shards)
    table.validate(full=True)
    images = {image["path"]: image["bytes"] for image in table["image"].to_pylist() if image}
    assert images == {name: (tree / name).read_bytes() for name in NAMES}

    dataset, folder = load(result, "datasets"), ImageFolder(tree)
    assert isinstance(dataset.features["image"], datasets.Image)
    assert dataset.features["label"].names == folder.classes
    rows = {row["path"]: row for row in dataset}
    assert rows.pop("README.md")["md"] == "not an image"
    assert rows["cat/z.png"]["txt"] == "a caption"
    assert sorted(pixels((r["image"], r["label"]) for r in rows.values())) == sorted(pixels(folder))


def test_arrow_batches_streamed_files_and_bad_text(pack, tmp_path):
    files = {f"{n}.npy": bytes([n % 256]) * n for n in range(2100)} | {"big.npy": b"x" * (9 << 20)}
    for name, content in {**files, "1.txt": b"caf\xe9"}.items():
        (tmp_path / name).write_bytes(content)
    result = pack(tmp_path, "arrow", "--shards", "1")
    table = pa.ipc.open_stream(f"{result['dir']}/data-00000-of-00001.arrow").read_all()
    table.validate(full=True)
    assert dict(zip(table["path"].to_pylist(), table["npy"].to_pylist())) == files
    assert table["txt"].drop_null().to_pylist() == ["caf\ufffd"]
    assert any("U+FFFD" in note for note in result["notes"])
