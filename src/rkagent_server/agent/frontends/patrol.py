"""Check the machine against thresholds. The model is asked only when one is passed."""

import asyncio
import contextlib
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rkagent_server.agent.api import AsyncAgent
from rkagent_server.agent.events import Event, Outcome
from rkagent_server.agent.settings import Thresholds

Check = Literal["memory", "temperature", "load", "disk"]
LONGEST_LOAD = 15 * 60  # seconds; rkagent-patrol.service leaves room for this and a request
_LEADS = {
    "memory": "Which processes use the most memory? Run: ps -eo comm,rss --sort=-rss | head",
    "temperature": "Which processes use the most CPU? Run: ps -eo comm,pcpu --sort=-pcpu | head",
    "load": "Which processes use the most CPU? Run: ps -eo comm,pcpu --sort=-pcpu | head",
    "disk": "How full is each file system? Run: df -h",
}


@dataclass(frozen=True)
class Reading:
    check: Check
    subject: str
    value: float
    unit: str
    threshold: float

    @property
    def is_wrong(self) -> bool:
        return self.value > self.threshold

    def __str__(self) -> str:
        text = f"{self.subject} {self.value:g}{self.unit}"
        return f"{text}, above {self.threshold:g}" if self.is_wrong else text


def take_readings(root: Path, disks: Sequence[Path], limits: Thresholds) -> list[Reading]:
    """Read every sensor. One that is missing or unreadable is left out."""
    sensors = [_memory(root, limits), _temperature(root, limits), _load(root, limits)]
    readings: list[Reading] = []
    for sensor in [*sensors, *(_disk(path, limits) for path in disks)]:
        with contextlib.suppress(OSError, ValueError, LookupError, ZeroDivisionError):
            readings.extend(sensor)
    return readings


async def investigate(
    agent: AsyncAgent, findings: Sequence[Reading], show: Callable[[Event], None]
) -> Outcome | None:
    """Ask the model for the cause. None if it never loads, since nobody is there to end a wait."""
    leads = dict.fromkeys(_LEADS[finding.check] for finding in findings)
    question = f"A check of this machine found: {'; '.join(map(str, findings))}. {' '.join(leads)}"
    agent.forget()
    try:
        async with asyncio.timeout(LONGEST_LOAD + agent.settings.timeout):
            return await agent.ask(question, show, tools=agent.tools)
    except TimeoutError:
        return None


def _memory(root: Path, limits: Thresholds) -> Iterator[Reading]:
    sizes = dict(re.findall(r"(\w+): +(\d+)", (root / "proc/meminfo").read_text()))
    used = 100 * (1 - int(sizes["MemAvailable"]) / int(sizes["MemTotal"]))
    yield Reading("memory", "memory", round(used, 1), "% used", limits.memory)


def _temperature(root: Path, limits: Thresholds) -> Iterator[Reading]:
    degrees = []
    for zone in root.glob("sys/class/thermal/thermal_zone*/temp"):
        with contextlib.suppress(OSError, ValueError):  # a zone that is powered down fails to read
            degrees.append(int(zone.read_bytes()) / 1000)
    yield Reading("temperature", "temperature", round(max(degrees), 1), " °C", limits.temperature)


def _load(root: Path, limits: Thresholds) -> Iterator[Reading]:
    five_minutes = float((root / "proc/loadavg").read_text().split()[1])
    cores = len(re.findall(r"^cpu\d", (root / "proc/stat").read_text(), re.MULTILINE))
    yield Reading("load", "load", round(five_minutes / cores, 2), " a core", limits.load)


def _disk(path: Path, limits: Thresholds) -> Iterator[Reading]:
    usage = shutil.disk_usage(path)
    used = 100 * usage.used / (usage.used + usage.free)  # as df counts: without root's reserve
    yield Reading("disk", f"disk {path}", round(used, 1), "% used", limits.disk)
