"""What systemd hands to a service and hears from it. All of it is inert under any other init."""

import contextlib
import os
import socket
from pathlib import Path

FIRST_PASSED_DESCRIPTOR = 3
# systemd drops a datagram of more than 4096 bytes whole, along with a READY=1 inside it.
MAX_LINE_BYTES = 1000
# One ping may then be lost to a full socket, and another be late, without a restart.
PINGS_PER_TIMEOUT = 3


def inherited_socket() -> socket.socket | None:
    """Take the socket unit's listener, once. Raise ValueError if the unit passed anything else."""
    recipient = os.environ.pop("LISTEN_PID", "")
    count = os.environ.pop("LISTEN_FDS", "0")
    os.environ.pop("LISTEN_FDNAMES", None)
    if recipient != str(os.getpid()) or count == "0":
        return None
    if count != "1":
        raise ValueError(
            f"systemd passed {count} sockets, and the daemon serves one. To change the address, "
            "put an empty ListenStream= before the new one in the socket unit's drop-in."
        )
    try:
        listener = socket.socket(fileno=FIRST_PASSED_DESCRIPTOR)
    except OSError as error:
        raise ValueError(f"what systemd passed is not a socket: {error.strerror}") from None
    if not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
        listener.close()
        raise ValueError(
            "the socket that systemd passed does not listen: use ListenStream= and Accept=no"
        )
    listener.set_inheritable(False)
    return listener


def notify(*lines: str) -> None:
    """Send assignments such as "READY=1". Never raises or blocks: an unsendable one is dropped."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if not address.startswith(("/", "@")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        sender.sendto("\n".join(map(_one_line, lines)).encode(), address)


def _one_line(assignment: str) -> str:
    # A status may quote an error, where a newline would start an assignment of its own.
    printable = "".join(character if character.isprintable() else " " for character in assignment)
    return printable.encode()[:MAX_LINE_BYTES].decode(errors="ignore")


def watchdog_interval() -> float | None:
    """Seconds between two WATCHDOG=1 pings, or None if nobody watches this process."""
    if os.environ.get("WATCHDOG_PID", str(os.getpid())) != str(os.getpid()):
        return None
    try:
        timeout = int(os.environ.get("WATCHDOG_USEC", "")) / 1e6
    except ValueError:
        return None
    return timeout / PINGS_PER_TIMEOUT if timeout > 0 else None


def credential(name: str) -> Path | None:
    """The file of a LoadCredential=, or None if it is absent or blank."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    if not directory:
        return None
    path = Path(directory, name)
    try:
        return path if path.read_bytes().strip() else None
    except FileNotFoundError:
        return None
    except OSError:
        # An unreadable key is not "no key". Whoever reads the file reports the cause.
        return path
