"""The snapshot, the arena, and what happens when things fail."""

import copy
import os
import shutil
import stat

import pytest
import torch

import gpufeed
from gpufeed.checkpoint import CheckpointError, CheckpointTimeout, _snapshot

MIB = 1 << 20


def weights(value, size=4096):
    return {"weight": torch.full((size // 4,), float(value))}


def value_of(path):
    return torch.load(path)["weight"][0].item()


def test_the_snapshot_is_unaffected_by_what_happens_next(node, tmp_path, same):
    node.hold()
    state = {"weight": torch.ones(1000), "step": torch.tensor(1), "history": [1], "more": {"a": 1}}
    want = copy.deepcopy(state)
    handle = gpufeed.save(state, tmp_path / "a.pt")
    (
        state["weight"].zero_(),
        state["step"].add_(1),
        state["history"].append(2),
        state["more"].clear(),
    )
    assert (handle.state, handle.done(), gpufeed.latest(tmp_path, wait=False)) == (
        "staged",
        False,
        None,
    )
    assert [save["state"] for save in node.checkpoint("status")["saves"]] == ["staged"]
    node.release()
    assert handle.state == "committed" and handle.committed_seconds > 0
    same(torch.load(tmp_path / "a.pt"), want)


def test_the_arena_is_reused_and_private(node, tmp_path):
    assert gpufeed.prepare(weights(0, 8 * MIB))
    prepared = node.slots()
    for step in range(20):
        gpufeed.save(weights(step, 8 * MIB), tmp_path / f"step-{step}.pt", keep=2).wait()
    assert node.slots() == prepared and len(prepared) == 1
    assert sorted(os.listdir(tmp_path)) == ["step-18.pt", "step-19.pt"]
    assert gpufeed.latest(tmp_path) == str(tmp_path / "step-19.pt")
    for path in node.arena.rglob("*"):
        assert stat.S_IMODE(path.lstat().st_mode) & 0o077 == 0, path
    node.end_session()
    node.eventually(lambda: not node.drainers())
    assert not node.slots()


def test_prepare_leaves_room_for_optimizer_state_to_come(node, tmp_path):
    model = torch.nn.Linear(1024, 1024)
    optimizer = torch.optim.AdamW(model.parameters())
    gpufeed.prepare(model.state_dict(), optimizer=optimizer)
    prepared = node.slots()
    model(torch.ones(1024)).sum().backward()
    optimizer.step()
    gpufeed.save([model.state_dict(), optimizer.state_dict()], tmp_path / "a.pt")
    assert node.slots() == prepared


def test_a_full_arena_makes_the_caller_wait_with_a_deadline(node, tmp_path):
    node.setenv("GPUFEED_ARENA_SIZE", "3MiB")
    node.hold()
    gpufeed.save(weights(1, MIB), tmp_path / "1.pt")
    with node.impatient(), pytest.raises(CheckpointTimeout, match="arena stayed full"):
        gpufeed.save(weights(2, MIB), tmp_path / "2.pt")
    with pytest.raises(CheckpointTimeout, match="still staged"):
        gpufeed.wait(timeout=0.01)
    node.release()
    gpufeed.save(weights(2, MIB), tmp_path / "2.pt")
    node.release()
    assert [value_of(tmp_path / f"{n}.pt") for n in (1, 2)] == [1, 2]


def test_too_little_room_for_the_local_ranks_saves_synchronously(node, tmp_path, caplog):
    node.setenv("LOCAL_WORLD_SIZE", "100000000")
    assert not gpufeed.prepare(MIB)
    handle = gpufeed.save(weights(1), tmp_path / "a.pt")
    assert handle.state == "committed" and "local ranks" in handle.synchronous
    assert caplog.text.count("saving synchronously") == 1
    assert not node.slots() and gpufeed.latest(tmp_path) == str(tmp_path / "a.pt")


def test_an_arena_that_others_can_enter_is_not_used(node, tmp_path):
    root = node.arena / f"gpufeed-{os.geteuid()}"
    root.mkdir()
    root.chmod(0o755)
    assert "open to other users" in gpufeed.save(weights(1), tmp_path / "a.pt").synchronous
    assert value_of(tmp_path / "a.pt") == 1 and not list(root.iterdir())


def test_saves_to_one_path_land_in_order(node, tmp_path):
    node.hold()
    for step in range(5):
        gpufeed.save(weights(step), tmp_path / "a.pt")
    node.release()
    assert value_of(tmp_path / "a.pt") == 4


def test_a_later_torch_save_is_not_overwritten(node, tmp_path):
    node.hold()
    handle = gpufeed.save(weights(1), tmp_path / "a.pt")
    with node.unguarded():
        torch.save(weights(2), tmp_path / "a.pt")
    node.release()
    assert (handle.state, value_of(tmp_path / "a.pt")) == ("superseded", 2)


def test_permissions_and_links_are_as_torch_save_leaves_them(tmp_path):
    torch.save({}, tmp_path / "real.pt")
    usual = (tmp_path / "real.pt").stat().st_mode
    (tmp_path / "real.pt").chmod(0o660)
    (tmp_path / "link.pt").symlink_to("real.pt")
    gpufeed.save(weights(1), tmp_path / "link.pt")
    gpufeed.save(weights(1), tmp_path / "new.pt")
    assert value_of(tmp_path / "link.pt") == 1 and (tmp_path / "link.pt").is_symlink()
    assert stat.S_IMODE((tmp_path / "real.pt").stat().st_mode) == 0o660
    assert (tmp_path / "new.pt").stat().st_mode == usual


def test_bad_arguments_fail_at_once(node, tmp_path):
    for error, path, options in [
        (FileNotFoundError, tmp_path / "missing/a.pt", {}),
        (IsADirectoryError, tmp_path, {}),
        (ValueError, "gs://bucket/a.pt", {}),
        (ValueError, "s3://bucket", {}),
        (ValueError, f"{tmp_path}/\udcff.pt", {}),
        (ValueError, tmp_path / "a.pt", {"keep": 0}),
        (TypeError, tmp_path / "a.pt", {"optimizer": "adam"}),
        (TypeError, tmp_path / "a.pt", {"metadata": {}}),
    ]:
        with pytest.raises(error):
            gpufeed.save({}, path, **options)
    node.setenv("GPUFEED_DRAIN_RATE", "fast")
    with pytest.raises(CheckpointError, match=r"GPUFEED_DRAIN_RATE.*not a rate"):
        gpufeed.save({}, tmp_path / "a.pt")
    assert not os.listdir(tmp_path)


def test_a_failure_is_raised_at_the_next_call_and_the_copy_is_kept(node, tmp_path):
    torch.save(weights(0), tmp_path / "old.pt")
    (tmp_path / "run").mkdir()
    node.hold()
    handle = gpufeed.save(weights(1), tmp_path / "run/a.pt")
    with node.unguarded():
        (tmp_path / "run").rename(tmp_path / "away")
    assert node.checkpoint("drain", code=3)["failed"] == 1
    with pytest.raises(CheckpointError, match=r"a\.pt failed.*no such file"):
        gpufeed.save(weights(2), tmp_path / "b.pt")
    with pytest.raises(CheckpointError):
        os.remove(tmp_path / "old.pt")
    assert handle.state == "staged" and "no such file" in handle.error
    with node.unguarded():
        (tmp_path / "run").mkdir()
    gpufeed.wait()
    assert value_of(tmp_path / "run/a.pt") == 1 and value_of(tmp_path / "old.pt") == 0


def test_a_killed_drainer_is_replaced(node, tmp_path):
    node.hold()
    handle = gpufeed.save(weights(1), tmp_path / "a.pt")
    node.kill_drainers()
    node.eventually(lambda: node.checkpoint("status")["saves"][0]["drainer_alive"])
    node.release()
    assert handle.state == "committed" and value_of(tmp_path / "a.pt") == 1


def test_a_wiped_arena_is_reported_and_rebuilt(node, tmp_path):
    node.hold()
    gpufeed.save(weights(1), tmp_path / "a.pt")
    with node.unguarded():
        (node.arena / f"gpufeed-{os.geteuid()}").rename(node.arena / "wiped")
        shutil.rmtree(node.arena / "wiped", ignore_errors=True)
    with pytest.raises(CheckpointError, match="something removed"):
        gpufeed.wait()
    gpufeed.save(weights(2), tmp_path / "b.pt")
    node.release()
    assert value_of(tmp_path / "b.pt") == 2


def test_the_burst_buffer_is_a_state_of_its_own(node, tmp_path):
    (tmp_path / "nvme").mkdir()
    node.setenv("GPUFEED_BUFFER_DIR", str(tmp_path / "nvme"))
    node.setenv("GPUFEED_ARENA_SIZE", "1MiB")
    node.hold()
    handles = [gpufeed.save(weights(step), tmp_path / f"{step}.pt") for step in range(3)]
    handles[-1].wait(until="durable")
    assert [handle.state for handle in handles] == ["durable"] * 3
    node.release()
    assert [value_of(handle.path) for handle in handles] == [0, 1, 2]
    node.eventually(lambda: not list((tmp_path / "nvme").rglob("*.image")))


class Training:
    def __init__(self):
        torch.manual_seed(0)
        layers = torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout()
        self.model = torch.nn.Sequential(*layers)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.step()

    def step(self):
        self.optimizer.zero_grad()
        self.model(torch.randn(4, 8)).square().sum().backward()
        self.optimizer.step()

    def state(self):
        return [self.model.state_dict(), self.optimizer.state_dict(), torch.get_rng_state()]


@pytest.fixture
def training(monkeypatch):
    monkeypatch.setattr(_snapshot, "FENCE_SECONDS", 600)
    return Training()


def test_an_overlapped_save_resumes_bit_for_bit(tmp_path, training, same):
    handle = gpufeed.save(training.state(), tmp_path / "a.pt", optimizer=training.optimizer)
    assert handle.state == "copying"
    for _ in range(3):
        training.step()
    want = copy.deepcopy(training.state())
    resumed = Training()
    model, optimizer, random_state = gpufeed.load(tmp_path / "a.pt")
    resumed.model.load_state_dict(model)
    resumed.optimizer.load_state_dict(optimizer)
    torch.set_rng_state(random_state)
    for _ in range(3):
        resumed.step()
    same(resumed.state(), want)


def test_step_waits_for_the_copy(tmp_path, training, same, monkeypatch):
    copy_now, fence = _snapshot.copy_now, _snapshot.Overlap.fence
    stepping = _snapshot.threading.Event()

    def late_copy(copies):
        if _snapshot.threading.current_thread().name == "gpufeed":
            stepping.wait()
        copy_now(copies)

    monkeypatch.setattr(_snapshot, "copy_now", late_copy)
    monkeypatch.setattr(_snapshot.Overlap, "fence", lambda self: (stepping.set(), fence(self)))
    want = copy.deepcopy(training.state())
    gpufeed.save(training.state(), tmp_path / "a.pt", optimizer=training.optimizer)
    training.step()
    assert stepping.is_set()
    same(torch.load(tmp_path / "a.pt"), want)


@pytest.mark.parametrize("through", ["detach", "data"])
def test_a_change_before_the_fence_fails_the_save(tmp_path, training, through):
    handle = gpufeed.save(training.state(), tmp_path / "a.pt", optimizer=training.optimizer)
    weight = training.model[0].weight
    weight.detach()[-1].add_(1) if through == "detach" else weight.data.mul_(2)
    training.step()
    with pytest.raises(CheckpointError, match="changed between"):
        gpufeed.wait()
    assert handle.state == "lost" and not os.listdir(tmp_path)
    gpufeed.save(training.state(), tmp_path / "a.pt", optimizer=training.optimizer).wait()


def test_an_overlapped_save_needs_no_further_step(node, tmp_path, training, monkeypatch):
    monkeypatch.setattr(_snapshot, "FENCE_SECONDS", 0.01)
    handle = gpufeed.save(training.state(), tmp_path / "a.pt", optimizer=training.optimizer)
    node.eventually(lambda: handle.state == "committed")
