"""Write a folder of loose images, one subfolder a class, for train_images.py."""

from __future__ import annotations

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist


def generated(count: int) -> Iterator[tuple[int, Image.Image]]:
    """Blotchy pictures, as costly to decode as photographs of their size, tinted by class."""
    random = np.random.default_rng(0)
    for i in range(count):
        pixels = random.integers(0, 128, (48, 64, 3), dtype=np.uint8)
        pixels[..., i % 3] += 100
        yield i % 3, Image.fromarray(pixels).resize((512, 384), Image.Resampling.BICUBIC)


def fashion_mnist(count: int) -> Iterator[tuple[int, Image.Image]]:
    """Zalando's Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""
    labels = gzip.decompress((FASHION_MNIST / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = gzip.decompress((FASHION_MNIST / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    for i, label in enumerate(labels[:count]):
        yield label, Image.frombytes("L", (28, 28), pixels[784 * i : 784 * (i + 1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--fashion-mnist", action="store_true")
    args = parser.parse_args()
    source = fashion_mnist if args.fashion_mnist else generated
    for i, (label, image) in enumerate(source(args.count)):
        (args.folder / str(label)).mkdir(parents=True, exist_ok=True)
        image.save(args.folder / str(label) / f"{i:06}.jpg")


if __name__ == "__main__":
    main()
