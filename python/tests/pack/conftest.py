import json
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture
def pack(gpufeed_bin, tmp_path_factory):
    """Packs a source into a new folder. Returns the JSON result, or the error if it must fail."""

    def run(source, to, *flags, fails=False, out=None):
        out = out or tmp_path_factory.mktemp("pack")
        command = [gpufeed_bin, "pack", source, out, "--to", to, "--format", "json"]
        if to == "megatron":
            command += ["--python", sys.executable]
        done = subprocess.run(
            [*command, *flags], capture_output=True, text=True, errors="replace", timeout=600
        )
        assert done.returncode == (1 if fails else 0), done.stderr
        return done.stderr if fails else json.loads(done.stdout)

    return run


@pytest.fixture
def load():
    """Runs the lines that pack printed for a reader, and returns the dataset they make."""

    def run(result, reader):
        (code,) = [snippet["code"] for snippet in result["load"] if snippet["reader"] == reader]
        names = {"transform": None}
        exec(code, names)
        return names["dataset"]

    return run


@pytest.fixture
def read_megatron():
    """Reads a pack by the published layout: each document as a list of sequences."""

    def read(result):
        prefix = f"{result['dir']}/{result['tokens']['prefix']}"
        idx, tokens = np.fromfile(prefix + ".idx", "u1"), np.fromfile(prefix + ".bin", "u1")
        assert idx[:17].tobytes() == b"MMIDIDX\0\0\1" + bytes(7)
        dtype = np.dtype({4: "<i4", 8: "<u2"}[idx[17]])
        count, ends = (int(n) for n in np.frombuffer(idx, "<u8", 2, 18))
        lengths = np.frombuffer(idx, "<i4", count, 34)
        offsets = np.frombuffer(idx, "<i8", count, 34 + 4 * count)
        bounds = np.frombuffer(idx, "<i8", -1, 34 + 12 * count)
        assert (len(bounds), bounds[0], bounds[-1]) == (ends, 0, count)
        assert lengths.sum() * dtype.itemsize == len(tokens)
        sequences = [
            np.frombuffer(tokens, dtype, n, at).tolist() for n, at in zip(lengths, offsets)
        ]
        return [sequences[start:end] for start, end in zip(bounds, bounds[1:])]

    return read
