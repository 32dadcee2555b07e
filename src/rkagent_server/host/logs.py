"""Where log records go: a terminal, systemd's journal or Android's logcat.

Never straight to descriptor 1 or 2: those are read back as the runtime's words (rkllm/log.py).
"""

import logging
import os
import socket
import struct
import sys
import threading
from pathlib import Path
from typing import Literal

from rkagent_server.values.text import printable

LOGD_SOCKET = "dev/socket/logdw"
LOGCAT_TAG = b"rkllm_server"
LOGCAT_MAIN_BUFFER = 0
# logd cuts an entry, tag included, at 4068 bytes.
LOGCAT_MAX_BYTES = 4000

# By level: debug, info, warning, error, critical.
SYSLOG_PRIORITIES = (7, 6, 4, 3, 2)
ANDROID_PRIORITIES = (3, 4, 5, 6, 7)


def configure_logging(
    target: Literal["auto", "stderr", "journal", "logcat"], level: str, root: Path = Path("/")
) -> None:
    """Replace the root logger's handlers. Raise ValueError for an unknown level."""
    if target == "auto":
        target = _detect_target(root)
    handler: logging.Handler
    if target == "logcat":
        handler = LogcatHandler(root / LOGD_SOCKET)
    else:
        handler = logging.StreamHandler(sys.stderr)
    formatters = {
        "stderr": TerminalFormatter,
        "journal": JournalFormatter,
        "logcat": EscapingFormatter,
    }
    handler.setFormatter(formatters[target]())
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)
    logging.captureWarnings(True)
    if target == "logcat":
        # init sends stderr to /dev/null, where the reason for a crash would be lost.
        sys.excepthook = lambda *error: logging.critical("the daemon crashed", exc_info=error)
        threading.excepthook = lambda crash: logging.critical(
            "a thread crashed", exc_info=crash.exc_value
        )


def _detect_target(root: Path) -> Literal["stderr", "journal", "logcat"]:
    try:
        stderr = os.fstat(2)
        is_discarded = os.path.samestat(stderr, Path(os.devnull).stat())
    except OSError:
        return "stderr"
    # A terminal that was started by a service inherits the variable, but not the stream.
    if os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}":
        return "journal"
    return "logcat" if is_discarded and (root / LOGD_SOCKET).exists() else "stderr"


def _priority(record: logging.LogRecord, priorities: tuple[int, ...]) -> int:
    return priorities[min(max(record.levelno // 10, 1), len(priorities)) - 1]


class EscapingFormatter(logging.Formatter):
    """One line a record, with any traceback indented below: no text can pose as another record."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage().rstrip("\n")]
        if record.exc_info:
            lines += ["  " + line for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class TerminalFormatter(EscapingFormatter):
    def format(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return f"{time} {record.levelname} {super().format(record)}"


class JournalFormatter(EscapingFormatter):
    """Formats for the journal, which adds the time and takes a line's priority from a prefix."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_priority(record, SYSLOG_PRIORITIES)}>"
        return "\n".join(prefix + line for line in super().format(record).split("\n"))


class LogcatHandler(logging.Handler):
    """Speaks logd's datagram protocol, since a glibc process cannot load Android's liblog."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._address = str(path)
        # Unconnected, so that logging goes on after logd restarts.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def emit(self, record: logging.LogRecord) -> None:
        seconds, nanoseconds = divmod(int(record.created * 1e9), 10**9)
        header = struct.pack(
            "<BHIIB",
            LOGCAT_MAIN_BUFFER,
            threading.get_native_id() & 0xFFFF,
            seconds,
            nanoseconds,
            _priority(record, ANDROID_PRIORITIES),
        )
        try:
            text = self.format(record).encode()
            while text:
                piece = text[:LOGCAT_MAX_BYTES].decode(errors="ignore").encode()
                self._socket.sendto(header + LOGCAT_TAG + b"\0" + piece + b"\0", self._address)
                text = text[len(piece) :]
        except OSError:
            pass  # logd is away or behind. Losing a record is better than stalling a reply.
        except Exception:
            self.handleError(record)

    def close(self) -> None:
        self._socket.close()
        super().close()
