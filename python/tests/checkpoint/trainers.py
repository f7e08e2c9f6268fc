"""Runs trainers as forks of one process, which imports torch once for them all.

Each line of input is JSON: [source, environment, log file]. The answer is two lines: the trainer's
process ID, and then its exit code.
"""

import json
import os
import sys

import torch

import gpufeed.checkpoint._save

torch.set_num_threads(1)
for line in sys.stdin:
    source, environment, log = json.loads(line)
    pid = os.fork()
    if pid == 0:
        os.setsid()
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        for fd in (1, 2):
            os.dup2(output, fd)
        os.environ.clear()
        os.environ.update(environment)
        exec(source, {"os": os, "sys": sys, "torch": torch, "gpufeed": gpufeed})
        break  # to the interpreter's ordinary exit
    print(pid, flush=True)
    print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
