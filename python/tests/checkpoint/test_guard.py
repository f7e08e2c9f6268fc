"""Code written for torch.save waits for the saves it depends on, and for no others."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import gpufeed
from gpufeed.checkpoint import CheckpointTimeout

STATE = {"weight": torch.ones(3)}


@pytest.fixture
def held(node, tmp_path, monkeypatch):
    """run/step-2/model.pt is staged and stays so; run/step-1 and others are on disk."""
    monkeypatch.chdir(tmp_path)
    for name in ("run/step-1/model.pt", "run/step-2/note", "best.ckpt", "data/0.jpg", "data/1.jpg"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("old")
    node.hold()
    gpufeed.save(STATE, "run/step-2/model.pt")
    with node.impatient():
        yield


def test_dependent_calls_wait(held, node):
    new, old = "run/step-2/model.pt", "run/step-1/model.pt"
    for call in (
        lambda: os.remove(old),
        lambda: Path(old).unlink(),
        lambda: os.remove("best.ckpt"),
        lambda: shutil.rmtree("run/step-1", ignore_errors=True),
        lambda: os.replace(new, "final"),
        lambda: os.rename("run/step-2", "run/final"),
        lambda: os.replace("data/0.jpg", "run/step-2/note"),
        lambda: shutil.copy(new, "copy"),
        lambda: torch.load(new),
        lambda: gpufeed.load(new),
        lambda: os.path.getsize(new),
        lambda: Path(new).exists(),
        lambda: os.listdir("run/step-2"),
        lambda: list(Path("run/step-2").glob("*.pt")),
        lambda: subprocess.run(["rm", old]),
        lambda: os.system(f"rm -r {os.path.dirname(old)}"),
    ):
        with pytest.raises(CheckpointTimeout):
            call()
    with node.unguarded():
        assert Path(old).read_text() == Path("best.ckpt").read_text() == "old"


def test_other_calls_do_not(held, monkeypatch):
    assert Path("data/0.jpg").read_text() == Path("run/step-1/model.pt").read_text()
    Path("run/step-2/metrics.json").write_text("{}")
    os.remove("data/1.jpg")
    shutil.rmtree("data")
    os.makedirs("run/step-3")
    subprocess.run(["true"], check=True)
    monkeypatch.syspath_prepend(os.path.abspath("run/step-2"))
    Path("run/step-2/beside_the_saves.py").write_text("")
    assert sys.modules.pop(__import__("beside_the_saves").__name__)


def test_the_usual_patterns_work(tmp_path, same):
    for step in range(3):
        gpufeed.save({"step": step}, tmp_path / "checkpoint.tmp")
        os.replace(tmp_path / "checkpoint.tmp", tmp_path / "checkpoint.pt")
        assert torch.load(tmp_path / "checkpoint.pt") == {"step": step}
    assert gpufeed.latest(tmp_path) == str(tmp_path / "checkpoint.pt")
    gpufeed.save(STATE, tmp_path / "model.safetensors")
    same(safetensors.torch.load_file(tmp_path / "model.safetensors"), STATE)


def test_stat_still_passes_for_the_builtin(held):
    assert pickle.loads(pickle.dumps(os.stat)) is os.stat
    assert os.stat in os.supports_dir_fd and os.stat in os.supports_follow_symlinks
    assert type("Holder", (), {"stat": os.stat})().stat(path="best.ckpt").st_size == 3
