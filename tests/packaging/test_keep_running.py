"""On Android a crash heals without init ever counting it."""

import contextlib
import os
import re
import runpy
import signal
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from tests.support import android
from tests.support.daemon import clean_environment, user, wait_until
from tests.support.simulator import Simulator

pytestmark = pytest.mark.slow

SCRIPT = android.INIT_RC.parent / "android/keep_running.py"


def test_init_has_no_cause_to_count_an_exit_or_to_reboot():
    command, options = android.service()
    # Service::Reap returns before its count for a oneshot service, unless init itself restarts it,
    # and such a restart is not counted either. Only reboot_on_failure acts earlier.
    assert "oneshot" in options
    assert not {"critical", "reboot_on_failure", "updatable", "onrestart"} & set(options)
    assert command[command.index("-m") + 1] == SCRIPT.stem


def test_a_crashed_daemon_comes_back_and_a_stop_ends_both_processes(tmp_path):
    sim, log = Simulator(tmp_path), tmp_path / "log"
    flags = ["--model", sim.model, "--library", sim.library, "--port=0", "--cache-size=0"]
    with log.open("w") as output:
        service = subprocess.Popen(
            [sys.executable, SCRIPT, *flags],
            env=clean_environment() | sim.env,
            cwd=tmp_path,
            stderr=output,
            start_new_session=True,
        )

    def ask(start, sentence="hi"):
        urls = wait_until(lambda: re.findall(r"Listening on (\S+)\n", log.read_text())[start:])
        request = {"messages": user(sentence)}
        reply = httpx.post(
            f"{urls[0]}/v1/chat/completions", json=request, timeout=60, trust_env=False
        )
        return reply.json()["choices"][0]["message"]["content"]

    try:
        assert ask(0) == "OK."
        sim.configure(run_crash=True)
        with pytest.raises(httpx.TransportError):
            ask(0, "crash")
        sim.configure(run_crash=False)
        assert ask(1) == "OK."
        assert service.poll() is None
        assert re.search(r"ended by signal \d+\. Starting it again in 5 s", log.read_text())
        os.killpg(service.pid, signal.SIGTERM)
        service.wait(10)
        wait_until(lambda: "Stopping" in log.read_text())
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(service.pid, signal.SIGKILL)
        service.wait()


def test_the_pause_grows_to_a_minute_and_a_long_run_resets_it():
    runs, pauses, clock = [1, 300, 1, 1, 1, 1, 3600, None, 1], [], SimpleNamespace(now=0)

    def fork():
        if not runs:
            return 0
        if (seconds := runs.pop(0)) is None:
            raise OSError(12, "Cannot allocate memory")
        clock.now += seconds
        return 1

    loop = runpy.run_path(str(SCRIPT))["fork_for_ever"]
    loop.__globals__.update(
        os=SimpleNamespace(fork=fork, waitpid=lambda *_: (1, 0), waitstatus_to_exitcode=int),
        time=SimpleNamespace(monotonic=lambda: clock.now, sleep=pauses.append),
        report=lambda message: None,
    )
    loop()
    assert pauses == [5, 10, 20, 40, 60, 60, 5, 10, 20]
