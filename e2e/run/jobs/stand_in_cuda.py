"""Replaces the parts of torch.cuda that the probe calls, with a clock that only the job moves."""

import contextlib
import types

import torch


class Gpu:
    now = busy_until = 0.0
    capturing = False


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self, stream):
        assert stream is COMPUTE and not Gpu.capturing
        self.at = max(Gpu.now, Gpu.busy_until)

    def query(self):
        assert not Gpu.capturing
        return self.at <= Gpu.now

    def elapsed_time(self, end):
        assert self.query() and end.query()
        return (end.at - self.at) * 1000


COMPUTE = types.SimpleNamespace(device=1)
PROPERTIES = types.SimpleNamespace(name="Stand-in", uuid="00000000-0000-0000-0000-000000000001")
vars(torch.cuda).update(
    Event=Event,
    is_initialized=lambda: True,
    device_count=lambda: 2,
    current_device=lambda: 0,  # the job uses cuda:1 without making it current
    memory_reserved=lambda device: device,
    default_stream=lambda device: [None, COMPUTE][device],
    get_device_properties=lambda _: PROPERTIES,
    is_current_stream_capturing=lambda: Gpu.capturing,
)


def upload(batch):
    """A CPU build refuses the copy, but only after the probe has begun to time it."""
    with contextlib.suppress(AssertionError, RuntimeError):
        batch.to("cuda:1", non_blocking=True)
