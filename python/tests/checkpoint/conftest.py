import atexit
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

from gpufeed.checkpoint import _exit, _guard, _session

PATIENCE = 240
LAUNCHERS = ("GPUFEED_", "SLURM_", "OMPI_", "PMI", "AWS_", "MASTER_", "LOCAL_WORLD", "RANK")


def dead(pid):
    """Whether every thread has gone, and so closed its files."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True
    return "State:\tZ" in status and "Threads:\t1\n" in status


class Node:
    """A node of our own: a private arena, and the means to hold and kill its drainers."""

    def __init__(self, monkeypatch, directory):
        self.arena = Path(tempfile.mkdtemp(prefix="gpufeed-test-", dir="/dev/shm"))
        self.setenv = monkeypatch.setenv
        for name in list(os.environ):
            if name.startswith(LAUNCHERS) and name != "GPUFEED_BIN":
                monkeypatch.delenv(name)
        self.setenv("GPUFEED_ARENA_DIR", str(self.arena))
        self.setenv("GPUFEED_TIMEOUT", f"{PATIENCE}s")
        self.setenv("XDG_STATE_HOME", str(directory / "state"))
        self.setenv("AWS_EC2_METADATA_DISABLED", "true")

    def hold(self):
        """Keep later saves staged until `release`, by a rate limit of one byte a second."""
        self.setenv("GPUFEED_DRAIN_RATE", "1")

    def release(self):
        return self.checkpoint("drain")

    def run(self, *args, code=0):
        command = [os.environ["GPUFEED_BIN"], *map(str, args)]
        with _guard.suspended():
            done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def checkpoint(self, verb, *args, code=0):
        return json.loads(self.run("checkpoint", verb, "--format=json", *args, code=code).stdout)

    def python(self, source, *args, code=0):
        command = [sys.executable, "-c", textwrap.dedent(source), *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    @contextlib.contextmanager
    def impatient(self):
        """Turn any wait for a held save into a prompt CheckpointTimeout."""
        settings = _session.current().settings
        settings["timeout_seconds"] = 0.01
        try:
            yield
        finally:
            settings["timeout_seconds"] = PATIENCE

    def unguarded(self):
        return _guard.suspended()

    def slots(self):
        return sorted(self.arena.glob("*/*/*-slot-*"))

    def drainers(self):
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"\0serve\0{self.arena}/".encode() in (process / "cmdline").read_bytes():
                    found.append(int(process.name))
        return found

    def kill_drainers(self):
        doomed = self.drainers()
        for pid in doomed:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.eventually(lambda: all(map(dead, doomed)))

    def eventually(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.01)

    def end_session(self):
        """Make this process a new trainer, as if the old one had died."""
        session, _session._current = _session._current, None
        _guard.watch(None)
        atexit.unregister(_exit._at_exit)
        if session is not None:
            watcher, session.unsettled = session._watcher, []
            if watcher is not None:
                watcher.join()
            session.detach()

    def close(self):
        self.end_session()
        self.kill_drainers()
        shutil.rmtree(self.arena)


@pytest.fixture(autouse=True)
def node(monkeypatch, tmp_path_factory):
    monkeypatch.setattr(_session, "_WATCH_SECONDS", 0.01)
    node = Node(monkeypatch, tmp_path_factory.mktemp("node"))
    yield node
    node.close()


@pytest.fixture
def same():
    """Asserts that two nested values are equal, tensors bit for bit."""
    import torch

    def bits(tensor):
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
        return dense.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8)

    def check(got, want, where="value"):
        if isinstance(want, torch.Tensor):
            assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape), where
            assert not want.numel() or torch.equal(bits(got), bits(want)), where
        elif isinstance(want, dict):
            assert got.keys() == want.keys(), where
            for key in want:
                check(got[key], want[key], f"{where}[{key!r}]")
        elif isinstance(want, (list, tuple)):
            assert len(got) == len(want), where
            for index, pair in enumerate(zip(got, want)):
                check(*pair, f"{where}[{index}]")
        else:
            assert got == want, where

    return check
