"""What gpufeed writes is an ordinary file, and what others write gpufeed loads."""

import collections
import errno
import fcntl
import io
import json
import os
import pickle
import random
import zipfile
import zlib
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import gpufeed
from gpufeed.checkpoint import CheckpointError, _crc, _read, _zip, last_load

FIXTURES = Path(__file__).parents[3] / "internal/checkpoint/testdata"
DTYPES = [
    getattr(torch, name)
    for name in (  # noqa: SIM905
        "bool uint8 int8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
        "complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu "
        "float4_e2m1fn_x2"
    ).split()
]


def noise(dtype, *shape):
    generator = torch.Generator().manual_seed(7)
    size = (*shape[:-1], shape[-1] * dtype.itemsize)
    top = 2 if dtype == torch.bool else 256
    return torch.randint(top, size, dtype=torch.uint8, generator=generator).view(dtype)


def flat():
    base = torch.arange(24.0).reshape(4, 6)
    return {
        **{str(dtype): noise(dtype, 3, 6) for dtype in DTYPES if dtype != torch.complex128},
        "base": base,
        "tied": base,
        "row": base[2],
        "strided": base.t()[1::2],
        "expanded": torch.ones(1).expand(3, 2),
        "conjugate": torch.tensor([1 + 2j, 3 - 4j]).conj(),
        "negated": torch.tensor([1 + 2j, 3 - 4j]).conj().imag,
        "scalar": torch.tensor(3.5),
        "empty": torch.empty(0, 4),
        "large": noise(torch.int32, 1, 2_500_001),
        'naïve "name"': torch.ones(2),
    }


def nested():
    return {
        "flat": flat(),
        "wide": noise(torch.complex128, 2, 2),
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "sparse": torch.eye(3).to_sparse(),
        "module": torch.nn.BatchNorm1d(2).state_dict(),
        "plain": [1, 2.5, None, "text", (b"bytes", {3}), collections.Counter("aab")],
    }


def plain_load(path):
    return torch.load(path, weights_only=True)


def mapped_load(path):
    with torch.utils.serialization.config.patch({"load.calculate_storage_offsets": True}):
        return torch.load(path, weights_only=True, mmap=True)


def verified_load(path):
    return gpufeed.load(path, verify=True)


@pytest.mark.parametrize("arena", ["1GiB", "0"], ids=["staged", "synchronous"])
def test_every_reader_gets_what_was_saved(node, tmp_path, same, arena):
    node.setenv("GPUFEED_ARENA_SIZE", arena)
    path = tmp_path / "state.pt"
    handle = gpufeed.save(nested(), path)
    handle.wait()
    assert (handle.synchronous is None) == (arena != "0")
    assert os.listdir(tmp_path) == ["state.pt"]
    assert zipfile.ZipFile(path).testzip() is None
    for load in (plain_load, mapped_load, verified_load, lambda p: gpufeed.load(p, "cpu")):
        got = load(path)
        same(got, nested())
        views = got["flat"]
        assert len({views[k].untyped_storage().data_ptr() for k in ("base", "tied", "row")}) == 1
        assert views["strided"].stride() == (2, 6)
        assert got["parameter"].requires_grad
        assert got["module"]._metadata == {"": {"version": 2}}


def test_safetensors_is_read_by_its_own_library(tmp_path, same):
    path = tmp_path / "model.safetensors"
    gpufeed.save(flat(), path, metadata={"step": "7"})
    same(safetensors.torch.load_file(path), flat())
    same(verified_load(path), flat())
    with safetensors.safe_open(path, "pt") as file:
        assert {"step": "7", "format": "pt"}.items() <= file.metadata().items()


@pytest.mark.parametrize(
    "value", [[1], {"a": 1}, {"a": torch.eye(2).to_sparse()}, {1: torch.ones(1)}]
)
def test_safetensors_refuses_what_it_cannot_hold(tmp_path, value):
    with pytest.raises(TypeError, match="safetensors"):
        gpufeed.save(value, tmp_path / "model.safetensors")


def test_files_from_torch_and_safetensors_load(tmp_path, same):
    torch.save(nested(), tmp_path / "a.pt")
    same(verified_load(tmp_path / "a.pt"), nested())
    assert (last_load().method, last_load().verified) == ("pread", True)

    torch.save({"a": torch.ones(2)}, tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    same(gpufeed.load(tmp_path / "old.pt"), {"a": torch.ones(2)})
    assert last_load().method == "torch.load"

    tensors = {name: t.clone() for name, t in flat().items() if name.startswith("torch.")}
    safetensors.torch.save_file(tensors, tmp_path / "b.safetensors")
    same(gpufeed.load(tmp_path / "b.safetensors"), tensors)
    with pytest.raises(CheckpointError, match="no checksums"):
        verified_load(tmp_path / "b.safetensors")


def test_version_1_files_still_load(same):
    for name in ("v1.pt", "v1.safetensors"):
        same(verified_load(FIXTURES / name)["weight"], torch.arange(6.0).reshape(2, 3))


def test_whole_modules_need_trust(tmp_path, same):
    layer = torch.nn.Linear(2, 2)
    gpufeed.save(layer, tmp_path / "layer.pt")
    with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
        gpufeed.load(tmp_path / "layer.pt")
    same(gpufeed.load(tmp_path / "layer.pt", weights_only=False).weight, layer.weight)


@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_pickle_runs_no_code(tmp_path, device):
    class MakesADirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"weight": torch.ones(1), "extra": MakesADirectory()}, tmp_path / "a.pt")
    with pytest.raises(pickle.UnpicklingError):
        gpufeed.load(tmp_path / "a.pt", device)
    assert not (tmp_path / "made").exists()


def test_a_tensor_cannot_reach_past_its_storage(tmp_path):
    class TooLong:
        def __reduce__(self):
            storage = torch.ones(2)._typed_storage()
            hooks = collections.OrderedDict()
            return torch._utils._rebuild_tensor_v2, (storage, 0, (1000,), (1,), False, hooks)

    torch.save(TooLong(), tmp_path / "a.pt")
    with pytest.raises(RuntimeError, match=r"resiz|out of bounds"):
        gpufeed.load(tmp_path / "a.pt")


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
def test_damage_is_found(tmp_path, name):
    path = tmp_path / name
    gpufeed.save({"large": noise(torch.int32, 1, 2_500_001)}, path)
    whole = path.read_bytes()
    for at in (5000, 5_000_000, len(whole) - 5000):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        gpufeed.load(path)
        with pytest.raises(CheckpointError, match="does not match its checksum"):
            verified_load(path)
    for length in (0, 3, 100, len(whole) // 2):
        path.write_bytes(whole[:length])
        with pytest.raises(CheckpointError, match=f"cannot load .*{name}"):
            gpufeed.load(path)


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [-1, -2], "data_offsets": [0, 8]},
        {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]},
        {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]},
        {"dtype": "?", "shape": [2], "data_offsets": [0, 8]},
        [],
    ],
)
def test_a_bad_safetensors_header_is_refused(tmp_path, fields):
    header = json.dumps({"a": fields}).encode()
    (tmp_path / "a").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
    with pytest.raises(CheckpointError, match="cannot load"):
        gpufeed.load(tmp_path / "a")


def test_offsets_past_4_gib_are_laid_out_as_zip64(tmp_path):
    sizes = (5, (4 << 30) + 1, 7)
    archive = _zip.layout(sizes, pickle.dumps(None, 2), comment=256)
    with open(tmp_path / "sparse.pt", "wb") as file:
        for offset, data in archive.frame:
            os.pwrite(file.fileno(), data, offset)
    assert (tmp_path / "sparse.pt").stat().st_size == archive.size
    assert [e.file_size for e in zipfile.ZipFile(tmp_path / "sparse.pt").infolist()[:3]] == [*sizes]
    reader = torch._C.PyTorchFileReader(str(tmp_path / "sparse.pt"))
    assert tuple(reader.get_record_offset(f"data/{key}") for key in range(3)) == archive.offsets


@pytest.mark.acceptance
def test_a_file_over_4_gib_survives(tmp_path):
    big = torch.empty((4 << 30) + 8, dtype=torch.uint8)
    big[:: 1 << 20], big[-3:] = 9, 7
    gpufeed.save({"big": big, "after": torch.arange(5)}, tmp_path / "big.pt").wait()
    mapped = torch.load(tmp_path / "big.pt", mmap=True)
    assert torch.equal(mapped["big"].view(torch.int64), big.view(torch.int64))
    assert mapped["after"].tolist() == [0, 1, 2, 3, 4]
    del big, mapped
    assert verified_load(tmp_path / "big.pt")["big"][-3:].tolist() == [7, 7, 7]
    os.remove(tmp_path / "big.pt")


def test_an_open_file_is_written_at_once():
    buffer = io.BytesIO()
    assert gpufeed.save({"a": 1}, buffer).state == "committed"
    assert torch.load(io.BytesIO(buffer.getvalue())) == {"a": 1}


def test_crcs_of_pieces_join():
    rng = random.Random(1)
    for _ in range(200):
        first, second = rng.randbytes(rng.randrange(50)), rng.randbytes(rng.randrange(5000))
        joined = _crc.join(zlib.crc32(first), zlib.crc32(second), len(second))
        assert joined == zlib.crc32(first + second)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors"])
@pytest.mark.parametrize("refused", [False, True])
def test_o_direct_reads_at_any_alignment(tmp_path, same, monkeypatch, name, refused):
    generator = torch.Generator().manual_seed(0)
    sizes = 0, 1, 4095, 4097, 9_000_001, 3
    state = {str(n): torch.randint(256, (n,), generator=generator).byte() for n in sizes}
    gpufeed.save(state, tmp_path / name).wait()
    preadv = os.preadv

    def refuse(fd, *args):
        if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_DIRECT:
            raise OSError(errno.EINVAL, "Invalid argument")
        return preadv(fd, *args)

    monkeypatch.setattr(os, "preadv", refuse if refused else preadv)
    same(gpufeed.load(tmp_path / name, method="o_direct", verify=True), state)
    assert "O_DIRECT" + " was refused" * refused in gpufeed.checkpoint.last_load().reason


def test_read_into_fills_exactly_the_tensor(tmp_path):
    data = random.Random(2).randbytes(2 * _read._PIECE + 1000)
    (tmp_path / "data").write_bytes(data)
    whole = torch.zeros(len(data), dtype=torch.uint8)
    assert (
        gpufeed.read_into(whole[4:-20].view(torch.int32), tmp_path / "data", 3).dtype == torch.int32
    )
    assert whole.numpy().tobytes() == bytes(4) + data[3:-21] + bytes(20)
    with pytest.raises(EOFError, match="too few"):
        gpufeed.read_into(whole, tmp_path / "data", 1)
    with pytest.raises(ValueError, match="contiguous"):
        gpufeed.read_into(whole[::2], tmp_path / "data")
