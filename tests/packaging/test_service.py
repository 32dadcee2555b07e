"""The real daemon, given what systemd gives it: a socket, a credential, a journal, a watchdog."""

import contextlib
import http.client
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from tests.support.simulator import Simulator

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).resolve().parents[2] / "packaging/systemd"
# Only the new process knows the id that LISTEN_PID must hold.
LAUNCHER = """
import os, sys
os.dup2(int(sys.argv[1]), 3)
os.environ["LISTEN_PID"] = os.environ["WATCHDOG_PID"] = str(os.getpid())
os.execv(sys.executable, [sys.executable, "-m", "rkagent_server", *sys.argv[2:]])
"""


class Manager:
    def __init__(self, folder, resources):
        self.folder, self._resources = folder, resources
        self.simulator = Simulator(folder / "simulator")
        self.listener = resources.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.notices = resources.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        self._name = uuid.uuid4().hex
        self.notices.bind("\0" + self._name)
        self.notices.settimeout(60)
        self.journal = folder / "journal"
        self.config = folder / "server.toml"
        self.key = folder / "api-key"
        self.key.touch()
        # The sample, with every example switched on.
        sample = re.sub(r"(?m)^#(?=\w+ = )", "", (FOLDER / "server.toml").read_text())
        preload = folder / "prefixes.json"
        preload.write_text('{"messages": [{"role": "user", "content": "Hello"}]}')
        files = {"model": self.simulator.model, "library": self.simulator.library}
        for name, path in {**files, "preload": preload}.items():
            sample = re.sub(rf"(?m)^{name} = .*", f'{name} = "{path}"', sample)
        self.config.write_text(sample)

    def start(self, *flags):
        unit = (FOLDER / "rkagent-server.service").read_text()
        _, *arguments = shlex.split(re.search(r"(?m)^ExecStart=(.*)", unit)[1])
        arguments[arguments.index("/etc/rkagent/server.toml")] = self.config
        with self.journal.open("a") as journal:
            stream = os.fstat(journal.fileno())
            variables = self.simulator.env | {
                "LISTEN_FDS": "1",
                "NOTIFY_SOCKET": "@" + self._name,
                "WATCHDOG_USEC": "300000",
                "JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}",
                "CREDENTIALS_DIRECTORY": str(self.folder),
                "CACHE_DIRECTORY": str(self.folder / "cache"),
                "RKAGENT_HOST_ROOT": str(self.folder),
                "RKAGENT_PORT": "0",  # if the passed socket were ignored
            }
            descriptor = self.listener.fileno()
            process = subprocess.Popen(
                [sys.executable, "-c", LAUNCHER, str(descriptor), *arguments, *flags],
                env=os.environ | variables,
                pass_fds=[descriptor],
                stdout=journal,
                stderr=journal,
            )
        self._resources.enter_context(process)
        self._resources.callback(process.kill)
        return process

    def wait_for(self, pattern):
        for _ in range(1000):
            if found := re.search(pattern, self.notices.recv(4096).decode()):
                return found[0]
        raise AssertionError(f"never notified of {pattern}")

    def send(self, sentence, **headers):
        connection = http.client.HTTPConnection(*self.listener.getsockname(), timeout=60)
        self._resources.callback(connection.close)
        body = json.dumps({"messages": [{"role": "user", "content": sentence}]})
        headers["Content-Type"] = "application/json"
        connection.request("POST", "/v1/chat/completions", body, headers)
        return connection


@pytest.fixture
def manager(tmp_path):
    with contextlib.ExitStack() as resources:
        yield Manager(tmp_path, resources)


def test_it_is_started_before_the_model_has_loaded_and_reports_each_change(manager):
    manager.simulator.configure(init_hang=True)
    process = manager.start()
    manager.wait_for("READY=1\nSTATUS=Loading")  # the installer waits on this word
    for _ in range(6):  # twice the watchdog's time
        manager.wait_for("WATCHDOG=1")
    manager.simulator.configure(init_hang=False)
    manager.wait_for("(?i)STATUS=ready")
    process.terminate()
    manager.wait_for("STOPPING=1")
    assert process.wait(60) == 0


def test_a_failed_load_shows_in_the_status_line_and_is_not_a_hang(manager):
    manager.simulator.model.unlink()
    manager.start()
    assert manager.simulator.model.name in manager.wait_for(r"STATUS=.*\.rkllm.*")
    assert manager.wait_for("WATCHDOG=1")


def test_a_bad_setting_ends_with_the_status_that_the_unit_does_not_retry(manager):
    manager.config.write_text("contxt = 1\n")
    status = manager.start().wait(60)
    assert f"RestartPreventExitStatus={status}\n" in (FOLDER / "rkagent-server.service").read_text()
    assert "contxt" in manager.journal.read_text()


def test_a_client_waits_through_a_restart(manager):
    first = manager.start()
    assert manager.send("before").getresponse().status == 200
    first.terminate()
    first.wait(60)
    waiting = manager.send("between")
    manager.start()
    assert waiting.getresponse().status == 200


def test_the_credential_is_the_key_and_the_journal_holds_no_secrets(manager):
    manager.key.write_text("open-sesame\n")
    manager.simulator.says("a private reply")
    process = manager.start("--log-level=debug")
    assert manager.send("a private question").getresponse().status == 401
    reply = manager.send("a private question", Authorization="Bearer open-sesame").getresponse()
    assert b"a private reply" in reply.read()
    process.terminate()
    process.wait(60)
    journal = manager.journal.read_text()
    assert re.fullmatch(r"(<[2-7]>.*\n)+", journal)
    assert "a private" not in journal
    assert "sesame" not in journal


def test_the_pings_stop_when_the_npu_hangs(manager):
    manager.start("--stall-timeout=2")
    assert manager.send("fine").getresponse().status == 200
    manager.simulator.configure(hang="forever")
    manager.simulator.forget()
    manager.send("hang")
    manager.simulator.wait_for(lambda event: event["call"] == "abort")
    manager.notices.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while manager.notices.recv(4096):
            pass
    # Ten would be due in this time. One may have been on its way.
    manager.notices.settimeout(1)
    pings = 0
    with contextlib.suppress(TimeoutError):
        while pings < 2:
            pings += b"WATCHDOG=1" in manager.notices.recv(4096)
    assert pings < 2
