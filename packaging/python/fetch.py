"""Install conda-forge's CPython from the pinned packages, or pin the newest ones.

make_venv.sh runs this on a machine's own old Python, so it must keep to what 3.8 has.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import sys
from pathlib import Path

import rattler

PINS = Path(__file__).with_name("packages.txt")
PINS_HEADING = "# Platform, SHA-256 and file. To renew them: python packaging/python/fetch.py pin\n"
WANTED = "python 3.12.*"
PLATFORMS = ("linux-aarch64", "linux-64")
OLDEST_SYSTEM = {"__glibc": "2.31", "__unix": "0"}  # Debian 11


def pinned_records(platform: str, channel: str) -> list[rattler.RepoDataRecord]:
    records = []
    for line in PINS.read_text(encoding="utf-8").splitlines():
        if line.startswith(f"{platform} "):
            _, checksum, path = line.split()
            folder, file = path.split("/")
            name, version, build = Path(file).stem.rsplit("-", 2)
            package = rattler.PackageRecord(
                name, version, build, 0, folder, sha256=bytes.fromhex(checksum)
            )
            records.append(rattler.RepoDataRecord(package, file, channel + path, channel))
    return records


async def install(prefix: Path, cache: Path) -> None:
    """Bring `prefix` into line with the pins. A package with another checksum is refused."""
    platform = str(rattler.Platform.current())
    if platform not in PLATFORMS:
        raise ValueError(f"no Python is pinned for {platform}, only for {' and '.join(PLATFORMS)}")
    channel = rattler.Channel(os.environ.get("CONDA_FORGE") or "conda-forge").base_url
    records = pinned_records(platform, channel)
    await rattler.install(records, prefix.resolve(), cache.resolve(), show_progress=False)


async def pin() -> None:
    system = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), "0")
        for name, version in OLDEST_SYSTEM.items()
    ]
    lines = []
    for platform in PLATFORMS:
        records = await rattler.solve(
            ["conda-forge"], [WANTED], platforms=[platform, "noarch"], virtual_packages=system
        )
        for record in sorted(records, key=lambda record: record.file_name):
            lines.append(f"{platform} {record.sha256.hex()} {record.subdir}/{record.file_name}\n")
    PINS.write_text(PINS_HEADING + "".join(lines), encoding="utf-8")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pin")
    installing = commands.add_parser("install")
    installing.add_argument("prefix", type=Path)
    installing.add_argument("cache", type=Path)
    args = parser.parse_args()
    try:
        asyncio.run(pin() if args.command == "pin" else install(args.prefix, args.cache))
    except Exception as error:  # rattler has no common base for its errors
        print(f"fetch.py: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # rattler's threads can crash an interpreter that is shutting down
