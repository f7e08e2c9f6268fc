"""A rank with eight workers, or a launcher of several, that waits as a DataLoader does.

It leaves out PyTorch, so that 72 processes fit a small machine.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import threading
import time


def work(path, indices, batches):
    ctypes.CDLL(None).prctl(15, b"pt_data_worker")
    with open(path, "rb", buffering=0) as f:
        while True:
            indices.get(timeout=600)
            batches.put(len(os.pread(f.fileno(), 4096, 0)))


def train(path):
    indices, batches = multiprocessing.Queue(), multiprocessing.Queue()
    for i in range(8):
        multiprocessing.Process(target=work, args=(path, indices, batches)).start()
        indices.put(i)
    for _ in range(24):  # as many idle threads as CUDA and NCCL start
        threading.Thread(target=threading.Event().wait).start()
    while True:
        indices.put(batches.get(timeout=600))
        time.sleep(0.05)


if "RANK" in os.environ:
    multiprocessing.set_start_method("fork")
    train(sys.argv[1])
else:
    ranks = [
        subprocess.Popen(
            [sys.executable, *sys.argv], env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "8"}
        )
        for rank in range(8)
    ]
    print("ready", flush=True)
    ranks[0].wait()
