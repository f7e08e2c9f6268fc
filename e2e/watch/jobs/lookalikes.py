"""Jobs without PyTorch whose threads are easy to misjudge from outside."""

import ctypes
import os
import select
import socket
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor


def get(url):
    urllib.request.urlopen(url, timeout=600).read()


def wide_pool(url):
    """Waits on the network all the time, through one thread at a time of a large pool."""
    pool = ThreadPoolExecutor(40)
    list(pool.map(time.sleep, [0.2] * 40))
    while True:
        pool.submit(get, url).result()


def brief_pools(url):
    """Half of the time goes to a pool that lives for one batch."""
    while True:
        began = time.monotonic()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(get, [url, url]))
        time.sleep(time.monotonic() - began)


def uploader(url):
    """Healthy: the step waits on a lock while another thread is now and then on the network."""

    def upload():
        while True:
            get(url)
            time.sleep(0.06)

    threading.Thread(target=upload, daemon=True).start()
    while True:
        threading.Event().wait(0.05)


def connect(url):
    host, port = url.removeprefix("http://").split(":")
    return socket.create_connection((host, port))


def collective(url):
    """Healthy: the step waits on a lock while a thread serves the other ranks, as NCCL's does."""
    sockets, poll = [connect(url), socket.create_server(("127.0.0.1", 0))], select.poll()
    for s in sockets:
        poll.register(s, select.POLLIN)
    threading.Thread(target=poll.poll, daemon=True).start()
    while True:
        threading.Event().wait(0.05)


def backward(url):
    """Healthy: the step waits for the backward pass while a logger sits on its connection."""

    def compute():
        end = time.monotonic() + 0.05
        while time.monotonic() < end:
            pass

    threading.Thread(target=connect(url).recv, args=[1], daemon=True).start()
    engine = ThreadPoolExecutor(
        1, initializer=lambda: ctypes.CDLL(None).prctl(15, b"pt_autograd_0")
    )
    while True:
        engine.submit(compute).result()


def reader(path):
    while True:
        with open(path, "rb") as f:
            f.read(65536)


def writer(path):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT)
    while True:
        os.pwrite(fd, bytes(1 << 20), 0)
        time.sleep(0.02)


def idle(_):
    time.sleep(3600)


print("ready", flush=True)
globals()[sys.argv[1]](sys.argv[2])
