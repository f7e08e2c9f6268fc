"""Matrix products under JAX. It prints its slowdown against the same steps with no loader."""

import argparse
import json
import time

import jax
import numpy as np

import gpufeed

p = argparse.ArgumentParser()
p.add_argument("--load", type=float, required=True, help="seconds to load a batch")
p.add_argument("--every", type=int, default=1, help="only one batch in this many takes that long")
p.add_argument("--steps", type=int, default=200)
p.add_argument("--sync", action="store_true", help="wait for each step")
args = p.parse_args()

jax.config.update("jax_platforms", "cuda")  # or fail at once: a CPU would take hours
BATCH = np.zeros(4, np.float32)


@jax.jit
def step(weights, batch):
    for _ in range(32):
        weights = weights @ weights
    return weights + batch.sum().astype(weights.dtype)


def train(batches):
    """Return the seconds a step."""
    weights, arrivals = jax.numpy.zeros((8192, 8192), "bfloat16"), []
    for batch in batches:
        arrivals.append(time.monotonic())
        weights = step(weights, batch)
        if args.sync:
            weights.block_until_ready()
    weights.block_until_ready()
    return (time.monotonic() - arrivals[0]) / len(arrivals)


def batches():
    for i in range(args.steps):
        if i % args.every == 0:
            time.sleep(args.load)
        yield BATCH


train([BATCH] * 2)
resident = train([BATCH] * 25)
print(json.dumps({"lost_ratio": 1 - resident / train(gpufeed.loader(batches()))}))
