"""A PyTorch job that knows nothing of gpufeed: job.py gds|plain FILE BYTES READS."""

import os
import sys
from pathlib import Path

import torch

way, path, size, reads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])

if way == "gds":
    sent = torch.randint(0, 255, (size,), dtype=torch.uint8, device="cuda")
    received = torch.zeros_like(sent)
    file = torch.cuda.gds.GdsFile(path, os.O_CREAT | os.O_RDWR)
    file.save_storage(sent.untyped_storage(), offset=0)
    for _ in range(reads):
        file.load_storage(received.untyped_storage(), offset=0)
    assert torch.equal(sent, received)
else:
    for _ in range(reads):
        torch.frombuffer(bytearray(Path(path).read_bytes()), dtype=torch.uint8).cuda()
