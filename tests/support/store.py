"""A daemon that serves a folder of simulated models."""

import os

from tests.support.daemon import Daemon
from tests.support.simulator import MODEL_MAGIC, Simulator

SMALL, LARGE = "Qwen2.5-0.5B", "Qwen2.5-3B"


def add_model(path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(MODEL_MAGIC + bytes(4092))
    os.utime(path, (1e9, 1e9))  # or the daemon would wait to see the copy end


def store_daemon(folder, *flags, abi="1.3", **settings):
    sim, store = Simulator(folder, abi, **settings), folder / "store"
    for name in (SMALL, LARGE):
        add_model(store / f"{name}.rkllm")
    daemon = Daemon(None, "--models", store, "--library", sim.library, *flags, env=sim.env)
    daemon.sim, daemon.store = sim, store
    return daemon
