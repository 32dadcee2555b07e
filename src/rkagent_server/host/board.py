"""What the kernel says of the board. `root` is where /sys, /proc and /dev are.

Each reader gives None, or nothing, where a file is missing or may not be read.
"""

import re
from dataclasses import dataclass
from pathlib import Path

DOMAIN_0_SOCS = ("RK3562", "RV1126B")  # on which Rockchip's own demo stays in domain 0


@dataclass(frozen=True)
class Memory:
    total: int  # bytes
    available: int


def read_soc(root: Path) -> str | None:
    """A Rockchip chip's name, such as "RK3576"."""
    compatible = read_value(root / "proc/device-tree/compatible") or read_value(
        root / "sys/firmware/devicetree/base/compatible"
    )
    # The board comes first and may be Rockchip's own ("rockchip,rk3576-evb1"); the chip is last.
    chips = re.findall(r"rockchip,(r[kv]\d{4}[a-z]?)", compatible)
    return chips[-1].upper() if chips else None


def choose_domain(given: int | None, root: Path) -> int:
    """A model's first IOMMU domain. Every .rknn program shares the 4 GB of domain 0."""
    if given is not None:
        return given
    return 0 if (read_soc(root) or "").startswith(DOMAIN_0_SOCS) else 1


def read_driver_version(root: Path) -> str | None:
    # The second is for root alone.
    for source in ("sys/module/rknpu/version", "sys/kernel/debug/rknpu/version"):
        if version := re.search(r"\d+\.\d+\.\d+", read_value(root / source)):
            return version[0]
    return None


def has_mainline_driver(root: Path) -> bool:
    """Whether the NPU has mainline Linux's driver, `rocket`, which the runtime cannot use."""
    return bool(list_folder(root / "sys/module", "rocket"))


def find_npu_nodes(root: Path) -> list[Path]:
    """The device nodes that the NPU should have, whether or not /dev holds them."""
    nodes = [
        root / "dev/dri" / device.name
        for device in list_folder(root / "sys/class/drm", "*")
        if _link_name(device / "device/driver").upper() == "RKNPU"
    ]
    return nodes + list_folder(root / "dev", "rknpu")


def read_cpu_governors(root: Path) -> dict[str, str]:
    policies = list_folder(root / "sys/devices/system/cpu/cpufreq", "policy*")
    governors = {policy.name: read_value(policy / "scaling_governor") for policy in policies}
    return {name: governor for name, governor in governors.items() if governor}


def read_npu_governor(root: Path) -> str | None:
    clocks = list_folder(root / "sys/class/devfreq", "*.npu")
    return (read_value(clocks[0] / "governor") or None) if clocks else None


def read_memory(root: Path) -> Memory | None:
    kilobytes = dict(
        re.findall(r"^(\w+):\s+(\d+) kB", read_value(root / "proc/meminfo"), re.MULTILINE)
    )
    if "MemTotal" not in kilobytes or "MemAvailable" not in kilobytes:
        return None
    return Memory(int(kilobytes["MemTotal"]) * 1024, int(kilobytes["MemAvailable"]) * 1024)


def read_value(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def list_folder(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def _link_name(path: Path) -> str:
    try:
        return path.readlink().name
    except OSError:
        return ""
