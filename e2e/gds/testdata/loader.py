"""An ordinary DataLoader whose workers read FILE sixteen times: loader.py FILE."""

import sys
from pathlib import Path

from torch.utils.data import DataLoader, Dataset


class Reads(Dataset[int]):
    def __len__(self) -> int:
        return 16

    def __getitem__(self, index: int) -> int:
        return len(Path(sys.argv[1]).read_bytes())


if __name__ == "__main__":
    list(DataLoader(Reads(), batch_size=4, num_workers=2))
