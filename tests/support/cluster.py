"""The shipped HAProxy configuration, unchanged, in front of three daemons on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import httpx

from tests.support.daemon import Daemon
from tests.support.simulator import Simulator

CONFIG = Path(__file__).resolve().parents[2] / "packaging/haproxy/haproxy.cfg"
HAPROXY = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin")


@contextlib.contextmanager
def cluster(folder, *flags, **settings):
    """Yield a client of the proxy, and the daemons by their names in X-Board."""
    with contextlib.ExitStack() as running:
        boards = {
            name: running.enter_context(
                Daemon(Simulator(folder / name, **settings), "--repeat-cache=0", *flags)
            )
            for name in ("board1", "board2", "board3")
        }
        listener = running.enter_context(socket.create_server(("127.0.0.1", 0)))
        addresses = {name.upper(): f"127.0.0.1:{board.port}" for name, board in boards.items()}
        assert CONFIG.read_text().count("presetenv BOARD") == len(addresses)
        proxy = subprocess.Popen(
            [HAPROXY, "-db", "-f", CONFIG],
            env=addresses | {"LISTEN": f"fd@{listener.fileno()}"},
            pass_fds=[listener.fileno()],
            stdout=running.enter_context((folder / "haproxy.log").open("w")),
        )
        running.enter_context(proxy)
        running.callback(proxy.kill)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        yield (
            running.enter_context(httpx.Client(base_url=url, timeout=120, trust_env=False)),
            boards,
        )
