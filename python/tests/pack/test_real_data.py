"""Real readers on real data. Set GPUFEED_PACK_DATA to reuse what benchmarks/pack/data.py wrote."""

import collections
import json
import os
import runpy
from pathlib import Path

import pyarrow as pa
import pytest
import webdataset
from tokenizers import Tokenizer

pytestmark = pytest.mark.acceptance

DATA = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/pack/data.py"))
# One text in this many is tokenised; 1 takes several minutes on two cores.
STRIDE = int(os.environ.get("GPUFEED_PACK_STRIDE", "12"))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return Path(os.environ.get("GPUFEED_PACK_DATA") or tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def fashion(data):
    """The folder, and how often it holds each (file content, label)."""
    root = data / "fashion"
    if not root.exists():
        DATA["write_fashion"](root)
    classes = enumerate(sorted(root.iterdir()))
    files = [(path.read_bytes(), label) for label, folder in classes for path in folder.iterdir()]
    assert len(files) == 70_000
    return root, collections.Counter(files)


def test_fashion_mnist_through_webdataset(pack, load, fashion):
    root, want = fashion
    result = pack(root, "webdataset")
    shards = [f"{result['dir']}/{shard['name']}" for shard in result["shards"]]
    samples = webdataset.WebDataset(shards, shardshuffle=False)
    assert collections.Counter((s["png"], int(s["cls"])) for s in samples) == want
    packed = load(result, "packedfolder")
    assert collections.Counter((packed.read(path), label) for path, label in packed.imgs) == want


def test_fashion_mnist_through_pyarrow_and_datasets(pack, load, fashion):
    import datasets

    root, want = fashion
    result = pack(root, "arrow")
    shards = [pa.ipc.open_stream(f"{result['dir']}/{s['name']}") for s in result["shards"]]
    dataset = load(result, "datasets")
    assert dataset[0]["image"].size == (28, 28)
    for rows in (
        pa.concat_tables(shard.read_all() for shard in shards).to_pylist(),
        dataset.cast_column("image", datasets.Image(decode=False)).to_list(),
    ):
        assert collections.Counter((row["image"]["bytes"], row["label"]) for row in rows) == want


@pytest.mark.parametrize(
    ("model", "eos", "dtype"),
    [
        ("llama3", "<|end_of_text|>", "int32"),
        ("qwen3", "<|im_end|>", "int32"),
        ("llama2", "</s>", "uint16"),
    ],
)
def test_ids_equal_the_librarys(pack, read_megatron, data, tmp_path, model, eos, dtype):
    if not (data / "texts.jsonl").exists():
        DATA["write_texts"](data / "texts.jsonl")
    if not (data / model).exists():
        DATA["write_tokenizer"](model, data)
    lines = (data / "texts.jsonl").read_bytes().splitlines(keepends=True)[::STRIDE]
    (tmp_path / "texts.jsonl").write_bytes(b"".join(lines))
    result = pack(tmp_path / "texts.jsonl", "megatron", "--tokenizer", data / model, "--append-eod")
    assert result["tokens"]["dtype"] == dtype

    tokenizer = Tokenizer.from_file(str(data / model / "tokenizer.json"))
    encodings = tokenizer.encode_batch([json.loads(line)["text"] for line in lines])
    end = tokenizer.token_to_id(eos)
    assert read_megatron(result) == [[[*e.ids, end]] if e.ids else [] for e in encodings]
