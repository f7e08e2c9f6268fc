"""The tools that pack is measured against. Each prints the seconds of its work alone."""

import json
import os
import sys
import time


def shardwriter(source, out):
    """Reads in folder order with no shuffle and no sync, which is ShardWriter at its fastest."""
    import webdataset

    began = time.perf_counter()
    pattern = os.path.join(out, "%06d.tar")
    with webdataset.ShardWriter(pattern, verbose=0, encoder=False) as sink:
        for label, name in enumerate(sorted(os.listdir(source))):
            for number, entry in enumerate(os.scandir(os.path.join(source, name))):
                with open(entry.path, "rb", buffering=0) as file:
                    content = file.read()
                sink.write({"__key__": f"{label}-{number}", "png": content, "cls": b"%d" % label})
    return time.perf_counter() - began


def encoder(corpus, path, batch):
    """Times only the batch encoder: the tokenizer and texts are loaded, and the ids are dropped."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(os.path.join(path, "tokenizer.json"))
    with open(corpus, encoding="utf-8") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    began = time.perf_counter()
    for start in range(0, len(texts), int(batch)):
        tokenizer.encode_batch_fast(texts[start : start + int(batch)])
    return time.perf_counter() - began


if __name__ == "__main__":
    print({"shardwriter": shardwriter, "encoder": encoder}[sys.argv[1]](*sys.argv[2:]))
