"""A stand-in for Android's logd, in a made-up root."""

import contextlib
import os
import socket
import struct
from typing import NamedTuple


class Entry(NamedTuple):
    buffer: int
    seconds: int
    priority: int
    tag: str
    text: str


@contextlib.contextmanager
def logd(root):
    """Yield a function that waits for the next entry."""
    folder = root / "dev/socket"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "logdw").unlink(missing_ok=True)

    def receive():
        # logd reads no more than this of a datagram.
        packet = listener.recv(11 + 4068)
        buffer, _thread, seconds, _nanoseconds, priority = struct.unpack_from("<BHIIB", packet)
        tag, text, _ = packet[12:].decode().split("\0")
        return Entry(buffer, seconds, priority, tag, text)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        # A socket's path holds 107 bytes, which a test's folder may exceed.
        handle = os.open(folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{handle}/logdw")
        os.close(handle)
        listener.settimeout(120)
        yield receive
