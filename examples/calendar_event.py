"""A calendar event, written as an .ics file that any calendar can import.

    rkagent ask --tools examples/calendar_event.py "Add a meeting tomorrow at 3 pm"

Files go to $CALENDAR_DIR, or else to ~/Calendar.
"""

import os
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rkagent_server.agent import tool

MAX_LINE_BYTES = 75


# It declares no risk, so each call needs confirmation. `said` has the agent work out the start
# from the user's words, and drop a length that they did not give.
@tool(
    keywords=[
        *("calendar", "meeting", "appointment", "schedule", "remind", "event"),
        *("日程", "会议", "开会", "个会", "有会", "约会", "提醒"),
    ],
    said={"start": "time", "minutes": "number"},
)
def add_event(
    title: Annotated[str, Field(min_length=1, max_length=200)],
    start: Annotated[str, Field(description="Local date and time, as YYYY-MM-DD HH:MM")],
    minutes: Annotated[int, Field(ge=1, le=1440)] = 60,
) -> str:
    """Add an event to the calendar."""
    begins, identity = datetime.fromisoformat(start), uuid.uuid4()
    lines = [
        "BEGIN:VCALENDAR",
        "VERSION:2.0",
        "PRODID:-//rkagent//example//EN",
        "BEGIN:VEVENT",
        f"UID:{identity}",
        f"DTSTAMP:{timestamp(datetime.now(UTC))}",
        f"DTSTART:{timestamp(begins)}",
        f"DTEND:{timestamp(begins + timedelta(minutes=minutes))}",
        f"SUMMARY:{escape(title)}",
        "END:VEVENT",
        "END:VCALENDAR",
    ]
    folder = Path(os.environ.get("CALENDAR_DIR") or Path.home() / "Calendar")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{begins:%Y%m%d-%H%M}-{identity.hex[:8]}.ics"  # never named by the model
    path.write_bytes("".join(fold(line) + "\r\n" for line in lines).encode())
    return f"Saved for {begins:%A %Y-%m-%d %H:%M} in {path}"


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def escape(text: str) -> str:
    """A line break left in a title would start a property of its own."""
    for special in "\\;,":
        text = text.replace(special, "\\" + special)
    return "\\n".join("".join(filter(str.isprintable, line)) for line in text.splitlines())


def fold(line: str) -> str:
    parts = [""]
    for char in line:
        if len((parts[-1] + char).encode()) > MAX_LINE_BYTES:
            parts.append(" ")
        parts[-1] += char
    return "\r\n".join(parts)
