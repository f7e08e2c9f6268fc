"""Run a script once PyTorch is imported, and say so, so that tests do not watch the import."""

import runpy
import sys

import torch  # noqa: F401

print("ready", flush=True)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
