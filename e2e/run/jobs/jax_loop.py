"""A JAX loop, with no torch in the process."""

import sys
import time

import jax

import gpufeed

jax.config.update("jax_platforms", "cpu")


def batches():
    for _ in range(10):
        time.sleep(0.05)
        yield jax.numpy.ones(4)


square = jax.jit(lambda x: x * x)
for batch in gpufeed.loader(batches()):
    square(batch).block_until_ready()
assert "torch" not in sys.modules
