"""What a process uses, from /proc."""

import re
from contextlib import suppress
from pathlib import Path


def _status(pid, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


def resident_mb(pid):
    return round(_status(pid, "VmRSS") * 1024 / 1e6, 1)


def threads(pid):
    return _status(pid, "Threads")


def open_files(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_seconds(pid):
    """Of the threads that are alive, to the nanosecond."""
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def peak_resident_mb(pid):
    return round(_status(pid, "VmHWM") * 1024 / 1e6, 1)


def children(pid):
    """Zombies count too."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False
