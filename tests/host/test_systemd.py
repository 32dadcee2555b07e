import os
import socket
import subprocess
import sys
import uuid

import pytest

from rkagent_server.host import systemd

# Descriptor 3 and LISTEN_PID belong to a process, so these cases each need their own.
TAKE_SOCKET = """
import os, sys
from rkagent_server.host.systemd import inherited_socket
os.dup2(int(sys.argv[1]), 3)
os.environ.setdefault("LISTEN_PID", str(os.getpid()))
try:
    taken = inherited_socket()
    print(taken and (taken.getsockname()[1], taken.get_inheritable()), inherited_socket())
except ValueError as error:
    print(error)
"""


def take(passed, **variables):
    return subprocess.check_output(
        [sys.executable, "-c", TAKE_SOCKET, str(passed.fileno())],
        env=os.environ | {"LISTEN_FDS": "1"} | variables,
        pass_fds=[passed.fileno()],
        text=True,
    ).strip()


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def manager(monkeypatch):
    name = uuid.uuid4().hex
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + name)
        manager.settimeout(10)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + name)
        yield manager


def test_the_passed_socket_is_taken_once_and_kept_from_children(listener):
    assert take(listener) == f"({listener.getsockname()[1]}, False) None"


def test_a_socket_meant_for_another_process_is_left_alone(listener):
    assert take(listener, LISTEN_PID="1") == "None None"


def test_a_second_socket_is_refused_with_the_fix(listener):
    assert "empty ListenStream=" in take(listener, LISTEN_FDS="2")


def test_a_socket_that_does_not_listen_is_refused():
    with socket.socket() as unbound:
        assert "Accept=no" in take(unbound)


def test_assignments_travel_in_one_datagram(manager):
    systemd.notify("READY=1", "STATUS=加载中")
    assert manager.recv(4096).decode() == "READY=1\nSTATUS=加载中"


def test_a_status_can_neither_add_an_assignment_nor_outgrow_the_datagram(manager):
    systemd.notify("STATUS=bad\nREADY=1\udcff" + "模" * 5000, "WATCHDOG=1")
    status, ping = manager.recv(4096).decode().split("\n")
    assert status.startswith("STATUS=bad READY=1 模")
    assert ping == "WATCHDOG=1"


def test_a_manager_that_does_not_read_blocks_nothing(manager):
    for _ in range(2000):
        systemd.notify("WATCHDOG=1")
    assert manager.recv(4096) == b"WATCHDOG=1"


@pytest.mark.parametrize("name", ["gone", "too-long" * 40])
def test_a_manager_that_is_not_there_raises_nothing(monkeypatch, tmp_path, name):
    monkeypatch.setenv("NOTIFY_SOCKET", str(tmp_path / name))
    assert systemd.notify("READY=1") is None


@pytest.mark.parametrize(
    ("microseconds", "is_ours", "interval"),
    [("60000000", True, 20), ("60000000", False, None), ("0", True, None), ("soon", True, None)],
)
def test_pings_come_well_inside_the_timeout(monkeypatch, microseconds, is_ours, interval):
    monkeypatch.setenv("WATCHDOG_USEC", microseconds)
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid() + (not is_ours)))
    assert systemd.watchdog_interval() == interval


def test_only_a_credential_with_content_counts(monkeypatch, tmp_path):
    (tmp_path / "set").write_text("secret\n")
    (tmp_path / "blank").write_text("\n")
    (tmp_path / "unreadable").mkdir()
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    assert systemd.credential("set") is None
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert systemd.credential("set") == tmp_path / "set"
    assert systemd.credential("blank") is None
    assert systemd.credential("absent") is None
    assert systemd.credential("unreadable") == tmp_path / "unreadable"
