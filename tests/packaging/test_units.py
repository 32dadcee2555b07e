import json
import shutil
import subprocess
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[2] / "packaging/systemd"
UNITS = sorted(
    path for path in FOLDER.iterdir() if path.suffix in (".service", ".socket", ".timer")
)


@pytest.fixture
def verify(need, machine):
    """systemd-analyze verify, in a root that has the units and the programs that they name."""
    analyze = need("systemd-analyze")
    for program in ("venv/bin/rkagent-server", "venv/bin/rkagent", "clocks.sh"):
        machine.write(f"opt/rkagent/{program}").chmod(0o755)
    machine.write("usr/local/bin/rkagent").chmod(0o755)
    for target in ("sysinit", "basic", "sockets", "timers", "multi-user", "shutdown"):
        machine.write(f"etc/systemd/system/{target}.target", "[Unit]\nDefaultDependencies=no\n")
    for unit in UNITS:
        shutil.copy(unit, machine.root / "etc/systemd/system")

    def run(name):
        # Without --recursive-errors, a misspelt key is only a warning.
        command = [analyze, "verify", f"--root={machine.root}", "--recursive-errors=no", name]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stderr

    return run


@pytest.mark.parametrize("unit", [unit.name for unit in UNITS])
def test_systemd_accepts_the_unit(verify, unit):
    assert verify(unit) == (0, "")


def test_the_verification_catches_a_misspelt_key(verify, machine):
    unit = machine.root / "etc/systemd/system/rkagent-server.service"
    unit.write_text(unit.read_text().replace("ProtectHome=", "ProtectHomes="))
    status, complaint = verify(unit.name)
    assert status != 0
    assert "ProtectHomes" in complaint


def test_the_service_is_hardened_yet_leaves_the_runtime_what_it_needs(need):
    command = [need("systemd-analyze"), "security", "--offline=true", "--threshold=25"]
    unit = FOLDER / "rkagent-server.service"
    report = subprocess.check_output([*command, "--json=short", unit], text=True)
    is_set = {check["json_field"]: check["set"] for check in json.loads(report.splitlines()[0])}
    assert is_set["PrivateNetwork"]
    for breaks_the_runtime in (
        "MemoryDenyWriteExecute",
        "PrivateDevices",
        "ProcSubset",
        "SystemCallFilter_resources",
    ):
        assert is_set[breaks_the_runtime] is False
