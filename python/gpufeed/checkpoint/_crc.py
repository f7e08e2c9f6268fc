"""Joins the CRC-32s of pieces that were read in parallel."""

from __future__ import annotations

import functools

_POLYNOMIAL = 0xEDB88320
_ONE = 0x80000000  # polynomials are stored with their bits reversed


def join(first: int, second: int, second_size: int) -> int:
    """The CRC of two runs of bytes end to end, from the CRC of each."""
    return _multiply(first, _shift(second_size)) ^ second if first else second


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(32):
        if a & _ONE >> bit:
            product ^= b
        b = b >> 1 ^ (_POLYNOMIAL if b & 1 else 0)
    return product


@functools.lru_cache(maxsize=4096)
def _shift(size: int) -> int:
    """x to the power of the bits in `size` bytes."""
    if size < 2:
        return _ONE >> 8 * size
    half = _shift(size // 2)
    return _multiply(_multiply(half, half), _shift(size % 2))
