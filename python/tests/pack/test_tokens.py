"""Token ids equal the library's own. The tokenizers are trained here, so nothing is downloaded."""

import hashlib
import json
import os
import random
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

WORDS = [
    "the",
    "GPU's",
    "waits",
    "数据",
    "ждёт",
    "e\u0301",
    "😀",
    "\r\n",
    "  ",
    "1234",
    "</s>",
    '"\\',
]
TEXTS = [" ".join(random.Random(n).choices(WORDS, k=n % 150)) for n in range(1500)] + ["\0\u2028"]
SIZES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE")


def train(folder, byte_level):
    tokenizer = Tokenizer(models.BPE(byte_fallback=not byte_level))
    specials = ["<s>", "</s>"]
    if byte_level:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        specials += [f"<0x{byte:02X}>" for byte in range(256)]
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 0)])
    trainer = trainers.BpeTrainer(vocab_size=320, special_tokens=specials, show_progress=False)
    tokenizer.train_from_iterator(TEXTS[:5], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    eos = "</s>" if byte_level else {"content": "</s>", "lstrip": False}
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": eos}))
    return tokenizer


def corpus(folder, texts, field="text"):
    path = folder / "corpus.jsonl"
    lines = [json.dumps({field: text}, ensure_ascii=n % 2 == 0) for n, text in enumerate(texts)]
    path.write_bytes("\n".join(lines).encode())
    return path


def documents(tokenizer, texts, end=(), **settings):
    encodings = tokenizer.encode_batch(texts, **settings)
    return [[[*encoding.ids, *end]] if encoding.ids else [] for encoding in encodings]


@pytest.mark.parametrize("byte_level", [True, False])
def test_ids_equal_the_librarys(pack, read_megatron, tmp_path, byte_level):
    tokenizer = train(tmp_path, byte_level)
    result = pack(corpus(tmp_path, TEXTS), "megatron", "--tokenizer", tmp_path, "--append-eod")
    assert read_megatron(result) == documents(tokenizer, TEXTS, end=[1])

    tokens = json.loads(Path(result["dir"], "gpufeed-pack.json").read_text())["tokens"]
    digest = hashlib.sha256((tmp_path / "tokenizer.json").read_bytes()).hexdigest()
    assert (tokens["tokenizer"]["sha256"], tokens["dtype"]) == (digest, "uint16")


def test_ranks_tokenise_as_one_process_does(gpufeed_bin, tmp_path):
    for name in ("texts", "a", "b"):
        (tmp_path / name).mkdir()
    for n, text in enumerate(TEXTS[:200]):
        (tmp_path / "texts" / f"{n}.txt").write_bytes(text.encode())
    train(tmp_path / "a", byte_level=True)
    train(tmp_path / "b", byte_level=False)
    flags = ["--tokenizer", ".", "--append-eod", "--python", sys.executable, "--wait", "10m"]

    def launch(out, *models):  # each rank starts in a model's folder
        command = [gpufeed_bin, "pack", tmp_path / "texts", tmp_path / out, "--to", "megatron"]
        ranks = [
            subprocess.Popen(
                command + flags,
                cwd=tmp_path / model,
                env={**os.environ, "RANK": str(rank), **dict.fromkeys(SIZES, str(len(models)))},
                stderr=subprocess.PIPE,
                text=True,
            )
            for rank, model in enumerate(models)
        ]
        return "".join(rank.communicate(timeout=600)[1] for rank in ranks)

    launch("one", "a")
    launch("three", "a", "a", "a")
    manifests = [(tmp_path / out / "gpufeed-pack.json").read_text() for out in ("one", "three")]
    assert manifests[0] == manifests[1]
    assert "would make different tokens" in launch("mixed", "a", "b")


def test_a_host_with_many_cores_gives_the_same_ids(pack, read_megatron, tmp_path, monkeypatch):
    monkeypatch.setenv("GOMAXPROCS", "32")  # each worker then has several threads
    tokenizer = train(tmp_path, byte_level=True)
    result = pack(corpus(tmp_path, TEXTS[:300]), "megatron", "--tokenizer", tmp_path)
    assert read_megatron(result) == documents(tokenizer, TEXTS[:300])


def test_saved_truncation_is_ignored_and_added_tokens_widen_ids(pack, read_megatron, tmp_path):
    tokenizer = train(tmp_path, byte_level=False)
    tokenizer.add_tokens([f"<extra{n}>" for n in range(66000)])
    texts = ["<extra65999> the", TEXTS[100], ""]
    want = documents(tokenizer, texts, add_special_tokens=False)
    tokenizer.enable_truncation(5)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    flags = ["--tokenizer", tmp_path / "tokenizer.json", "--no-special-tokens", "--field", "a/b"]
    result = pack(corpus(tmp_path, texts, "a/b"), "megatron", *flags)
    assert read_megatron(result) == want
    assert want[0][0][0] > 65535


def test_sentences_parquet_and_text_files(pack, read_megatron, tmp_path):
    tokenizer = train(tmp_path, byte_level=True)
    flags = ["--tokenizer", tmp_path, "--eod-token", "<s>"]
    first, second = (tokenizer.encode(text).ids for text in TEXTS[8:10])
    result = pack(corpus(tmp_path, [[TEXTS[8], "", TEXTS[9], ""]]), "megatron", *flags)
    assert read_megatron(result) == [[first, [*second, 0]]]

    texts = TEXTS[-30:]
    want = documents(tokenizer, texts, end=[0])
    pq.write_table(pa.table({"text": texts}), tmp_path / "rows.parquet")
    assert read_megatron(pack(tmp_path / "rows.parquet", "megatron", *flags)) == want

    loose = tmp_path / "loose"
    loose.mkdir()
    for number, text in enumerate(texts):
        (loose / f"{number:02}.txt").write_bytes(text.encode())
    (loose / "latin-1.txt").write_bytes(b"caf\xe9")
    assert "latin-1.txt: the text is not valid UTF-8" in pack(loose, "megatron", *flags, fails=True)
    assert read_megatron(pack(loose, "megatron", *flags, "--skip-errors")) == want


def test_text_that_python_could_not_encode_is_a_bad_line(pack, tmp_path):
    train(tmp_path, byte_level=True)
    path = tmp_path / "corpus.jsonl"
    path.write_text('{"text": "fine", "other": "\\ud83d"}\n{"text": "half \\ud83d"}\n')
    assert "line 2: the text is not" in pack(path, "megatron", "--tokenizer", tmp_path, fails=True)


def test_tokenizer_problems_say_what_to_do(pack, tmp_path):
    train(tmp_path, byte_level=True)
    path = corpus(tmp_path, ["the"])

    def error(*flags):
        out = tmp_path / "out"
        message = pack(path, "megatron", "--tokenizer", tmp_path, *flags, fails=True, out=out)
        assert not out.exists()
        return message

    bare = tmp_path / "bare-python"
    bare.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -I -S "$@"\n')
    bare.chmod(0o755)
    assert "-m pip install tokenizers" in error("--python", bare)
    assert "is it a Python?" in error("--python", "true")
    assert "has no token '<none>'" in error("--eod-token", "<none>")
    assert "outside the vocabulary" in error("--eod-id", "9999")
    (tmp_path / "tokenizer_config.json").unlink()
    assert "pass --eod-token or --eod-id" in error("--append-eod")
    Tokenizer(models.WordLevel({"a": 0}, "<unk>")).save(str(tmp_path / "tokenizer.json"))
    assert "tokenising the documents from corpus.jsonl, line 1" in error()
    (tmp_path / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1")
    assert "cannot load" in error()
