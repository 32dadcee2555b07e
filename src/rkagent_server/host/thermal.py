"""The chip's temperature, from the kernel's thermal zones."""

from pathlib import Path

from rkagent_server.host.board import list_folder, read_value

# Best first. RK3576 and RK3588 have npu-thermal and soc-thermal; RK3562 has only the latter.
ZONE_NAMES = ("npu", "soc")
# A sensor that is off or broken reports values such as -273 or 180.
PLAUSIBLE_MILLIDEGREES = range(-60_000, 150_001)


def read_temperature(root: Path = Path("/")) -> float | None:
    """Degrees Celsius of the NPU, else of the SoC. None if neither can be read."""
    zones = list_folder(root / "sys/class/thermal", "thermal_zone*")
    readings = list(filter(None, map(_read_zone, zones)))
    for wanted in ZONE_NAMES:
        if matching := [celsius for name, celsius in readings if wanted in name]:
            return max(matching)
    return None


def _read_zone(zone: Path) -> tuple[str, float] | None:
    name = read_value(zone / "type").lower()
    # Other zones are left unread: a battery's or a radio's sensor sits on a slow bus.
    if not any(wanted in name for wanted in ZONE_NAMES):
        return None
    try:
        millidegrees = int(read_value(zone / "temp"))
    except ValueError:
        return None
    return (name, millidegrees / 1000) if millidegrees in PLAUSIBLE_MILLIDEGREES else None
