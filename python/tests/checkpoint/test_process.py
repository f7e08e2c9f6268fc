"""What survives the end of a trainer, by exit or by kill."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
import torch

import gpufeed


@pytest.fixture(scope="module")
def server(gpufeed_bin):
    command = [sys.executable, "-m", "trainers"]
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent)])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path}, **pipes) as process:
        yield process


class Trainer:
    def __init__(self, server, directory):
        self.server, self.directory, self.log = server, directory, directory.with_suffix(".log")
        self.pid = None

    def start(self, source):
        self.log.write_text("")
        source = f"os.chdir({str(self.directory)!r})\n" + textwrap.dedent(source)
        request = json.dumps([source, dict(os.environ), str(self.log)])
        print(request, file=self.server.stdin, flush=True)
        self.pid = int(self.server.stdout.readline())

    def finish(self):
        code, self.pid = int(self.server.stdout.readline()), None
        return code, self.log.read_text()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)
        return self.finish()

    def run(self, source):
        self.start(source)
        return self.finish()


@pytest.fixture
def trainer(server, tmp_path):
    trainer = Trainer(server, tmp_path)
    yield trainer
    if trainer.pid:
        trainer.kill()


STAGE_AND_IDLE = """
    import time
    gpufeed.save({"step": 1}, "a.pt")
    print("staged", flush=True)
    time.sleep(600)
"""


def freeze(node, trainer):
    """Keep the trainer from replacing its drainer."""
    os.kill(trainer.pid, signal.SIGSTOP)
    node.eventually(lambda: "State:\tT" in Path(f"/proc/{trainer.pid}/status").read_text())


def stage_then_kill_everything(node, trainer):
    """As a scheduler does to a job's cgroup."""
    node.hold()
    trainer.start(STAGE_AND_IDLE)
    node.eventually(lambda: "staged" in trainer.log.read_text())
    freeze(node, trainer)
    node.kill_drainers()
    trainer.kill()
    node.setenv("GPUFEED_DRAIN_RATE", "")


def test_importing_and_waiting_need_no_torch(node, tmp_path):
    source = "import gpufeed, sys; gpufeed.wait(); print(gpufeed.latest(sys.argv[1]), *sys.modules)"
    latest, *modules = node.python(source, tmp_path).stdout.split()
    assert latest == "None" and "torch" not in modules


def test_a_normal_exit_waits_for_the_drain(node, trainer, tmp_path):
    node.setenv("GPUFEED_DRAIN_RATE", "4MB/s")
    code, log = trainer.run('gpufeed.save(torch.ones(250_000), "a.pt")')
    assert code == 0, log
    assert torch.load(tmp_path / "a.pt").sum() == 250_000


def test_saves_from_atexit_and_from_a_multiprocessing_child_are_waited_for(node, trainer, tmp_path):
    node.setenv("GPUFEED_DRAIN_RATE", "4MB/s")
    code, log = trainer.run("""
        import atexit, multiprocessing
        atexit.register(gpufeed.save, torch.ones(250_000), "late.pt")
        gpufeed.save(1, "parent.pt")
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=gpufeed.save, args=(torch.ones(250_000), "child.pt"))
        child.start()
        child.join()
        assert os.access("child.pt", os.F_OK)
    """)
    assert code == 0, log
    assert sorted(os.listdir(tmp_path)) == ["child.pt", "late.pt", "parent.pt"]


def test_a_failed_save_makes_the_exit_code_non_zero(node, trainer, tmp_path):
    node.hold()
    code, log = trainer.run("""
        import atexit, subprocess
        atexit.register(print, "other handlers run")
        os.mkdir("run")
        gpufeed.save({"step": 1}, "run/a.pt")
        subprocess.run("mv r?n away; $GPUFEED_BIN checkpoint drain", shell=True)
    """)
    assert code == 1 and "a.pt failed" in log and "other handlers run" in log
    (tmp_path / "rescue").mkdir()
    node.checkpoint("drain", "--to", tmp_path / "rescue")
    assert gpufeed.load(tmp_path / "rescue/a.pt", verify=True) == {"step": 1}


def test_the_drainer_outlives_a_killed_trainer(node, trainer, tmp_path):
    node.hold()
    trainer.start(STAGE_AND_IDLE)
    node.eventually(lambda: "staged" in trainer.log.read_text())
    os.killpg(trainer.pid, signal.SIGKILL)
    trainer.finish()
    node.eventually(lambda: not node.drainers())
    assert torch.load(tmp_path / "a.pt") == {"step": 1} and not node.slots()


@pytest.mark.parametrize("by", ["latest", "load", "drain"])
def test_a_killed_jobs_save_is_recovered(node, trainer, tmp_path, by):
    stage_then_kill_everything(node, trainer)
    assert "No drainer" in node.run("checkpoint", "status").stdout
    assert not (tmp_path / "a.pt").exists()
    if by == "latest":
        assert gpufeed.latest(tmp_path) == str(tmp_path / "a.pt")
    elif by == "load":
        assert gpufeed.load(tmp_path / "a.pt") == {"step": 1}
    else:
        assert node.checkpoint("drain")["saves"][0]["state"] == "committed"
    assert torch.load(tmp_path / "a.pt") == {"step": 1}


def test_the_next_job_frees_a_killed_jobs_idle_arena(node, trainer):
    trainer.start(STAGE_AND_IDLE.replace('"a.pt")', '"a.pt").wait()'))
    node.eventually(lambda: "staged" in trainer.log.read_text())
    freeze(node, trainer)
    node.kill_drainers()
    trainer.kill()
    (left,) = node.slots()
    gpufeed.prepare(1)
    assert not left.exists()


def test_a_recovered_save_never_replaces_a_newer_one(node, trainer, tmp_path):
    stage_then_kill_everything(node, trainer)
    gpufeed.save({"step": 2}, tmp_path / "a.pt").wait()
    assert node.checkpoint("drain")["saves"][0]["state"] == "superseded"
    assert torch.load(tmp_path / "a.pt") == {"step": 2}


def test_sigterm_lifts_the_rate_limit_and_slow_drains_are_announced(node, tmp_path, caplog):
    node.hold()
    node.setenv("GPUFEED_GRACE", "50ms")
    handle = gpufeed.save({"step": 1}, tmp_path / "a.pt")
    node.eventually(lambda: "grace period" in caplog.text)
    assert handle.state == "staged"
    (drainer,) = node.drainers()
    os.kill(drainer, signal.SIGTERM)
    handle.wait()
    gpufeed.save({"step": 2}, tmp_path / "a.pt").wait()  # as a SIGTERM handler would
    assert node.drainers() == [drainer]


ENDLESS = """
    step = {step}
    while True:
        step += 1
        state = {{"step": step, "weight": torch.full((500_000,), step)}}
        gpufeed.save(state, f"step-{{step}}.pt", keep=2)
        gpufeed.save(state, "last.pt")
        print("staged", step, flush=True)
"""


def step_of(path):
    state = gpufeed.load(path, verify=True)
    assert (state["weight"] == state["step"]).all()
    return state["step"]


@pytest.mark.acceptance
@pytest.mark.parametrize("buffered", [False, True])
def test_random_kills_lose_nothing_staged(node, trainer, tmp_path, tmp_path_factory, buffered):
    if buffered:
        node.setenv("GPUFEED_BUFFER_DIR", str(tmp_path_factory.mktemp("nvme")))
    node.setenv("GPUFEED_ARENA_SIZE", "20MiB")
    rng, step = random.Random(buffered), 0
    for _ in range(int(os.environ.get("CHECKPOINT_KILLS", "200")) // 2):
        trainer.start(ENDLESS.format(step=step))
        node.eventually(lambda: "staged" in trainer.log.read_text())
        for victim in rng.choice([["trainer"], ["drainer", "trainer"], ["trainer", "drainer"]]):
            time.sleep(rng.uniform(0, 0.04))
            node.kill_drainers() if victim == "drainer" else trainer.kill()
        log = trainer.log.read_text()
        assert "Traceback" not in log, log
        staged = max(
            int(line.split()[1]) for line in log.splitlines() if line.startswith("staged ")
        )
        for path in tmp_path.glob("*.pt"):  # whole, even before any recovery
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                state = torch.load(file)
                assert (state["weight"] == state["step"]).all()
        step = step_of(gpufeed.latest(tmp_path, "step-*"))
        assert step >= staged and step_of(tmp_path / "last.pt") >= staged
        assert len(os.listdir(tmp_path)) <= 3, os.listdir(tmp_path)
    node.checkpoint("drain")
    node.eventually(lambda: not node.drainers())
    assert not node.slots()
