"""A loop of real GPU work, fed in the way that the arguments choose. It prints its timing."""

import argparse
import json
import time

import torch
from torch.utils.data import DataLoader

p = argparse.ArgumentParser()
p.add_argument("feed", choices=["resident", "loader", "prefetcher"])
p.add_argument("--step", type=float, default=0.05, help="seconds of GPU work")
p.add_argument("--load", type=float, default=0, help="seconds to load a batch")
p.add_argument("--python", type=float, default=0, help="seconds of the host's own, each step")
p.add_argument("--megabytes", type=int, default=1)
p.add_argument("--workers", type=int, default=0)
p.add_argument("--steps", type=int, default=60)
p.add_argument("--pinned", action="store_true")
p.add_argument("--sync", action="store_true", help="read the loss at every step")
p.add_argument("--graph", action="store_true", help="replay the step as a CUDA graph")
args = p.parse_args()

BATCH = torch.zeros(args.megabytes << 20, dtype=torch.uint8)
if args.pinned and not args.workers:
    BATCH = BATCH.pin_memory()


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return args.steps

    def __getitem__(self, _):
        time.sleep(args.load)
        return BATCH.clone() if args.workers else BATCH


weight = torch.nn.Parameter(torch.zeros(8, device="cuda"))
weight.grad = torch.zeros_like(weight)
optimizer = torch.optim.SGD([weight], lr=0.1)


def spin(cycles):
    """Time a kernel that takes the same time whatever the power limit does to matrix products."""
    torch.cuda.synchronize()
    began = time.monotonic()
    torch.cuda._sleep(cycles)
    torch.cuda.synchronize()
    return time.monotonic() - began


spin(10**8)
CYCLES = int(10**9 * args.step / spin(10**9))


def prefetched(loader):
    side, ready = torch.cuda.Stream(), None
    batches = iter(loader)
    while True:
        with torch.cuda.stream(side):
            batch = next(batches, None)
            batch = batch if batch is None else batch.cuda(non_blocking=True)
        if ready is not None:
            yield ready
        if batch is None:
            return
        torch.cuda.current_stream().wait_stream(side)
        ready = batch


loader = DataLoader(
    Batches(), None, num_workers=args.workers, pin_memory=args.pinned and args.workers > 0
)
feed = {
    "resident": lambda: [BATCH.cuda()] * args.steps,
    "loader": lambda: (batch.to("cuda", non_blocking=args.pinned) for batch in loader),
    "prefetcher": lambda: prefetched(loader),
}[args.feed]()

arrivals, graph = [], None
for _ in feed:
    arrivals.append(time.monotonic())
    if args.graph and graph is None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            torch.cuda._sleep(CYCLES)
            optimizer.step()
    if graph:
        graph.replay()
    else:
        torch.cuda._sleep(CYCLES)
        optimizer.step()
    if args.sync:
        weight[0].item()
    if args.python:
        time.sleep(args.python)
torch.cuda.synchronize()
wall = time.monotonic() - arrivals[0]
steady = arrivals[args.steps // 5 :]  # the workers' start and end vary by more than the probe costs
step = (steady[-1] - steady[0]) / (len(steady) - 1)
print(json.dumps({"steps": args.steps, "wall": wall, "step": step}))
