"""Logging is set up for a whole process, so each case runs in its own."""

import os
import re
import subprocess
import sys
import time

from tests.support.logd import logd

SET_UP = """
import logging, pathlib, sys
from rkagent_server.host.logs import configure_logging
configure_logging(sys.argv[1], "info", pathlib.Path("."))
log = logging.getLogger("test")
"""


def run(root, target, code, stderr=subprocess.PIPE, **variables):
    done = subprocess.run(
        [sys.executable, "-X", "utf8", "-c", SET_UP + code, target],
        cwd=root,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=stderr,
        encoding="utf-8",
        timeout=60,
    )
    assert done.stdout == ""
    return done.stderr


def test_the_journal_gets_priorities_and_no_times(tmp_path):
    code = "log.debug('a'); log.info('就绪'); log.warning('c'); log.error('d'); log.critical('e')"
    assert run(tmp_path, "journal", code) == "<6>就绪\n<4>c\n<3>d\n<2>e\n"


def test_control_characters_cannot_forge_a_line(tmp_path):
    code = r"log.info('%s', 'a\n<0>b\r\x1b[2J\u2028\0\udcff')"
    assert run(tmp_path, "journal", code) == r"<6>a\n<0>b\r\x1b[2J\u2028\x00\udcff" + "\n"


def test_each_line_of_a_traceback_is_marked_as_a_continuation(tmp_path):
    code = "try: raise ValueError('x\\n<0>y')\nexcept ValueError: log.exception('failed')"
    first, *rest = run(tmp_path, "journal", code).splitlines()
    assert first == "<3>failed"
    assert rest[-2:] == ["<3>  ValueError: x", "<3>  <0>y"]
    assert all(line.startswith("<3>  ") for line in rest)


def test_auto_picks_the_journal_only_if_stderr_is_its_stream(tmp_path):
    stream = tmp_path / "stream"
    with stream.open("w") as file:
        identity = f"{stream.stat().st_dev}:{stream.stat().st_ino}"
        run(tmp_path, "auto", "log.info('hi')", stderr=file, JOURNAL_STREAM=identity)
    assert stream.read_text() == "<6>hi\n"
    inherited = run(tmp_path, "auto", "log.info('hi')", JOURNAL_STREAM=identity)
    assert re.fullmatch(r"[\d-]+ [\d:]+ INFO hi\n", inherited)


def test_auto_picks_logcat_under_init_but_not_in_a_shell(tmp_path):
    with logd(tmp_path) as receive:
        assert "shell" in run(tmp_path, "auto", "log.info('shell')")
        run(tmp_path, "auto", "log.warning('init')", stderr=subprocess.DEVNULL)
        entry = receive()
    assert (entry.buffer, entry.priority, entry.tag, entry.text) == (0, 5, "rkllm_server", "init")
    assert abs(entry.seconds - time.time()) < 120


def test_a_long_record_reaches_logcat_whole(tmp_path):
    with logd(tmp_path) as receive:
        run(tmp_path, "logcat", "log.info('模' * 3000)")
        assert "".join(receive().text for _ in range(3)) == "模" * 3000


def test_the_cause_of_a_crash_reaches_logcat(tmp_path):
    with logd(tmp_path) as receive:
        run(tmp_path, "logcat", "raise KeyError('why')")
        entry = receive()
    assert entry.priority == 7
    assert entry.text.endswith("KeyError: 'why'")


def test_a_logd_that_is_away_or_behind_stalls_nothing(tmp_path):
    code = "[log.info('x') for _ in range(2000)]; sys.stderr.write('done')"
    assert run(tmp_path, "logcat", code) == "done"
    with logd(tmp_path):
        assert run(tmp_path, "logcat", code) == "done"
