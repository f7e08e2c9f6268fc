"""Hugging Face's tokenizers, run for `gpufeed pack` in the user's own Python.

The arguments are a tokenizer.json and settings in JSON. Requests arrive on
descriptor 3 and replies leave on 4, out of the way of anything that prints. Each
message starts with its length as a u64; other numbers are little-endian u32s.

    first reply  JSON that describes the tokenizer
    request      a count, the length of each text, then the texts in UTF-8
    reply        the length of each text in tokens, then the ids

On any failure the last line of stderr says why.
"""

from __future__ import annotations

import sys

# Under -c the current folder is on the path, and a data folder may hold anything.
sys.path[:] = [entry for entry in sys.path if entry]

import json  # noqa: E402
import struct  # noqa: E402
from array import array  # noqa: E402
from concurrent.futures import ThreadPoolExecutor  # noqa: E402
from typing import Any, BinaryIO  # noqa: E402


def send(replies: BinaryIO, message: bytes) -> None:
    replies.write(struct.pack("<Q", len(message)) + message)
    replies.flush()


def load(path: str, eod_token: str, replies: BinaryIO) -> Any:
    try:
        import tokenizers
    except ModuleNotFoundError as error:
        if error.name != "tokenizers":
            raise
        send(replies, b'{"missing": true}')
        sys.exit(1)
    try:
        with open(path, "rb") as file:
            tokenizer = tokenizers.Tokenizer.from_buffer(file.read().removeprefix(b"\xef\xbb\xbf"))
    except Exception as error:
        sys.exit(
            f"tokenizers {tokenizers.__version__} cannot load {path}: {error}; "
            "it must be a model's tokenizer.json, and a new model may need a newer library"
        )
    # A saved tokenizer may carry these over from fine-tuning; they would cut or pad every document.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    eod_id = tokenizer.token_to_id(eod_token) if eod_token else None
    if eod_token and eod_id is None:
        sys.exit(f"{path} has no token {eod_token!r}; name another with --eod-token or --eod-id")
    hello = {
        "version": tokenizers.__version__,
        "vocab_size": tokenizer.get_vocab_size(with_added_tokens=True),
        "eod_id": eod_id,
        "adds_tokens": len(tokenizer.encode("")) > 0,
    }
    send(replies, json.dumps(hello).encode())
    return tokenizer


def texts_of(request: bytes) -> list[str]:
    (count,) = struct.unpack_from("<I", request)
    texts = []
    start = 4 + 4 * count
    for length in struct.unpack_from(f"<{count}I", request, 4):
        texts.append(request[start : start + length].decode())
        start += length
    return texts


def serve(tokenizer: Any, settings: dict[str, Any], requests: BinaryIO, replies: BinaryIO) -> None:
    # The fast variant, from version 0.20, gives the same ids and skips their offsets.
    encode = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)
    while header := requests.read(8):
        texts = texts_of(requests.read(struct.unpack("<Q", header)[0]))
        lengths, ids = array("I"), array("I")
        # With no threads to share a batch, a text at a time keeps its tokens in the CPU's cache.
        for part in [texts] if settings["threads"] > 1 else ([text] for text in texts):
            for encoding in encode(part, add_special_tokens=settings["special_tokens"]):
                lengths.append(len(encoding))
                ids.fromlist(encoding.ids)
        send(replies, (lengths + ids).tobytes())


def main(path: str, settings: dict[str, Any]) -> None:
    with open(3, "rb") as requests, open(4, "wb") as replies:
        tokenizer = load(path, settings["eod_token"], replies)
        # A third of encoding is malloc, and loading has left this thread's heap in
        # fragments. A new thread gets a clean one.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(serve, tokenizer, settings, requests, replies).result()


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
