"""What only a real GPU can show about gpufeed.save and gpufeed.load. Usage: gpu_checks.py DIR"""

import os
import sys
import traceback

import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import gpufeed
from gpufeed.checkpoint import CheckpointError, last_load, sharded

DEVICE = sys.argv[2] if len(sys.argv) > 2 else "cuda"  # "cpu" tries out the checks themselves
WIDTH = 2048 if DEVICE == "cuda" else 64


def build():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(8)]
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(WIDTH)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer, range(1))
    return model, optimizer


def train(model, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        model(torch.randn(16, WIDTH, device=DEVICE)).pow(3).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0, check_device=False)


def resumes_bit_for_bit():
    for overlap in (False, True):
        model, optimizer = build()
        state = [model.state_dict(), optimizer.state_dict()]
        handle = gpufeed.save(state, "a.pt", optimizer=optimizer if overlap else None)
        assert handle.synchronous is None, handle.synchronous
        train(model, optimizer, range(1, 6))
        again, its_optimizer = build()
        train(again, its_optimizer, range(9, 10))
        weights, moments = gpufeed.load("a.pt", verify=True)
        assert weights["0.weight"].device.type == DEVICE
        again.load_state_dict(weights)
        its_optimizer.load_state_dict(moments)
        train(again, its_optimizer, range(1, 6))
        assert_equal(again.state_dict(), model.state_dict())


def the_step_waits_for_the_copy_on_any_stream():
    big = torch.nn.Parameter(torch.zeros(WIDTH * 64, WIDTH, device=DEVICE))
    big.grad = torch.ones_like(big)
    optimizer = torch.optim.SGD([big], lr=1)
    stream = torch.cuda.Stream() if DEVICE == "cuda" else None
    if stream:
        stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        optimizer.step()
        gpufeed.save(big, "a.pt", optimizer=optimizer)
        optimizer.step()
    assert (torch.load("a.pt", map_location="cpu") == -1).all()


def a_change_before_the_fence_fails_the_save():
    model, optimizer = build()
    gpufeed.save(model.state_dict(), "lost.pt", optimizer=optimizer)
    model[0].weight.data.mul_(2)
    train(model, optimizer, range(1, 2))
    try:
        gpufeed.wait()
    except CheckpointError as error:
        assert "changed between" in str(error)
    assert not os.path.exists("lost.pt")


def saving_allocates_no_gpu_memory():
    base = torch.randn(WIDTH, WIDTH, device=DEVICE)
    state = {"base": base, "tied": base, "strided": base.t()[::2], "half": base.bfloat16()}
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
    gpufeed.save(state, "a.pt")
    gpufeed.save(state, "a.safetensors")
    sharded.save(state, "sharded")
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()
    assert_equal(torch.load("a.pt"), state)
    assert_equal(safetensors.torch.load_file("a.safetensors"), state)
    got = {name: torch.zeros_like(tensor) for name, tensor in state.items()}
    dcp.load(got, checkpoint_id="sharded")
    assert_equal(got, state)


def every_method_loads_the_same():
    state = {str(n): torch.randint(256, (n,), dtype=torch.uint8) for n in (0, 1, 4097, 50_000_001)}
    torch.save(state, "b.pt")
    safetensors.torch.save_file(state, "b.safetensors")
    for name in ("b.pt", "b.safetensors"):
        for method in ("auto", "pread", "o_direct", "cufile")[: 4 if DEVICE == "cuda" else 3]:
            try:
                assert_equal(gpufeed.load(name, DEVICE, method=method), state)
                print(last_load())
            except OSError as error:
                if method != "cufile":
                    raise
                print("cuFile cannot use this file system:", error)
    target = torch.empty(1000, dtype=torch.uint8, device=DEVICE)
    with open("b.pt", "rb") as file:
        assert bytes(gpufeed.read_into(target, "b.pt", 7).tolist()) == file.read(1007)[7:]


os.chdir(sys.argv[1])
failed = False
for check in (
    resumes_bit_for_bit,
    the_step_waits_for_the_copy_on_any_stream,
    a_change_before_the_fence_fails_the_save,
    saving_allocates_no_gpu_memory,
    every_method_loads_the_same,
):
    try:
        check()
        print("ok:", check.__name__)
    except Exception:
        traceback.print_exc()
        failed = True
sys.exit(failed)
