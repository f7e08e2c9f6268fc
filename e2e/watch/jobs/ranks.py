"""Ranks under torchrun that meet at every step.

Each argument is one rank's URL for its samples, or else the seconds of a step that loads nothing.
"""

import itertools
import sys
import time
import urllib.request

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
source = sys.argv[1 + dist.get_rank()]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 100000

    def __getitem__(self, _):
        urllib.request.urlopen(source, timeout=600).read()
        return torch.ones(4)


if source.startswith("http"):
    step, batches = 0.05, DataLoader(Samples(), num_workers=1, multiprocessing_context="fork")
else:
    step, batches = float(source), itertools.repeat(torch.zeros(4))
print("ready", flush=True)
for batch in batches:
    time.sleep(step)
    dist.all_reduce(batch)
