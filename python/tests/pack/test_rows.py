"""JSON Lines and Parquet as sources, with Parquet written by pyarrow and datasets."""

import datetime
import decimal
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_json_lines_become_typed_columns(pack, load, tmp_path):
    rows = [
        {"text": "é😀\n", "n": 1, "x": 1, "tags": [], "meta": {"a": None}, "any": 1, "no": None},
        {"text": "", "n": 2**62, "x": 0.5, "tags": [["t"]], "meta": {"b": True}, "any": "one"},
        {"late": [{"k": 1}, None], "meta": None},
    ]
    result = pack(write_lines(tmp_path / "rows.jsonl", rows), "arrow", "--no-shuffle")
    assert load(result, "datasets").to_dict() == {
        "text": ["é😀\n", "", None],
        "n": [1, 2**62, None],
        "x": [1.0, 0.5, None],
        "tags": [[], [["t"]], None],
        "meta": [{"a": None, "b": None}, {"a": None, "b": True}, None],
        "any": ["1", '"one"', None],  # no one type, so JSON text
        "no": [None, None, None],
        "late": [None, None, [{"k": 1}, None]],
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"compression": "snappy"},
        {"compression": "zstd", "data_page_version": "2.0", "use_dictionary": False},
        {"compression": "gzip", "use_compliant_nested_type": False},
    ],
)
def test_nested_parquet_reads_as_in_pyarrow(pack, load, tmp_path, settings):
    def row(n):
        return {
            "n": n,
            "text": None if n % 7 == 0 else f'line "{n}"\n\\\t' * (n % 5),
            "score": n / 4,
            "flag": n % 2 == 0,
            "ids": None if n % 11 == 0 else [None if i == 3 else i for i in range(n % 6)],
            "grid": [[n] * i for i in range(n % 4)],
            "turns": [{"who": "a", "said": ["x"] * i} if i else None for i in range(n % 3)],
            "single": [{"only": n}],
            "meta": None if n % 5 == 0 else {"source": {"url": str(n)}},
        }

    table = pa.Table.from_pylist([row(n) for n in range(3000)])
    path = tmp_path / "rows.parquet"
    pq.write_table(table, path, row_group_size=1100, data_page_size=512, **settings)
    assert load(pack(path, "arrow", "--no-shuffle"), "datasets").to_list() == table.to_pylist()
    samples = [sample for (sample,) in load(pack(path, "webdataset"), "webdataset")]
    assert sorted(samples, key=lambda sample: sample["n"]) == table.to_pylist()


def test_parquet_types_that_json_lacks(pack, load, tmp_path):
    moment = datetime.datetime(1969, 12, 31, 23, 59, 58, 500000)
    columns = {
        "day": (pa.array([datetime.date(2020, 2, 29)]), "2020-02-29"),
        "time": (pa.array([moment]), "1969-12-31T23:59:58.5"),
        "utc": (pa.array([moment], pa.timestamp("ms", "UTC")), "1969-12-31T23:59:58.5Z"),
        "price": (pa.array([decimal.Decimal("-12.30")]), "-12.30"),
        "hash": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
        "count": (pa.array([2**32 - 1], pa.uint32()), 2**32 - 1),
        "half": (pa.array([1.5], pa.float32()).cast(pa.float16()), 1.5),
        "nan": (pa.array([float("nan")]), None),
        "blobs": (pa.array([[b"\xff"]]), ["/w=="]),
        "map": (
            pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
            [{"key": "k", "value": 1}],
        ),
    }
    path = tmp_path / "rows.parquet"
    pq.write_table(pa.table({name: array for name, (array, _) in columns.items()}), path)
    ((sample,),) = load(pack(path, "webdataset"), "webdataset")
    assert sample == {name: value for name, (_, value) in columns.items()}


def test_hub_images_keep_their_features(pack, load, tmp_path):
    features = datasets.Features(
        image=datasets.Image(), label=datasets.ClassLabel(names=["a", "b"])
    )
    images = [Image.new("RGB", (2, 2), (n, n, n)) for n in range(5)]
    labels = [0, 1, 1, 0, 1]
    source = datasets.Dataset.from_dict({"image": images, "label": labels}, features)
    source.to_parquet(tmp_path / "train-00000-of-00001.parquet")
    (tmp_path / "README.md").write_text("a dataset card")
    want = [(image.tobytes(), label) for image, label in zip(images, labels)]

    dataset = load(pack(tmp_path, "arrow", "--no-shuffle"), "datasets")
    assert dataset.features == features
    assert [(row["image"].tobytes(), row["label"]) for row in dataset] == want
    samples = load(pack(tmp_path, "webdataset"), "webdataset")
    assert sorted((image.tobytes(), rest["label"]) for image, rest in samples) == want


def test_parquet_ids_need_no_tokenizer(pack, read_megatron, tmp_path):
    ids = [list(range(n % 50)) for n in range(2000)]
    for part in (0, 1):
        table = pa.table({"other": ["x"] * 1000, "input_ids": ids[1000 * part :][:1000]})
        pq.write_table(table, tmp_path / f"part-{part}.parquet", row_group_size=300)
    result = pack(tmp_path, "megatron", "--eod-id", "77")
    assert read_megatron(result) == [[[*row, 77]] if row else [] for row in ids]
    assert "it has other and input_ids" in pack(tmp_path, "megatron", "--field", "x", fails=True)

    pq.write_table(pa.table({"input_ids": [[1], None]}), tmp_path / "part-2.parquet")
    assert "part-2.parquet, row 2" in pack(tmp_path, "megatron", fails=True)
