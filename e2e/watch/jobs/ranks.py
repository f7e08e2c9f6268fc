"""Ranks under torchrun that meet at every step. Each argument is one rank's URL for its samples."""

import sys
import time
import urllib.request

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

dist.init_process_group("gloo")
url = sys.argv[1 + dist.get_rank()]


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 100000

    def __getitem__(self, _):
        urllib.request.urlopen(url, timeout=600).read()
        return torch.ones(4)


for step, batch in enumerate(DataLoader(Samples(), num_workers=1, multiprocessing_context="fork")):
    time.sleep(0.05)
    dist.all_reduce(batch)
    if step == 2 and dist.get_rank() == 0:
        print("ready", flush=True)
