"""Write a folder of loose text documents, and a tokenizer beside it, for train_language.py."""

from __future__ import annotations

import argparse
import pydoc_data.topics
import random
from pathlib import Path

from tokenizers import ByteLevelBPETokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()

    # Python's own help is English that every machine has.
    corpus = " ".join(pydoc_data.topics.topics.values()).split()
    draw = random.Random(0)
    for i in range(args.count):
        start = draw.randrange(len(corpus) - 1000)
        path = args.folder / f"part{i % 4}" / f"{i:06}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(" ".join(corpus[start : start + 1000]), encoding="utf-8")
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([" ".join(corpus)], vocab_size=4096, show_progress=False)
    tokenizer.save(str(args.folder.parent / "tokenizer.json"))


if __name__ == "__main__":
    main()
