"""A training loop with a stall of the caller's choosing. It prints its own timing as JSON.

The step sleeps, as a host does while its GPU works, which leaves the cores to the loader.
"""

import argparse
import asyncio
import json
import mmap
import os
import queue
import random
import socket
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Samples(Dataset):
    def __init__(self, args):
        self.args = args
        self.files = sorted(os.listdir(args.source)) if os.path.isdir(args.source) else []
        self.kept = None

    def __len__(self):
        return self.args.batches * self.args.batch_size

    def __getitem__(self, i):
        burn(self.args.burn)
        return getattr(self, self.args.sample)(i), i

    def nothing(self, _):
        return torch.zeros(8)

    def file(self, i):
        with open(os.path.join(self.args.source, self.files[i % len(self.files)]), "rb") as f:
            f.read()
        return torch.zeros(8)

    def block(self, i):
        self.kept = self.kept or os.open(self.args.source, os.O_RDONLY)
        os.pread(self.kept, 65536, i % 64 * 65536)
        return torch.zeros(8)

    def mapped(self, i):
        if self.kept is None:
            with open(self.args.source, "rb") as f:
                self.kept = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ)
            self.kept.madvise(mmap.MADV_RANDOM)
        return torch.full((8,), float(self.kept[i * 8192 % len(self.kept)]))

    def url(self, _):
        urllib.request.urlopen(self.args.source, timeout=600).read()
        return torch.zeros(8)

    def pooled(self, i):
        self.kept = self.kept or ThreadPoolExecutor(2)
        return next(self.kept.map(self.url, [i, i]))

    def awaited(self, _):
        """As s3fs does: an event loop on a thread of its own."""
        if self.kept is None:
            self.kept = asyncio.new_event_loop()
            threading.Thread(target=self.kept.run_forever, daemon=True).start()

        async def get():
            host, port = self.args.source.split("//")[1].split(":")
            reader, writer = await asyncio.open_connection(host, port, family=socket.AF_INET)
            writer.write(b"GET / HTTP/1.0\r\n\r\n")
            await reader.read()
            writer.close()

        asyncio.run_coroutine_threadsafe(get(), self.kept).result()
        return torch.zeros(8)

    def sleepy(self, _):
        time.sleep(0.02)
        return torch.zeros(8)

    def bulky(self, _):
        self.kept = self.kept or bytes(6 << 20)
        return self.kept

    def hungry(self, _):
        self.kept = self.kept or bytearray(b"x") * (400 << 20)
        for _ in range(1000):
            self.kept[random.randrange(len(self.kept))] = 1
        return torch.zeros(8)


class Stream(IterableDataset):
    def __init__(self, samples):
        self.samples = samples

    def __iter__(self):
        info = torch.utils.data.get_worker_info()
        first, stride = (info.id, info.num_workers) if info else (0, 1)
        return (self.samples[i] for i in range(first, len(self.samples), stride))


class SlowStart:
    def __init__(self, seconds):
        self.seconds = seconds

    def __call__(self, _):
        time.sleep(self.seconds)


def in_background(loader):
    batches = queue.Queue(2)

    def fill():
        for batch in loader:
            batches.put(batch)
        batches.put(None)

    threading.Thread(target=fill, daemon=True).start()
    while (batch := batches.get()) is not None:
        yield batch


def parse():
    p = argparse.ArgumentParser()
    p.add_argument("--sample", default="nothing")
    p.add_argument("--source", default="")
    p.add_argument("--burn", type=float, default=0, help="CPU seconds a sample")
    p.add_argument("--step", type=float, default=0.02)
    p.add_argument("--batches", type=int, default=100)
    p.add_argument("--batch-size", type=int, default=4)
    p.add_argument("--epochs", type=int, default=1)
    p.add_argument("--workers", type=int, default=2)
    p.add_argument("--start-method")
    p.add_argument("--start-delay", type=float, default=0)
    p.add_argument("--persistent", action="store_true")
    p.add_argument("--iterable", action="store_true")
    p.add_argument("--background", action="store_true")
    p.add_argument("--save", help="save here every 20 batches")
    return p.parse_args()


def main():
    args = parse()
    torch.set_num_threads(1)
    samples = Samples(args)
    loader = DataLoader(
        Stream(samples) if args.iterable else samples,
        batch_size=args.batch_size,
        num_workers=args.workers,
        multiprocessing_context=args.start_method,
        persistent_workers=args.persistent,
        worker_init_fn=SlowStart(args.start_delay),
    )
    first, useful, steps = None, 0.0, 0
    for _ in range(args.epochs):
        for _ in in_background(loader) if args.background else loader:
            began = time.monotonic()
            first = first or began
            time.sleep(args.step)
            useful += time.monotonic() - began
            steps += 1
            if args.save and steps % 20 == 0:
                torch.save({"weights": torch.zeros(1 << 18)}, args.save)
    wall = time.monotonic() - first
    print(json.dumps({"steps": steps, "wall": wall, "lost_ratio": 1 - useful / wall}))


if __name__ == "__main__":
    main()
