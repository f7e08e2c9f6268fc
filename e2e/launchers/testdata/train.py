"""A rank that reads small files from DATA/HOST, if its host has such a folder, or else DATA/any."""

import socket
import sys
import time
from pathlib import Path

import gpufeed

data, steps = Path(sys.argv[1]), int(sys.argv[2])
own = data / socket.gethostname()
files = sorted((own if own.exists() else data / "any").iterdir())


def batches():
    for step in range(steps):
        yield files[step % len(files)].read_bytes()


for _ in gpufeed.loader(batches()):
    time.sleep(0.03)
