"""A job on a stand-in GPU, whose idle time is exact.

Each step queues 30 ms of work. The first argument is how long each batch takes to load.
A second is a file to read for each.
"""

import sys
import time
from pathlib import Path

import torch
from stand_in_cuda import Gpu, upload
from torch.utils.data import DataLoader

LOAD = float(sys.argv[1])


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 41

    def __getitem__(self, _):
        time.sleep(LOAD)
        for path in sys.argv[2:]:
            Path(path).read_bytes()
        Gpu.now += LOAD
        return torch.zeros(1 << 18)


for i, batch in enumerate(DataLoader(Slow())):
    Gpu.capturing = i == 1
    batch.to(torch.float16)
    upload(batch)
    Gpu.capturing = False
    assert i < 3 or torch.Tensor.to is torch._C.TensorBase.to, "the model would meet the probe"
    Gpu.busy_until = max(Gpu.now, Gpu.busy_until) + 0.03
Gpu.now = Gpu.busy_until
