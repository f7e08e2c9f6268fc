"""A PyTorch job that reads whole files and sleeps for its compute.

Its last line of output is its own account of its utilisation.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from torch.utils.data import DataLoader, Dataset


class Files(Dataset[torch.Tensor]):
    def __init__(self, folder: Path, length: int, decode: float) -> None:
        self.paths = sorted(path for path in folder.iterdir() if path.is_file())
        self.length, self.decode = length, decode

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> torch.Tensor:
        data = self.paths[index % len(self.paths)].read_bytes()
        until = time.thread_time() + self.decode
        while time.thread_time() < until:
            pass
        return torch.tensor(list(data[:8]), dtype=torch.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--compute", type=float, default=0.01, help="seconds a step")
    parser.add_argument("--decode", type=float, default=0.0, help="CPU seconds a sample")
    parser.add_argument("--save", type=Path, help="write a checkpoint here")
    parser.add_argument("--save-every", type=int, default=10, help="steps")
    parser.add_argument("--save-bytes", type=int, default=1 << 20)
    args = parser.parse_args()

    dataset = Files(args.folder, args.steps * args.batch, args.decode)
    loader = DataLoader(dataset, batch_size=args.batch, num_workers=args.workers)
    state = torch.zeros(args.save_bytes, dtype=torch.uint8)
    start = end = computing = 0.0
    for step, _ in enumerate(loader, 1):
        began = time.perf_counter()
        start = start or began
        time.sleep(args.compute)
        computing += time.perf_counter() - began
        if args.save and step % args.save_every == 0:
            torch.save(state, args.save)
        end = time.perf_counter()
    print(json.dumps({"utilisation": computing / (end - start)}))


if __name__ == "__main__":
    main()
